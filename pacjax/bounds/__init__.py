"""PAC-Bayes bounds and their ingredients, as pure functions for jit, vmap and grad.

They are formulas: a value is a guarantee only if its inputs are exact and its assumptions hold.
`pacjax.certificates` sees to that, from a trained learner and data.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
