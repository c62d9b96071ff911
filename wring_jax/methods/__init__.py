"""Debiasing methods."""
