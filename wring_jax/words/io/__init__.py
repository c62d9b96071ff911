"""Word vectors, corpora and word lists, and the files that hold them."""
