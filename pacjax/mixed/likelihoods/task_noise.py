"""A task's own factor on the noise variance.

Its prior is inverse-gamma. With the probability `contamination`, it comes from a wider one than
the training tasks' factors did.
"""

import numpy as np

from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import Likelihood, Residuals, Sites
from pacjax.mixed.priors import Arrays

# The degrees of freedom and the scale of that wider distribution.
WIDE = 2.0, 2.0
# Tied targets, as at the top of a scale, would otherwise drive a task's noise to zero.
_LEAST = 0.05


def squares(sites: Sites, fit: Residuals) -> tuple[AnyArray, AnyArray]:
    """Each row's squared fitted noise over its variance, and what that is expected to be."""
    variances = sites.scales * fit.noise * fit.mask
    return variances * fit.weighted**2, variances * fit.precision


def factor(sites: Sites, fit: Residuals, degrees: AnyArray, contamination: AnyArray) -> AnyArray:
    """`[..., 1]`, the next estimate. Infinite `degrees` are given as None."""
    total, count = (part.sum(axis=-1, keepdims=True) for part in squares(sites, fit))
    xp, total = namespace(total), sites.task_scale * total
    if degrees is None:
        usual, of_usual = 1.0, -(total + count * np.log(2 * np.pi)) / 2
    else:
        usual, of_usual = (
            (degrees + total) / (degrees + count),
            log_student(total, count, degrees, 1),
        )
    # One row that is far from the prior says as much of the task's level as of its noise.
    odds = contamination / (1 - contamination) * (fit.mask.sum(axis=-1, keepdims=True) > 1)
    log_odds = xp.log(odds * xp.minimum(count, 1) + 1e-30)
    is_wide = special(xp).expit(log_odds + log_student(total, count, *WIDE) - of_usual)
    wide = (WIDE[0] * WIDE[1] + total) / (1 + count)
    return xp.maximum(usual + (odds > 0) * is_wide * (wide - usual), _LEAST)


def with_task_noise(plain: Likelihood) -> Likelihood:
    """A likelihood of counts, under which a task may be more overdispersed than others."""

    def refine(arrays: Arrays, y: AnyArray, size: AnyArray, sites: Sites, fit: Residuals) -> Sites:
        found = factor(sites, fit, None, arrays["contamination"])
        sites = plain.refine(arrays, y, size, sites, fit)
        return sites._replace(scales=found + 0 * sites.scales, task_scale=found)

    return plain._replace(refine=refine)


def log_student(squares: AnyArray, count: AnyArray, degrees: AnyArray, scale: float) -> AnyArray:
    """The log density of `count` normals with one inverse-gamma variance, by their squares."""
    xp = namespace(squares)
    constant = special(xp).gammaln((degrees + count) / 2) - special(xp).gammaln(degrees / 2)
    constant -= count / 2 * xp.log(np.pi * degrees * scale)
    return constant - (degrees + count) / 2 * xp.log1p(squares / (degrees * scale))
