"""Amounts with many zeros: zero with some probability, and otherwise log-normal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pacjax.auto.families import student
from pacjax.auto.families.interface import Candidate, Family, Moments, Shaped
from pacjax.auto.families.positive import Positive
from pacjax.auto.families.transformed import Transformed
from pacjax.core.arrays import namespace
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

# The share and the number of zeros, and of other values, from which the two are modelled apart.
_LEAST_SHARE, _LEAST_NUMBER = 0.05, 10
# Whole numbers that are mostly below this are counts, whose zeros need no model of their own.
_LEAST_TYPICAL_AMOUNT = 4


class _Fields(NamedTuple):
    means: AnyArray
    stds: AnyArray
    presences: AnyArray
    amounts: Transformed


class Hurdle(_Fields, Shaped):  # type: ignore[misc]
    """`presences` is the probability of a value above zero, and `amounts` their distribution."""

    __slots__ = ()

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """From zero up."""
        return 0.0, np.inf

    def log_prob(self, y: AnyArray) -> AnyArray:
        """The log density of each target value. At zero, the log of the mass there."""
        xp, presence = namespace(self, y), self.presences[..., 0]
        return xp.where(y == 0, xp.log1p(-presence), xp.log(presence) + self.amounts.log_prob(y))

    def cdf(self, y: AnyArray) -> AnyArray:
        """The probability that each target is at most `y`."""
        return (y >= 0) * (1 - self.presences[..., 0] * (1 - self.amounts.cdf(y)))

    def below(self, y: AnyArray) -> AnyArray:
        """The probability that each target is under `y`."""
        return (y > 0) * self.cdf(y)

    def quantile(self, level: AnyArray) -> AnyArray:
        """The least value that each target stays at or below with probability `level`."""
        xp, among = namespace(self, level), 1 - (1 - level) / self.presences[..., 0]
        return xp.where(among > 0, self.amounts.quantile(xp.clip(among, 1e-6, 1)), 0)

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        first, second = jax.random.split(key)
        amounts = self.amounts._sample(first, count)
        return amounts * jax.random.bernoulli(second, self.presences[..., 0], amounts.shape)


def build(arrays: Arrays, moments: Moments) -> Regression:
    """The amounts' log deviation is that of the members that see them, times the `widths`."""
    (mean, std, _, presence, variation), xp = moments, namespace(moments)
    mean = xp.maximum(mean, xp.minimum(std, arrays["unit"]) / 1e3)
    scales = xp.sqrt(xp.log1p((variation * arrays["widths"]) ** 2))
    amount, ratios = mean / presence, xp.expm1(scales**2)
    locations = xp.log(amount) - scales**2 / 2
    amounts = Positive.of(arrays, amount, amount * xp.sqrt(ratios), locations, scales)
    stds = mean * xp.sqrt((1 + ratios) / presence - 1)
    return Hurdle(mean + 0 * stds, stds, presence + 0 * stds, amounts)


def has_both_parts(y: np.ndarray) -> bool:
    """Whether these training targets have enough zeros, and enough amounts."""
    fewer = min(np.sum(y == 0), np.sum(y > 0))
    return bool(y.min() == 0 and fewer >= _LEAST_NUMBER and np.mean(y == 0) >= _LEAST_SHARE)


def looks_like(y: np.ndarray) -> bool:
    """Whether they are best taken for amounts with zeros."""
    if not has_both_parts(y):
        return False
    return bool((y != np.round(y)).any() or np.median(y[y > 0]) >= _LEAST_TYPICAL_AMOUNT)


def _candidates(y: np.ndarray) -> list[Candidate]:
    light = Candidate("hurdle", 0.0, more={"unit": y.mean()})
    return [light, *student.with_tails(light)]


FAMILY = Family("numbers from 0 up", lambda y: y >= 0, _candidates)
