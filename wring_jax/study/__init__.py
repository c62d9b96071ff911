"""Grids of experiments from a config file."""
