"""Whether an amount is above zero: the probit part of a hurdle model."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods import probit
from pacjax.mixed.likelihoods.interface import Size, propagating
from pacjax.mixed.priors import Arrays


def measure(y: np.ndarray) -> Arrays:
    """The likelihood of these training targets."""
    return probit.measure(np.arange(2), y > 0)


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: Size) -> AnyArray:
    """The mean and deviation of the indicator."""
    xp = namespace(mean)
    share = xp.exp(probit.LIKELIHOOD.predict(arrays, mean, variance, size)[..., 1])
    return xp.stack([share, xp.sqrt(share * (1 - share) + 1e-6)], axis=-1)


LIKELIHOOD = propagating(
    lambda summary: measure(np.arange(2)),
    lambda arrays, y, *rest: probit.tilt(arrays, y > 0, *rest),
    _predict,
    probit.LIKELIHOOD.num_rounds,
)._replace(admits=lambda arrays, y, size: y > -np.inf, has_outliers=False)
