"""Readers and stored formats."""
