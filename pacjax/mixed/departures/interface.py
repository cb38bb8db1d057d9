"""What a rule for departures provides."""

from collections.abc import Callable
from typing import NamedTuple

from pacjax.core.arrays import matvec
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import Residuals, Sites
from pacjax.mixed.priors import Arrays


class Evidence(NamedTuple):
    """A context, as the usual prior sees it.

    Attributes:
        root: The whitener of the sites' covariance.
        values, mean: The sites' values and their prior mean, both from the link's zero.
        is_scalable: Whether a factor on those is a change of the target's unit.
        has_outliers: See `Likelihood`.
    """

    root: AnyArray
    values: AnyArray
    mean: AnyArray
    mask: AnyArray
    is_scalable: AnyArray
    has_outliers: bool

    def whitened(self, rows: AnyArray) -> AnyArray:
        """Of a value for each row."""
        return matvec(self.root, rows)


class Departure(NamedTuple):
    """How a task departs from the usual prior. The first two are `[..., 1]`.

    Attributes:
        level_variance: A further variance of its intercept.
        scale: A factor on its latent values, about the link's zero.
        outliers, outlier_variances: The probability that each row is a gross error, and the further
            variance that this gives it.
    """

    level_variance: AnyArray
    scale: AnyArray
    outliers: AnyArray
    outlier_variances: AnyArray


class Departures(NamedTuple):
    """A rule.

    Attributes:
        find: `(arrays, evidence) -> departure`, before the sites are refined.
        blank, learn: Its arrays before training, and `(evidences) ->` those for training contexts,
            with an entry for each size.
        inflation: `(sites, residuals) ->` after that, a `[..., 1]` factor on predictive variances.
    """

    find: Callable[[Arrays, Evidence], Departure]
    blank: Arrays
    learn: Callable[[list[Evidence]], Arrays] = lambda evidences: {}
    inflation: Callable[[Sites, Residuals], AnyArray] = lambda sites, fit: 1 + 0 * sites.task_scale
