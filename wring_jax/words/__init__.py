"""Word-embedding workflows."""
