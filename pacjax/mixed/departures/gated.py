"""The rule of format 2: a context over four standard deviations from the prior widens it."""

import math

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.departures.interface import Departure, Departures, Evidence
from pacjax.mixed.likelihoods.interface import Residuals, Sites
from pacjax.mixed.priors import Arrays

_GATE = 4.0


def _find(arrays: Arrays, evidence: Evidence) -> Departure:
    xp, size = namespace(evidence.root), evidence.mask.sum(axis=-1, keepdims=True)
    whitened, ones = evidence.whitened(evidence.values - evidence.mean), evidence.root.sum(axis=-1)
    precision = (ones**2).sum(axis=-1, keepdims=True) + (size == 0)
    shift = (ones * whitened).sum(axis=-1, keepdims=True) ** 2 / precision
    # Scatter about the shift makes it less surprising, so that one wild row does not pass for it.
    scatter = ((whitened**2).sum(axis=-1, keepdims=True) - shift) / xp.maximum(size - 1, 1)
    surprising = _GATE**2 * xp.maximum(scatter, 1)
    return Departure(xp.maximum(shift - surprising, 0) / precision, 1 + 0 * shift, *[0 * ones] * 2)


def _inflation(sites: Sites, fit: Residuals) -> AnyArray:
    """A factor on the variance of predictions, from one up to what the context's rows suggest."""
    xp, size = namespace(fit), fit.mask.sum(axis=-1, keepdims=True)
    # A site with a variance is only a stand-in, whose error has no known distribution.
    errors = xp.abs(fit.studentized(sites)) * fit.mask * (sites.variances == 0)
    total, count = errors.sum(axis=-1, keepdims=True), xp.maximum(size - 1, 1)
    # Without the wildest row, which may be an outlier, and in deviations if the others are normal.
    # The derivative of `max` is NaN where XLA computes its argument twice and rounds otherwise.
    usual = (total - xp.sort(errors)[..., -1:]) / count * (math.pi / 2) ** 0.5
    excess = (usual - 1) * xp.sqrt(2 * count) / _GATE
    whole = xp.minimum(total / (count + 1) * (math.pi / 2) ** 0.5, 2 * usual)
    return 1 + xp.clip(2 * (excess - 1), 0, 1) * (whole**2 - 1)


DEPARTURES = Departures(_find, {}, inflation=_inflation)
