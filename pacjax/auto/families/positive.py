"""Positive amounts, such as prices: log-normal.

Where some are exactly zero, the amount plus a shift is log-normal, and what would be negative is
zero.
"""

import numpy as np

from pacjax.auto.families import student
from pacjax.auto.families.interface import Candidate, Family, Moments
from pacjax.auto.families.transformed import Transformed, locate, standard, within
from pacjax.core.arrays import namespace, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays
from pacjax.mixed.standardizing import zero_shift

_TINY = 1e-35


class Positive(Transformed):
    """A mixture of shifted log-normals."""

    __slots__ = ()

    def _forward(self, latent: AnyArray) -> AnyArray:
        return namespace(latent).exp(latent) - self.shifts[..., 0]

    def _inverse(self, y: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self, y)
        latent = xp.log(xp.maximum(y + self.shifts[..., 0], _TINY))
        return latent, -latent


def build(arrays: Arrays, moments: Moments) -> Regression:
    """The widths are those before clipping."""
    mean, stds = moments.mean, moments.std * arrays["widths"]
    xp, shift = namespace(arrays, mean, stds), arrays["shift"]
    ndtr, unit = special(xp).ndtr, within(arrays, mean, stds) + shift
    scales = xp.sqrt(xp.log1p((stds / unit) ** 2))
    # In units of the wanted mean, so that no square leaves float32's range.
    low, high = (
        xp.clip(arrays[end] + shift, 1e-12 * unit, 1e12 * unit) / unit for end in ("low", "high")
    )

    def moment(location: AnyArray, power: int) -> tuple[AnyArray, AnyArray]:
        a, b = (standard(xp.log(end), location, scales) for end in (low, high))
        inside = xp.exp(power * location + (power * scales) ** 2 / 2)
        inside *= ndtr(power * scales - a) - ndtr(power * scales - b)
        return inside + low**power * ndtr(a) + high**power * ndtr(-b), inside

    locations = locate(lambda location: moment(location, 1), 1.0, -(scales**2) / 2, scales)
    (first, inside), (second, _) = moment(locations, 1), moment(locations, 2)
    # The difference of moments loses digits, so it is used only where a limit matters.
    clipped = unit * xp.sqrt(xp.maximum(second - first**2, 1e-12))
    stds = xp.where(first - inside > 1e-5, clipped, stds)
    return Positive.of(arrays, unit * first - shift, stds, locations + xp.log(unit), scales)


def candidates(y: np.ndarray) -> list[Candidate]:
    """With zeros, a small shift keeps the skew and a large one makes more zeros."""
    shifts = (
        [0.0] if y.min() > 0 else [zero_shift(y) or 1.0, y.sum() / max(np.sum(y > 0), 1) or 1.0]
    )
    light = [Candidate("positive", 0.0, shift=shift) for shift in shifts]
    return [candidate for one in light for candidate in (one, *student.with_tails(one))]


FAMILY = Family("numbers from 0 up", lambda y: y >= 0, candidates)
