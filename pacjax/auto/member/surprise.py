"""Giving way to a task that is unlike all training tasks.

Where training tasks did not differ, a member learns a variance near zero, and no context could then
overrule it. So a context that the prior all but rules out widens that prior. Any other changes
nothing.
"""

import math

from pacjax.auto import settings
from pacjax.auto.views.interface import Fit, Sites, left_out_errors
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray


def slack(whitened: AnyArray, ones: AnyArray, size: AnyArray) -> AnyArray:
    """A further variance for the task's intercept. From whitened residuals, and whitened ones."""
    xp = namespace(whitened, ones)
    precision = (ones**2).sum(axis=-1, keepdims=True) + (size == 0)
    shift = (ones * whitened).sum(axis=-1, keepdims=True) ** 2 / precision
    # Scatter about the shift makes it less surprising, so that one wild row does not pass for it.
    scatter = ((whitened**2).sum(axis=-1, keepdims=True) - shift) / xp.maximum(size - 1, 1)
    surprising = settings.SURPRISE**2 * xp.maximum(scatter, 1)
    return xp.maximum(shift - surprising, 0) / precision


def swell(sites: Sites, fit: Fit) -> AnyArray:
    """A factor on the variance of predictions, from one up to what the context's rows suggest."""
    xp, size = namespace(fit), fit.mask.sum(axis=-1, keepdims=True)
    # A site with a variance is only a stand-in, whose error has no known distribution.
    errors = xp.abs(left_out_errors(sites, fit)) * fit.mask * (sites.variances == 0)
    total, count = errors.sum(axis=-1, keepdims=True), xp.maximum(size - 1, 1)
    # Without the wildest row, which may be an outlier, and in deviations if the others are normal.
    # The derivative of `max` is NaN where XLA computes its argument twice and rounds otherwise.
    usual = (total - xp.sort(errors)[..., -1:]) / count * (math.pi / 2) ** 0.5
    excess = (usual - 1) * xp.sqrt(2 * count) / settings.SURPRISE
    whole = xp.minimum(total / (count + 1) * (math.pi / 2) ** 0.5, 2 * usual)
    return 1 + xp.clip(2 * (excess - 1), 0, 1) * (whole**2 - 1)
