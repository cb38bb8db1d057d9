"""Successes among trials: beta-binomial, which is binomial with room for more variance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pacjax.auto.families.count import Whole, betainc
from pacjax.auto.families.interface import Candidate, Moments
from pacjax.core.arrays import namespace, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

# The range of the correlation between two trials of a row. The least is over their number.
_LEAST_CORRELATION, _MOST_CORRELATION = 1e-3, 0.9
_LEAST_SHARE = 1e-6
# The trapezoid rule under a hyperbolic sine, which reaches far into exponential tails.
_STEPS = np.linspace(-2.7, 2.7, 19)


class _Fields(NamedTuple):
    means: AnyArray
    stds: AnyArray
    trials: AnyArray
    shares: AnyArray
    concentrations: AnyArray


class Binomial(_Fields, Whole):  # type: ignore[misc]
    """The chance of success is beta, of mean `shares`. On NumPy arrays it computes in float64."""

    __slots__ = ()

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """From zero to the trials."""
        return 0.0, self.trials[..., 0]

    def log_prob(self, y: AnyArray) -> AnyArray:
        """The log probability of each count."""
        xp, trials, a, b = self._parameters(y)
        count, betaln = xp.clip(y, 0, trials), special(xp).betaln
        ways = -betaln(count + 1, trials - count + 1) - xp.log1p(trials)
        found = ways + betaln(a + count, b + trials - count) - betaln(a, b)
        return xp.where(y == xp.round(count), found, self._stray(y))

    def cdf(self, y: AnyArray) -> AnyArray:
        """The probability that each count is at most `y`.

        That is so if the chance of success lies below the next of the trials' uniform draws. Both
        are beta, and the wider one's distribution function is averaged over the narrower.
        """
        xp, trials, *chance = self._parameters(y)
        count = xp.clip(xp.floor(y), 0, xp.maximum(trials - 1, 0))
        draw = count + 1, xp.maximum(trials - count, 1)
        is_surer = sum(1 / a for a in chance) < sum(1 / a for a in draw)
        pairs = zip([*chance, *draw], [*draw, *chance], strict=True)
        a, b, c, d = (xp.where(is_surer, *pair)[..., None] for pair in pairs)
        logits = xp.log(a / b) + 1.5 * xp.sqrt(1 / a + 1 / b) * np.sinh(_STEPS)
        densities = -a * xp.logaddexp(0, -logits) - b * xp.logaddexp(0, logits)
        weights = special(xp).softmax(densities + np.log(np.cosh(_STEPS)), axis=-1)
        found = (weights * betainc(c, d, special(xp).expit(logits))).sum(axis=-1)
        return xp.where(y >= trials, 1, (y >= 0) * xp.where(is_surer, 1 - found, found))

    def _parameters(self, other: AnyArray) -> tuple:
        xp = namespace(self, other)
        leaves = self.trials, self.shares, self.concentrations
        trials, share, concentration = (xp.asarray(leaf, float)[..., 0] for leaf in leaves)
        return xp, trials, share * concentration, (1 - share) * concentration

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        (_, trials, a, b), (first, second) = self._parameters(key), jax.random.split(key)
        return jax.random.binomial(second, trials, jax.random.beta(first, a, b, (count, *a.shape)))


def build(arrays: Arrays, moments: Moments) -> Regression:
    """As wide as asked, but no narrower than the binomial distribution."""
    xp, size = namespace(moments), moments.size
    std, trials = moments.std * arrays["widths"], xp.round(size)
    # A mean at an end would leave no chance for any other count.
    margin = xp.clip(std / size / 100, 1e-12, 0.01)
    share = xp.clip(moments.mean / size, margin, 1 - xp.maximum(margin, _LEAST_SHARE))
    plain, others = size * share * (1 - share), xp.maximum(trials - 1, 1)
    correlation = (std**2 / plain - 1) / others
    correlation = xp.clip(correlation, _LEAST_CORRELATION / others, _MOST_CORRELATION)
    std = xp.sqrt(plain * (1 + xp.maximum(trials - 1, 0) * correlation))
    return Binomial(trials * share, std, trials, share, 1 / correlation - 1)


CANDIDATE = Candidate("binomial", 0.0)
