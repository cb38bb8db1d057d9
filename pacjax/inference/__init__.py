"""Approximate and exact inference for one task: SVGD, Gaussian conditioning, the inner loop."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# The stub names these two modules only so that they load on first use.
__all__ = [name for name in __all__ if name not in ("factoring", "special")]
