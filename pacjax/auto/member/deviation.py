"""How one task departs from the shared mean: a Gaussian process, and noise that varies by row.

The process has a random intercept, a gain on the shared mean, slopes, a smooth and a rough curve
in time, and a smooth function of the columns. The noise may swell along the shared mean, the time
and the columns.
"""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.member import distances
from pacjax.auto.member.frame import Arrays, Inputs
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray


class Features(NamedTuple):
    """What the covariance needs of some rows.

    Attributes:
        trends: A constant and the time, whose effects are correlated.
        effects: Their inner product is the covariance of the intercept, the gain and the slopes.
        time, near: The time, and the columns in the smooth function's length scales.
        causes: What the noise swells along.
        noise: Its variance.
    """

    trends: AnyArray
    effects: AnyArray
    time: AnyArray
    near: AnyArray
    causes: AnyArray
    noise: AnyArray


def features(params: Arrays, rows: Inputs, mean: AnyArray) -> Features:
    """Of rows at which the shared mean is `mean`."""
    xp = namespace(params, rows)
    mean = mean[..., None]
    trends = xp.concatenate([xp.ones_like(mean), rows.time], axis=-1)
    effects = [
        trends @ params["loadings"][:, None] + rows.near @ params["own_loadings"][:, None],
        mean * settings.LARGEST_GAIN / (1 + xp.exp(-params["gain"])),
        trends * xp.exp(params["trends"] / 2),
        rows.standard * xp.exp(params["own_slopes"] / 2),
    ]
    causes = 3 * xp.tanh(xp.concatenate([mean, rows.time, rows.near], axis=-1) / 3)
    return Features(
        trends,
        xp.concatenate(effects, axis=-1),
        rows.time,
        rows.near * xp.exp(params["own_relevance"]),
        causes,
        settings.LEAST_NOISE + xp.exp(params["noise"] + 2 * causes @ params["swelling"]),
    )


def covariance(params: Arrays, a: Features, b: Features) -> AnyArray:
    """Of the process, without noise, at every row of `a` with every row of `b`."""
    return total(a, b, kernels(params, a, b))


def variance(params: Arrays, a: Features) -> AnyArray:
    """The diagonal of `covariance`."""
    exp = namespace(params, a).exp
    amplitudes = sum(exp(params[name]).sum() for name in ("own_smooth", "drift", "wander"))
    return (a.effects**2).sum(axis=-1) + amplitudes


def kernels(params: Arrays, a: Features, b: Features) -> dict[str, AnyArray]:
    """The stationary parts, by the names of their log variances."""
    xp, parts = namespace(params, a), {}
    if a.near.shape[-1]:
        parts["own_smooth"] = xp.exp(params["own_smooth"] - distances.squared(a.near, b.near) / 2)
    if a.time.shape[-1]:
        smooth, rough = _lags(params, a, b)
        parts["drift"] = xp.exp(params["drift"] - smooth**2 / 2)
        parts["wander"] = xp.exp(params["wander"] - rough)
    return parts


def total(a: Features, b: Features, parts: dict[str, AnyArray]) -> AnyArray:
    """The `covariance`, given its `kernels`."""
    return sum(parts.values(), a.effects @ b.effects.mT)


def pull_back(
    params: Arrays,
    a: Features,
    parts: dict[str, np.ndarray],
    slope: np.ndarray,
    noise_slope: np.ndarray,
) -> Arrays:
    """From slopes in the `[tasks, rows, rows]` covariance and in the noise, to the parameters'."""
    parts = {name: slope * part for name, part in parts.items()}
    along = slope @ a.effects
    of_effects = np.einsum("tre,tre->e", along, a.effects)
    of_noise, count = noise_slope * (a.noise - settings.LEAST_NOISE), a.trends.shape[-1]
    gradient = {name: part.sum() for name, part in parts.items()} | {
        "loadings": 2 * np.tensordot(along[..., 0], a.trends),
        "own_loadings": 2 * np.tensordot(along[..., 0], a.near / np.exp(params["own_relevance"])),
        "gain": 2 * of_effects[1] / (1 + np.exp(params["gain"])),
        "trends": of_effects[2 : 2 + count],
        "own_slopes": of_effects[2 + count :],
        "noise": of_noise.sum(),
        "swelling": 2 * np.tensordot(of_noise, a.causes),
    }
    if "own_smooth" in parts:
        gradient["own_relevance"] = distances.pull_back(-parts["own_smooth"] / 2, a.near, a.near)
    if "drift" in parts:
        smooth, rough = _lags(params, a, a)
        gradient["drift_pace"] = -np.sum(parts["drift"] * smooth**2)
        gradient["wander_pace"] = -np.sum(parts["wander"] * rough)
    return gradient


def _lags(params: Arrays, a: Features, b: Features) -> tuple[AnyArray, AnyArray]:
    xp = namespace(params, a)
    lags = xp.abs(a.time - b.time.mT)
    return lags * xp.exp(params["drift_pace"]), lags * xp.exp(params["wander_pace"])
