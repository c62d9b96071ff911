"""The retrieval audit. Start at `run_audit` in api.py: load, draw, run, summarise."""
