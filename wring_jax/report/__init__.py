"""Tables, figures and pages from result records."""

import lazy_loader

# The names of __init__.pyi load on first use, so that nobody waits for matplotlib who draws nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
