"""The exact top k, and sums over a gallery's rows. Start at select.py."""
