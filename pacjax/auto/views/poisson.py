"""The target is a Poisson count, and the latent value its log rate. Noise overdisperses it."""

import numpy as np

from pacjax.auto.member.frame import Arrays
from pacjax.auto.views.interface import propagating
from pacjax.core.arrays import namespace, repeat
from pacjax.data.task import AnyArray


def measure(y: np.ndarray) -> Arrays:
    """The view of these training targets."""
    return {"centre": np.mean(np.log(y + np.minimum(y.mean(), 0.5) + 1e-6))}


def _tilt(view: Arrays, y: AnyArray, mean: AnyArray, variance: AnyArray) -> tuple[AnyArray, ...]:
    """By Laplace's method, with the first correction for skew."""
    xp = namespace(view, y, mean)
    y, mean = xp.maximum(y, 0), mean + view["centre"]

    def newton(mode: AnyArray) -> AnyArray:
        rate = xp.exp(mode)
        return mode + (y - rate - (mode - mean) / variance) / (rate + 1 / variance)

    # From above the mode, Newton's steps never overshoot.
    above = xp.minimum(mean + variance * y, xp.log(y + 1 + xp.maximum(mean, 0) / variance))
    mode = repeat(6, newton, above)
    rate = xp.exp(mode)
    narrowed = 1 / (rate + 1 / variance)
    return mode - rate * narrowed**2 / 2 - view["centre"], narrowed


def _read(view: Arrays, mean: AnyArray, variance: AnyArray) -> AnyArray:
    """The target's mean and deviation, on a last axis."""
    xp = namespace(view, mean)
    variance = xp.minimum(variance, 4)
    rate = xp.exp(xp.clip(view["centre"] + mean + variance / 2, -30, 40))
    return xp.stack([rate, rate * xp.sqrt(1 / rate + xp.expm1(variance))], axis=-1)


VIEW = propagating(lambda summary: {"centre": 0.0}, _tilt, _read, 6)
