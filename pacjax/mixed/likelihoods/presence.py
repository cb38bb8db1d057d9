"""Whether an amount is above zero: the probit part of a hurdle model."""

import numpy as np

from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods import probit
from pacjax.mixed.likelihoods.interface import propagating
from pacjax.mixed.priors import Arrays


def measure(y: np.ndarray) -> Arrays:
    """The likelihood of these training targets."""
    return probit.measure(np.arange(2), y > 0)


def _tilt(
    arrays: Arrays, y: AnyArray, size: AnyArray, mean: AnyArray, variance: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The usual chance of a zero is raised to the power of the exposure."""
    edge, functions = arrays["upper"][0], special(namespace(y, mean))
    chance = (functions.ndtr(edge) ** size).clip(1e-6, 1 - 1e-6)
    shift = (size != 1) * (edge - functions.ndtri(chance))
    moved, narrowed = probit.tilt(arrays, y > 0, size, mean + shift, variance)
    return moved - shift, narrowed


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    """The mean and deviation of the indicator, for an exposure of one."""
    xp = namespace(mean)
    share = xp.exp(probit.LIKELIHOOD.predict(arrays, mean, variance, size)[..., 1])
    return xp.stack([share, xp.sqrt(share * (1 - share) + 1e-6)], axis=-1)


LIKELIHOOD = propagating(
    lambda summary: measure(np.arange(2)),
    _tilt,
    _predict,
    probit.LIKELIHOOD.num_rounds,
)._replace(admits=lambda arrays, y, size: y > -np.inf, has_outliers=False)
