"""Queries and prompts."""
