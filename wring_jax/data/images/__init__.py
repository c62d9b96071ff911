"""Labelled images: finding, pairing with labels and decoding."""
