"""Calls for a notebook that stand on the audit: sweeps of settings, angles between concepts, and given rankings."""
