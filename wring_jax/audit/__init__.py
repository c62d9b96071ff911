"""Replicates, sweeps and their result records."""
