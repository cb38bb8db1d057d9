"""PAC-Bayes bounds and their ingredients, as pure functions for jit, vmap and grad.

They are formulas: a value is a guarantee only if its inputs are exact and its assumptions hold.
`pacjax.certificates` sees to that, from a trained learner and data.
"""

from pacjax.bounds.divergences import binary_kl, kl_diagonal, kl_inverse, kl_isotropic, log_xi
from pacjax.bounds.earlier import amit_meir, amit_meir_seeger, pentina_lampert, rothfuss
from pacjax.bounds.guan_lu import (
    guan_lu_catoni,
    guan_lu_chromatic,
    guan_lu_gibbs,
    guan_lu_gibbs_weight,
    guan_lu_kl,
)
from pacjax.bounds.meta_bound import MetaBound, Observed
from pacjax.bounds.nested import monte_carlo_risk, nested_catoni, nested_kl, query_kl
from pacjax.bounds.single_task import (
    catoni_exact,
    catoni_linear,
    chromatic_kl,
    kl_maurer,
    kl_xi,
    pinsker,
    refined_pinsker,
)
from pacjax.bounds.sub_gamma import Tail, ding, ding_corollary, ding_shift, ding_weight
from pacjax.bounds.surrogates import bounded_cross_entropy, variational_objective

__all__ = [
    "MetaBound",
    "Observed",
    "Tail",
    "amit_meir",
    "amit_meir_seeger",
    "binary_kl",
    "bounded_cross_entropy",
    "catoni_exact",
    "catoni_linear",
    "chromatic_kl",
    "ding",
    "ding_corollary",
    "ding_shift",
    "ding_weight",
    "guan_lu_catoni",
    "guan_lu_chromatic",
    "guan_lu_gibbs",
    "guan_lu_gibbs_weight",
    "guan_lu_kl",
    "kl_diagonal",
    "kl_inverse",
    "kl_isotropic",
    "kl_maurer",
    "kl_xi",
    "log_xi",
    "monte_carlo_risk",
    "nested_catoni",
    "nested_kl",
    "pentina_lampert",
    "pinsker",
    "query_kl",
    "refined_pinsker",
    "rothfuss",
    "variational_objective",
]
