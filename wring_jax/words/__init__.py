"""Measure and remove bias in word vectors: the methods of the VERB tutorial, and WRING."""

import lazy_loader

# The names of __init__.pyi load on first use: JAX and Flax take longer to import than most commands take to run.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
