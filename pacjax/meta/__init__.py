"""The named meta-learning algorithms, each a short recipe for the one training loop."""

from pacjax.inference import lbfgs
from pacjax.meta.baselines import marginal_likelihood, plain_bnn
from pacjax.meta.bound_minimization import mlap, norm_regularizer
from pacjax.meta.chaser import bmaml
from pacjax.meta.gibbs import gohp, pacmaml, pacoh
from pacjax.meta.gradient_based import implicit_maml, maml, pretraining, proximal_reptile, reptile
from pacjax.meta.hyper_posterior import gaussian_hyper_posterior
from pacjax.meta.recipes import mean_of, recipe
from pacjax.meta.sweepable import sweepable

__all__ = [
    "bmaml",
    "gaussian_hyper_posterior",
    "gohp",
    "implicit_maml",
    "lbfgs",
    "maml",
    "marginal_likelihood",
    "mean_of",
    "mlap",
    "norm_regularizer",
    "pacmaml",
    "pacoh",
    "plain_bnn",
    "pretraining",
    "proximal_reptile",
    "recipe",
    "reptile",
    "sweepable",
]
