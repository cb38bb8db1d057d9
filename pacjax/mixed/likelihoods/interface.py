"""What a likelihood provides.

A model is a Gaussian process over one latent value for each row, noise included. Its likelihood
says what a target reveals about that value. A normal *site* stands in for it, as in expectation
propagation, so that conditioning stays linear algebra. Sites and posterior are refined in turns.

A row's `size` is its exposure or its number of trials, and otherwise one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data import Summary
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

_LARGEST_SITE_VARIANCE, _DAMPING = 1e3, 0.7
# Of Gauss-Hermite quadrature, for the expectation over a standard normal value.
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


class Sites(NamedTuple):
    """Row i counts as `values[i]`, observed with variance `scales[i] * noise[i] + variances[i]`.

    Attributes:
        task_scale: `[..., 1]`, the factor on the noise variance of the task's further rows.
    """

    values: AnyArray
    variances: AnyArray
    scales: AnyArray
    task_scale: AnyArray


class Residuals(NamedTuple):
    """How the sites fit. With G their covariance and e their distance from the prior mean:

    Attributes:
        weighted, precision: `inv(G) e`, and the diagonal of `inv(G)`. Their ratio is each row's
            residual when that row is left out.
    """

    weighted: AnyArray
    precision: AnyArray
    noise: AnyArray
    mask: AnyArray

    def studentized(self, sites: Sites) -> AnyArray:
        """Each row's residual when it is left out, in deviations of an ordinary row's."""
        ordinary = 1 / self.precision + (sites.task_scale - sites.scales) * self.noise
        ordinary = namespace(ordinary).maximum(ordinary, self.noise / 1e3)
        return self.weighted / self.precision / ordinary**0.5


class Likelihood(NamedTuple):
    """A kind of likelihood. Each function but `blank` first takes the arrays of one of that kind.

    Attributes:
        blank: `(summary) -> arrays`, knowing no more of the targets.
        start: `(arrays, y, size) -> sites`.
        refine: `(arrays, y, size, sites, residuals) -> sites`.
        num_rounds: How often a new task's sites are refined.
        predict: `(arrays, mean, variance, size) ->` on a last axis, the mean and deviation of the
            target over its size, or its classes' log probabilities, for a normal latent value.
        learn: `(arrays, [(sites, residuals), ...]) -> arrays`, from all training tasks.
        admits: `(arrays, y, size) ->` whether some latent value could have given each target.
        observes: `(arrays, y) ->` whether each target says anything of the latent value.
        zero: `(arrays) ->` the latent value of a target of zero, and whether a factor about that
            is a change of the target's unit.
        is_numeric: Whether it predicts a mean and a deviation.
        has_outliers: Whether a target can be far from the others.
    """

    blank: Callable[[Summary], Arrays]
    start: Callable[[Arrays, AnyArray, AnyArray], Sites]
    refine: Callable[[Arrays, AnyArray, AnyArray, Sites, Residuals], Sites]
    num_rounds: int
    predict: Callable[[Arrays, AnyArray, AnyArray, AnyArray], AnyArray]
    learn: Callable[[Arrays, list[tuple[Sites, Residuals]]], Arrays] = lambda arrays, fits: arrays
    admits: Callable[[Arrays, AnyArray, AnyArray], AnyArray] = lambda arrays, y, size: y >= 0
    observes: Callable[[Arrays, AnyArray], AnyArray] = lambda arrays, y: True
    zero: Callable[[Arrays], tuple[AnyArray, AnyArray]] = lambda arrays: (0.0, False)
    is_numeric: bool = True
    has_outliers: bool = True


# `(arrays, y, size, mean, variance) ->` the same two of a normal latent value, once y is known.
Tilt = Callable[[Arrays, AnyArray, AnyArray, AnyArray, AnyArray], tuple[AnyArray, AnyArray]]


def propagating(
    blank: Callable[[Summary], Arrays],
    tilt: Tilt,
    predict: Callable[..., AnyArray],
    num_rounds: int,
) -> Likelihood:
    """The likelihood whose sites come from expectation propagation (Minka, 2001), in parallel."""

    def site(
        arrays: Arrays, y: AnyArray, size: AnyArray, mean: AnyArray, variance: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        moved, narrowed = tilt(arrays, y, size, mean, variance)
        precision = 1 / narrowed - 1 / variance
        precision = namespace(precision).maximum(precision, 1 / _LARGEST_SITE_VARIANCE)
        return precision, precision * moved + (moved - mean) / variance

    def start(arrays: Arrays, y: AnyArray, size: AnyArray) -> Sites:
        ones = namespace(y).ones(y.shape)
        precision, shift = site(arrays, y, size, 0 * ones, 2 * ones)
        return Sites(shift / precision, 1 / precision, ones, ones[..., :1])

    def refine(arrays: Arrays, y: AnyArray, size: AnyArray, sites: Sites, fit: Residuals) -> Sites:
        # The cavity: what all other rows say about a row's latent value.
        variance = namespace(fit.noise).maximum(1 / fit.precision - sites.variances, fit.noise)
        new = site(arrays, y, size, sites.values - fit.weighted / fit.precision, variance)
        old = 1 / sites.variances, sites.values / sites.variances
        precision, shift = (a + _DAMPING * (b - a) for a, b in zip(old, new, strict=True))
        return sites._replace(values=shift / precision, variances=1 / precision)

    return Likelihood(blank, start, refine, num_rounds, predict)
