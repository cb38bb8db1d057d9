"""The target is a Poisson count, and the latent value its log rate. Noise overdisperses it."""

import numpy as np

from pacjax.core.arrays import namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import propagating
from pacjax.mixed.likelihoods.task_noise import with_task_noise
from pacjax.mixed.priors import Arrays

_MOST_VARIANCE = 4.0


def measure(y: np.ndarray, size: AnyArray, most_variance: float = _MOST_VARIANCE) -> Arrays:
    """The likelihood of these training targets. More latent variance raises a mean no further."""
    rates = (y + np.minimum(y.mean(), 0.5) + 1e-6) / size
    return {"centre": np.log(rates).mean(), "contamination": 0.0, "most_variance": most_variance}


def _tilt(
    arrays: Arrays, y: AnyArray, size: AnyArray, mean: AnyArray, variance: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """By Laplace's method, with the first correction for skew."""
    xp = namespace(y, mean)
    centre = arrays["centre"] + xp.log(size)
    y, mean = xp.maximum(y, 0), mean + centre

    def newton(mode: AnyArray) -> AnyArray:
        rate = xp.exp(mode)
        return mode + (y - rate - (mode - mean) / variance) / (rate + 1 / variance)

    # From above the mode, Newton's steps never overshoot.
    above = xp.minimum(mean + variance * y, xp.log(y + 1 + xp.maximum(mean, 0) / variance))
    mode = repeat(6, newton, above)
    rate = xp.exp(mode)
    narrowed = 1 / (rate + 1 / variance)
    return mode - rate * narrowed**2 / 2 - centre, narrowed


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    xp = namespace(mean)
    variance, counted = (xp.minimum(variance, v) for v in (_MOST_VARIANCE, arrays["most_variance"]))
    rate = xp.exp(xp.clip(arrays["centre"] + mean + counted / 2, -30, 40))
    return xp.stack([rate, rate * xp.sqrt(1 / (rate * size) + xp.expm1(variance))], axis=-1)


LIKELIHOOD = with_task_noise(
    propagating(lambda summary: measure(np.ones(1), 1.0), _tilt, _predict, 6)
)
