"""The model of a table: fitting it, predicting, and judging and explaining it.

The modules in `__init__.pyi` load on first use, so that predicting does not wait for them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
