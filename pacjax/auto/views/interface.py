"""What a member asks of its view of the target.

A member is a Gaussian process over one latent value for each row, noise included. Its view says
what a target reveals about that value. Whatever it is, a normal *site* stands in for it, so that
conditioning stays linear algebra, and the sites are refined in turns with the posterior.
"""

from collections.abc import Callable
from typing import NamedTuple

from pacjax.auto import settings
from pacjax.auto.member.frame import Arrays
from pacjax.core.arrays import namespace
from pacjax.data import Summary
from pacjax.data.task import AnyArray


class Sites(NamedTuple):
    """Row i counts as `values[i]`, observed with variance `scales[i] * noise[i] + variances[i]`.

    Attributes:
        level: `[..., 1]`, the factor on the noise of the task's further rows.
    """

    values: AnyArray
    variances: AnyArray
    scales: AnyArray
    level: AnyArray


class Fit(NamedTuple):
    """How the sites fit. With G their covariance and e their residuals from the prior mean:

    Attributes:
        pull, precision: `inv(G) e`, and the diagonal of `inv(G)`.
    """

    pull: AnyArray
    precision: AnyArray
    noise: AnyArray
    mask: AnyArray


def left_out_errors(sites: Sites, fit: Fit) -> AnyArray:
    """Each row's error when it is left out, in deviations of an ordinary row's."""
    ordinary = 1 / fit.precision + (sites.level - sites.scales) * fit.noise
    return fit.pull / fit.precision / namespace(fit).maximum(ordinary, fit.noise / 1e3) ** 0.5


class View(NamedTuple):
    """A kind of view. Each function also takes the arrays of one view of that kind, first.

    Attributes:
        blank: `(summary) -> view`, knowing no more of the targets. It alone takes no view.
        start: `(view, y) -> sites`.
        refine: `(view, y, sites, fit) -> sites`.
        num_rounds: How often a new task's sites are refined.
        read: `(view, mean, variance) ->` what a normal latent value implies about the target.
        learn: `(view, [(sites, fit), ...]) -> view`, from all training tasks.
        admits: `(view, y) ->` whether some latent value could have given each target.
        is_numeric: Whether `read` gives a mean and a deviation, and not classes' probabilities.
    """

    blank: Callable[[Summary], Arrays]
    start: Callable[[Arrays, AnyArray], Sites]
    refine: Callable[[Arrays, AnyArray, Sites, Fit], Sites]
    num_rounds: int
    read: Callable[[Arrays, AnyArray, AnyArray], AnyArray]
    learn: Callable[[Arrays, list[tuple[Sites, Fit]]], Arrays] = lambda view, fits: view
    admits: Callable[[Arrays, AnyArray], AnyArray] = lambda view, y: y >= 0
    is_numeric: bool = True


# `(view, y, mean, variance) ->` the mean and variance of a normal latent value, once y is known.
Tilt = Callable[[Arrays, AnyArray, AnyArray, AnyArray], tuple[AnyArray, AnyArray]]


def propagating(
    blank: Callable[[Summary], Arrays], tilt: Tilt, read: Callable[..., AnyArray], num_rounds: int
) -> View:
    """The view whose sites come from expectation propagation (Minka, 2001), all rows at once."""

    def site(view: Arrays, y: AnyArray, mean: AnyArray, variance: AnyArray) -> tuple[AnyArray, ...]:
        moved, narrowed = tilt(view, y, mean, variance)
        precision = 1 / narrowed - 1 / variance
        precision = namespace(precision).maximum(precision, 1 / settings.LARGEST_SITE_VARIANCE)
        return precision, precision * moved + (moved - mean) / variance

    def start(view: Arrays, y: AnyArray) -> Sites:
        ones = namespace(view, y).ones(y.shape)
        precision, shift = site(view, y, 0 * ones, 2 * ones)
        return Sites(shift / precision, 1 / precision, ones, ones[..., :1])

    def refine(view: Arrays, y: AnyArray, sites: Sites, fit: Fit) -> Sites:
        # What all other rows say about a row's latent value.
        variance = namespace(fit).maximum(1 / fit.precision - sites.variances, fit.noise)
        new = site(view, y, sites.values - fit.pull / fit.precision, variance)
        old = 1 / sites.variances, sites.values / sites.variances
        precision, shift = (a + settings.DAMPING * (b - a) for a, b in zip(old, new, strict=True))
        return sites._replace(values=shift / precision, variances=1 / precision)

    return View(blank, start, refine, num_rounds, read)
