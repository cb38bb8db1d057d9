"""Counts: negative binomial, which is Poisson's distribution with room for more variance."""

from __future__ import annotations

import math

import numpy as np

from pacjax import inference
from pacjax.auto.families import student
from pacjax.auto.families.interface import Candidate, Family, Moments, Shaped
from pacjax.core.arrays import logsumexp, namespace, repeat, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

# From this many successes on it is all but Poisson's, and float32 would lose more in rounding. A
# count that is also this large is all but normal.
_MOST_SUCCESSES = 1e4
# The variance is at most (variation * mean)² + dispersion * mean.
_MOST_VARIATION, _MOST_DISPERSION = 2.0, 50.0
# Whole numbers that are all above this are amounts.
_LARGEST_LEAST = 100


class Whole(Shaped):
    """A distribution of whole numbers from zero up."""

    __slots__ = ()

    is_discrete = True

    def below(self, y: AnyArray) -> AnyArray:
        """The probability that each count is under `y`."""
        return self.cdf(namespace(self, y).ceil(y) - 1)

    def quantile(self, level: AnyArray) -> AnyArray:
        """The least count that each target stays at or below with probability `level`."""
        xp = namespace(self, level)
        fixed = self if xp is np else jax.lax.stop_gradient(self)

        def halve(bracket: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
            middle = xp.ceil((bracket[0] + bracket[1]) / 2)
            short = fixed.cdf(middle) < level
            return xp.where(short, middle, bracket[0]), xp.where(short, bracket[1], middle)

        # By Cantelli's inequality.
        high = xp.ceil(fixed.mean + fixed.std / xp.sqrt(1 - level + 1e-12))
        high = xp.asarray(xp.minimum(high, self.support[1]), float)
        num_steps = int(np.log2(high.max(initial=0) + 1)) + 2 if xp is np else 32
        return xp.abs(repeat(num_steps, halve, (0 * high - 1, high))[1])


class Count(Whole):
    """A mixture of negative binomials. On NumPy arrays it computes in float64."""

    __slots__ = ()

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """From zero up."""
        return 0.0, np.inf

    def log_prob(self, y: AnyArray) -> AnyArray:
        """The log probability of each count."""
        xp, successes, odds = self._parameters(y)
        y = xp.asarray(y, odds.dtype)
        count = xp.maximum(y, 0)[..., None]
        ways = -special(xp).betaln(successes, count + 1) - xp.log(successes + count)
        found = ways - successes * xp.log1p(odds) - count * xp.log1p(1 / odds)
        found = xp.where(self._is_normal, self._normal(count, of_density=True), found)
        found = logsumexp(found, axis=-1) - math.log(odds.shape[-1])
        return xp.where(y == xp.round(xp.abs(y)), found, self._stray(y))

    def cdf(self, y: AnyArray) -> AnyArray:
        """The probability that each count is at most `y`."""
        xp, successes, odds = self._parameters(y)
        y = xp.floor(xp.asarray(y, odds.dtype))
        found = betainc(successes, xp.maximum(y, 0)[..., None] + 1, 1 / (1 + odds))
        found = xp.where(self._is_normal, self._normal(y[..., None] + 0.5), found)
        return xp.where(y < 0, 0, found.mean(axis=-1))

    @property
    def _is_normal(self) -> AnyArray:
        """Of each component, whether it is too narrow for `_parameters` to hold it."""
        least = 0.99 * (1 / self.means + 1 / _MOST_SUCCESSES)
        return (self.means > _MOST_SUCCESSES / 10) & ((self.stds / self.means) ** 2 < least)

    def _normal(self, y: AnyArray, *, of_density: bool = False) -> AnyArray:
        """Each component's distribution function or log density, were it normal."""
        xp, z = namespace(self, y), (y - self.means) / self.stds
        if of_density:
            return -(z**2 + math.log(2 * math.pi)) / 2 - xp.log(self.stds)
        return special(xp).ndtr(z)

    def _parameters(self, other: AnyArray) -> tuple:
        xp = namespace(self, other)
        mean, std = (xp.asarray(leaf, float) for leaf in self)
        odds = xp.maximum(std * (std / mean) - 1, mean / _MOST_SUCCESSES)
        return xp, mean / odds, odds

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        (_, successes, odds), keys = self._parameters(key), jax.random.split(key, 4)
        rates = odds * jax.random.gamma(keys[0], successes, (count, *odds.shape))
        # Poisson's own variance comes on top.
        excess = jax.numpy.sqrt(jax.numpy.maximum(self.stds**2 - self.means, 0))
        narrow = self.means + excess * jax.random.normal(keys[3], rates.shape)
        rates = jax.numpy.where(self._is_normal, narrow, rates)
        chosen = jax.random.randint(keys[1], (*rates.shape[:-1], 1), 0, rates.shape[-1])
        rates = jax.numpy.take_along_axis(rates, chosen, axis=-1)[..., 0]
        return jax.random.poisson(keys[2], rates).astype(odds.dtype)


def betainc(*arguments: AnyArray) -> AnyArray:
    """The beta distribution function."""
    return (special(np).betainc if namespace(arguments) is np else inference.special.betainc)(
        *arguments
    )


def build(arrays: Arrays, moments: Moments) -> Regression:
    """No narrower than Poisson's distribution, nor so wide that a large count is mostly zero."""
    xp, std = namespace(moments), moments.std
    mean = xp.maximum(
        moments.mean, xp.maximum(xp.minimum(std, 1) / 100, 1e-4 * xp.minimum(moments.size, 1))
    )
    std = xp.minimum(std, xp.hypot(_MOST_VARIATION * mean, xp.sqrt(_MOST_DISPERSION * mean)))
    stds = xp.maximum(std * arrays["widths"], xp.sqrt(mean))
    return Count(mean + 0 * stds, stds)


def build_with_floor(arrays: Arrays, moments: Moments) -> Regression:
    """As format 2 had it: the deviation is from 1% to 100 times the mean."""
    xp, stds = namespace(moments), moments.std * arrays["widths"]
    mean = xp.maximum(moments.mean, xp.maximum(stds.mean(axis=-1, keepdims=True) / 100, 1e-4))
    return Count(mean + 0 * stds, xp.maximum(stds, mean * xp.sqrt(1 / mean + 1 / _MOST_SUCCESSES)))


def looks_like(y: np.ndarray) -> bool:
    """Whether these training targets may well be counts."""
    return bool(FAMILY.admits(y).all() and y.min() <= _LARGEST_LEAST and np.ptp(y) > 0)


_LIGHT = Candidate("negative_binomial", 0.0)
FAMILY = Family(
    "whole numbers from 0 up",
    lambda y: (y >= 0) & (y == np.round(y)),
    lambda y: [_LIGHT, *student.with_tails(_LIGHT, 4)],
)
