"""A shared function of several columns: a rational quadratic kernel, seen from some centres.

The weights' prior makes it a Gaussian process that is exact at the centres (a subset of
regressors). That kernel mixes many length scales.
"""

import numpy as np
import scipy.special

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed import priors
from pacjax.mixed.effects import distances
from pacjax.mixed.effects.interface import Sample, SharedEffect, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors

_JITTER = 1e-5
_NUM_MADE_UP, _BLUR = 1_000, 0.05


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    centres = _centres(sample.generator, sample.x[:, columns], size)
    scales = priors.log_length_scales(sample.groups[columns])
    found = {"log_length_scales": scales, "log_variance": [LOG_VARIANCE]}
    return {"columns": columns, "centres": centres}, found


def _centres(generator: np.random.Generator, rows: np.ndarray, size: int) -> np.ndarray:
    """Made-up rows, so that a saved model holds no real one.

    They have the columns' distributions and rank correlations (a Gaussian copula). Each is chosen
    in proportion to its squared distance from those before.
    """
    scores = scipy.special.ndtri((rows.argsort(axis=0).argsort(axis=0) + 0.5) / len(rows))
    scores = np.column_stack([_tied(*pair) for pair in zip(rows.T, scores.T, strict=True)])
    covariance = scores.T @ scores / len(rows) + _BLUR**2 * np.eye(rows.shape[1])
    drawn = generator.multivariate_normal(np.zeros(len(covariance)), covariance, _NUM_MADE_UP)
    places = drawn.argsort(axis=0).argsort(axis=0) * len(rows) // _NUM_MADE_UP
    rows = np.take_along_axis(np.sort(rows, axis=0), places, axis=0)
    rows = rows + _BLUR * generator.normal(size=rows.shape)
    chosen, gaps, lengths = [0], np.full(len(rows), np.inf), np.vecdot(rows, rows)
    for level in generator.random(max(size - 1, 0)):
        gaps = np.minimum(gaps, lengths + lengths[chosen[-1]] - 2 * (rows @ rows[chosen[-1]]))
        totals = gaps.cumsum()
        chosen.append(totals.searchsorted(level * totals[-1]))
    return rows[chosen]


def _tied(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The scores, with their mean for equal values."""
    groups = np.unique(values, return_inverse=True)[1]
    return (np.bincount(groups, scores) / np.bincount(groups))[groups]


def _scaled(arrays: Arrays, rows: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The rows of all tasks as one matrix, and the centres."""
    rows = rows.reshape(-1, rows.shape[-1])
    return distances.scaled(arrays, rows), distances.scaled(arrays, arrays["centres"])


def _kernel(arrays: Arrays, rows: AnyArray) -> AnyArray:
    kernel = 1 / (1 + distances.half_squared(*_scaled(arrays, rows)))
    return kernel.reshape(*rows.shape[:-1], len(arrays["centres"]))


def _kernel_gradient(arrays: Arrays, rows: AnyArray, kernel: AnyArray, slope: AnyArray) -> Arrays:
    slope = (slope * kernel * kernel).reshape(-1, kernel.shape[-1])
    return {"log_length_scales": -distances.gradient(slope, *_scaled(arrays, rows))}


def _precision(arrays: Arrays) -> AnyArray:
    among = _kernel(arrays, arrays["centres"])
    return (among + _JITTER * np.eye(len(among))) / namespace(among).exp(arrays["log_variance"])


def _gradient(arrays: Arrays, slope: np.ndarray) -> Arrays:
    centres, slope = arrays["centres"], slope / np.exp(arrays["log_variance"])
    among = _kernel(arrays, centres)
    of_variance = -np.sum(slope * among) - _JITTER * np.trace(slope)
    return _kernel_gradient(arrays, centres, among, slope) | {"log_variance": of_variance}


EFFECT = SharedEffect(
    build=_build,
    basis=lambda arrays, x: _kernel(arrays, selected(arrays, x)),
    precision=_precision,
    gradient=_gradient,
    basis_parameters=("log_length_scales",),
    basis_gradient=lambda arrays, x, *rest: _kernel_gradient(arrays, selected(arrays, x), *rest),
)
