"""A whole number on a short scale, as an ordered probit whose classes are the steps."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods import probit
from pacjax.mixed.likelihoods.interface import propagating
from pacjax.mixed.priors import Arrays

# Every model has arrays for this many, of which those above the top of its scale are empty.
MOST_STEPS = 12


def measure(y: np.ndarray) -> Arrays:
    """The likelihood of these training targets."""
    count = int(np.ptp(y)) + 1
    ends = probit.measure(np.arange(count), y - y.min())
    padded = {
        k: np.pad(a, (0, MOST_STEPS - count), constant_values=a.max()) for k, a in ends.items()
    }
    return padded | {"low": y.min(), "high": y.max()}


def _tilt(arrays: Arrays, y: AnyArray, *rest: AnyArray) -> tuple[AnyArray, ...]:
    steps = namespace(y).clip(y, arrays["low"], arrays["high"]) - arrays["low"]
    return probit.tilt(arrays, steps + 0.5, *rest)


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    xp, steps = namespace(mean), arrays["low"] + np.arange(MOST_STEPS)
    probs = xp.exp(probit.LIKELIHOOD.predict(arrays, mean, variance, size)) * (
        steps <= arrays["high"]
    )
    centre = probs @ steps
    spread = (probs * (steps - centre[..., None]) ** 2).sum(axis=-1)
    return xp.stack([centre, xp.sqrt(spread + 1e-4)], axis=-1)


def _admits(arrays: Arrays, y: AnyArray, size: AnyArray) -> AnyArray:
    return (arrays["low"] <= y) & (y <= arrays["high"])


LIKELIHOOD = propagating(
    lambda summary: measure(np.arange(2.0)), _tilt, _predict, probit.LIKELIHOOD.num_rounds
)._replace(admits=_admits, has_outliers=False)
