"""Debiasers: methods that are fitted once, saved, and used in service."""
