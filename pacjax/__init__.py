"""PAC-Bayesian meta-learning: learn a prior from many small tasks, adapt to a new one, certify.

The public names are listed in `__init__.pyi`. They load on first use, so that the command line
answers `--help` without importing JAX.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
