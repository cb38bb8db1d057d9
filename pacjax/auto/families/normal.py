"""Normal targets. Where they have limits, as ratings do, the tails pile up there."""

import numpy as np

from pacjax.auto.families.interface import Candidate, Family, Moments
from pacjax.auto.families.transformed import Transformed, locate, standard, within
from pacjax.core.arrays import namespace, normal_density, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def build(arrays: Arrays, moments: Moments) -> Regression:
    """Without limits."""
    mean, stds = moments.mean, moments.std * arrays["widths"]
    return Regression(mean + 0 * stds, stds)


def build_clipped(arrays: Arrays, moments: Moments) -> Regression:
    """The widths are those before clipping."""
    mean, stds = moments.mean, moments.std * arrays["widths"]
    xp = namespace(arrays, mean, stds)

    def clipped(location: AnyArray) -> tuple[AnyArray, ...]:
        low, high = (standard(arrays[end], location, stds) for end in ("low", "high"))
        under, over = special(xp).ndtr(low), special(xp).ndtr(-high)
        left, right, inside = normal_density(low), normal_density(high), 1 - under - over
        first = low * under + high * over + left - right
        second = low**2 * under + high**2 * over + low * left - high * right + inside
        return location + stds * first, inside, xp.maximum(second - first**2, 1e-6)

    mean = within(arrays, mean, stds)
    locations = locate(lambda location: clipped(location)[:2], mean, mean, stds)
    means, _, shares = clipped(locations)
    return Transformed.of(arrays, means, stds * xp.sqrt(shares), locations, stds)


FAMILY = Family("any number", np.isfinite, lambda y: [Candidate("normal")])
