"""The target counts successes among a row's trials, and the latent value is their log odds.

Noise overdisperses it.
"""

import numpy as np
import scipy.special

from pacjax.core.arrays import namespace, repeat, special
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import NODES, WEIGHTS, propagating
from pacjax.mixed.likelihoods.task_noise import with_task_noise
from pacjax.mixed.priors import Arrays


def measure(y: np.ndarray, size: AnyArray) -> Arrays:
    """The likelihood of these training targets."""
    share = (y.sum() + 0.5) / (np.sum(size + 0 * y) + 1)
    return {"centre": scipy.special.logit(share), "contamination": 0.0}


def _tilt(
    arrays: Arrays, y: AnyArray, size: AnyArray, mean: AnyArray, variance: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """By Laplace's method, with the first correction for skew."""
    xp, mean = namespace(y, mean), mean + arrays["centre"]
    y, expit = xp.clip(y, 0, size), special(xp).expit

    def newton(mode: AnyArray) -> AnyArray:
        share = expit(mode)
        slope = y - size * share - (mode - mean) / variance
        return mode + xp.clip(slope / (size * share * (1 - share) + 1 / variance), -1.5, 1.5)

    own, precision = xp.log((y + 0.5) / (size - y + 0.5)), y * (size - y) / (size + 1) + 0.1
    mode = repeat(7, newton, (precision * own + mean / variance) / (precision + 1 / variance))
    share = expit(mode)
    curvature = size * share * (1 - share)
    narrowed = 1 / (curvature + 1 / variance)
    return mode - curvature * (1 - 2 * share) * narrowed**2 / 2 - arrays["centre"], narrowed


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    xp = namespace(mean)
    nodes = arrays["centre"] + mean[..., None] + xp.sqrt(variance)[..., None] * NODES
    shares = special(xp).expit(nodes)
    share = shares @ WEIGHTS
    spread = (shares - share[..., None]) ** 2 @ WEIGHTS
    within = (shares * (1 - shares)) @ WEIGHTS / xp.maximum(size, 1)
    return xp.stack([share, xp.sqrt(spread + within + 1e-24)], axis=-1)


LIKELIHOOD = with_task_noise(
    propagating(lambda summary: measure(np.ones(1), 2.0), _tilt, _predict, 6)
)._replace(admits=lambda arrays, y, size: y > -np.inf)
