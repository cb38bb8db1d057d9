"""The named meta-learning algorithms, each a short recipe for the one training loop."""

from pacjax.meta.bound_minimization import mlap
from pacjax.meta.gibbs import gohp, pacmaml, pacoh
from pacjax.meta.gradient_based import maml
from pacjax.meta.recipes import mean_of, recipe

__all__ = ["gohp", "maml", "mean_of", "mlap", "pacmaml", "pacoh", "recipe"]
