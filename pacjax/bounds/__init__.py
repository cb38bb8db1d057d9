"""PAC-Bayes bounds and their ingredients, as pure functions for jit, vmap and grad."""

from pacjax.bounds.divergences import binary_kl, kl_diagonal, kl_inverse, kl_isotropic
from pacjax.bounds.guan_lu import MetaBound, guan_lu_kl
from pacjax.bounds.single_task import refined_pinsker

__all__ = [
    "MetaBound",
    "binary_kl",
    "guan_lu_kl",
    "kl_diagonal",
    "kl_inverse",
    "kl_isotropic",
    "refined_pinsker",
]
