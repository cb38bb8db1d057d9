"""Shares between 0 and 1: the normal distribution function of a normal value.

That never gives exactly 0 or 1. Where those occur, clipped distributions of other families serve.
"""

import numpy as np

from pacjax.auto.families import positive, student
from pacjax.auto.families.interface import Candidate, Family, Moments
from pacjax.auto.families.transformed import Transformed, within
from pacjax.core.arrays import namespace, repeat, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_LARGEST_ANGLE = 1.35
# Numbers from 0 to 1 that all lie below this are amounts.
_LEAST_LARGEST = 0.3


class Share(Transformed):
    """A mixture of probit-normals."""

    __slots__ = ()

    def _forward(self, latent: AnyArray) -> AnyArray:
        return special(namespace(latent)).ndtr(latent)

    def _inverse(self, y: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self, y)
        latent = xp.clip(special(xp).ndtri(xp.clip(y, 1e-35, 1)), -13, 13)
        return latent, (latent**2 + np.log(2 * np.pi)) / 2


def build(arrays: Arrays, moments: Moments) -> Regression:
    """As wide as asked, unless no share with that mean can be."""
    mean, stds = moments.mean, moments.std * arrays["widths"]
    xp, mean = namespace(arrays, mean, stds), within(arrays, mean, stds)
    mean = xp.clip(mean, 1e-12, 1 - 1e-6)
    probit = special(xp).ndtri(mean)

    # The variance is a bivariate normal probability less the squared mean. With the correlation as
    # sin(angle), that is the integral of a smooth function up to the angle (Sheppard, 1900).
    def slope(angle: AnyArray) -> AnyArray:
        return xp.exp(-(probit**2) / (1 + xp.sin(angle))) / (2 * np.pi)

    def variance(angle: AnyArray) -> AnyArray:
        return angle * sum(
            w / 2 * slope(angle * (1 + t) / 2)
            for t, w in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True)
        )

    def newton(angle: AnyArray) -> AnyArray:
        found = variance(angle)
        change = xp.log(stds**2 / found) * found / (angle * slope(angle))
        return xp.clip(angle * xp.exp(change), 1e-10, _LARGEST_ANGLE)

    angle = repeat(5, newton, 0.1 + 0 * stds)
    scales = xp.sqrt(xp.sin(angle) / (1 - xp.sin(angle)))
    return Share.of(arrays, mean, xp.sqrt(variance(angle)), probit * xp.sqrt(1 + scales**2), scales)


def looks_like(y: np.ndarray) -> bool:
    """Whether these training targets are best taken for shares."""
    return bool(0 <= y.min() < y.max() <= 1 and y.max() > _LEAST_LARGEST)


def candidates(y: np.ndarray) -> list[Candidate]:
    """Those that can give every training value."""
    has_ends = y.min() == 0 or y.max() == 1
    light = Candidate("clipped" if has_ends else "share", 0.0, 1.0)
    skewed = [candidate._replace(high=1.0) for candidate in positive.candidates(y)]
    return [light, *student.with_tails(light), *skewed]


FAMILY = Family("numbers from 0 to 1", lambda y: (y >= 0) & (y <= 1), candidates)
