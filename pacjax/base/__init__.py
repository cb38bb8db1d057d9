"""Single-task learners. They see standard rows and one particle."""

from pacjax.base import kernels
from pacjax.base.gaussian_process import gp
from pacjax.base.likelihoods import (
    Likelihood,
    bounded_cross_entropy,
    cross_entropy,
    custom_loss,
    gaussian,
    squared_error,
)
from pacjax.base.natural_steps import natural_gradient
from pacjax.base.particles import bnn, first_order
from pacjax.base.point_estimate import point
from pacjax.base.prototypes import class_means
from pacjax.base.variational import mean_field

__all__ = [
    "Likelihood",
    "bnn",
    "bounded_cross_entropy",
    "class_means",
    "cross_entropy",
    "custom_loss",
    "first_order",
    "gaussian",
    "gp",
    "kernels",
    "mean_field",
    "natural_gradient",
    "point",
    "squared_error",
]
