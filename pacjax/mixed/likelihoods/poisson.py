"""The target is a Poisson count, and the latent value its log rate. Noise overdisperses it."""

import numpy as np

from pacjax.core.arrays import namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods import task_noise
from pacjax.mixed.likelihoods.interface import Residuals, Sites, Size, propagating
from pacjax.mixed.priors import Arrays

_MOST_VARIANCE = 4.0


def measure(y: np.ndarray, size: Size, most_variance: float = _MOST_VARIANCE) -> Arrays:
    """The likelihood of these training targets. More latent variance raises a mean no further."""
    rates = (y + np.minimum(y.mean(), 0.5) + 1e-6) / size.factor
    return {"centre": np.log(rates).mean(), "contamination": 0.0, "most_variance": most_variance}


def _tilt(
    arrays: Arrays, y: AnyArray, size: Size, mean: AnyArray, variance: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """By Laplace's method, with the first correction for skew. A mean of counts is their sum's."""
    xp = namespace(y, mean)
    centre = arrays["centre"] + xp.log(size.factor * size.weight)
    y, mean = xp.maximum(y, 0) * size.weight, mean + centre

    def newton(mode: AnyArray) -> AnyArray:
        rate = xp.exp(mode)
        return mode + (y - rate - (mode - mean) / variance) / (rate + 1 / variance)

    # From above the mode, Newton's steps never overshoot.
    above = xp.minimum(mean + variance * y, xp.log(y + 1 + xp.maximum(mean, 0) / variance))
    mode = repeat(6, newton, above)
    rate = xp.exp(mode)
    narrowed = 1 / (rate + 1 / variance)
    return mode - rate * narrowed**2 / 2 - centre, narrowed


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: Size) -> AnyArray:
    xp = namespace(mean)
    variance, counted = (xp.minimum(variance, v) for v in (_MOST_VARIANCE, arrays["most_variance"]))
    rate = xp.exp(xp.clip(arrays["centre"] + xp.log(size.factor) + mean + counted / 2, -30, 40))
    return xp.stack([rate, rate * xp.sqrt(1 / (rate * size.weight) + xp.expm1(variance))], axis=-1)


def _refine(arrays: Arrays, y: AnyArray, size: Size, sites: Sites, fit: Residuals) -> Sites:
    factor = task_noise.factor(sites, fit, None, arrays["contamination"])
    sites = _PLAIN.refine(arrays, y, size, sites, fit)
    return sites._replace(scales=factor + 0 * sites.scales, task_scale=factor)


_PLAIN = propagating(lambda summary: measure(np.ones(1), Size()), _tilt, _predict, 6)
LIKELIHOOD = _PLAIN._replace(refine=_refine)
