"""Single-task learners. They see standard rows and one particle."""

from pacjax.base import kernels
from pacjax.base.gaussian_process import gp
from pacjax.base.interface import GibbsLearner
from pacjax.base.likelihoods import cross_entropy, squared_error
from pacjax.base.point_estimate import point
from pacjax.base.variational import mean_field

__all__ = ["GibbsLearner", "cross_entropy", "gp", "kernels", "mean_field", "point", "squared_error"]
