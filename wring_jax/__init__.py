"""Measure the bias of an embedding, remove it, and see what else moved."""

import lazy_loader

__version__ = "0.4.0"

# The names of __init__.pyi load on first use, so that `wring --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
