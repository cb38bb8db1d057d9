"""Scales, such as ratings from 1 to 5: a normal latent value, cut into steps (ordered probit).

The cuts give each step its share of the training targets, and the latent mean is the one that gives
the stack's mean.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.special

from pacjax.auto.families.interface import Candidate, Family, Moments, Shaped
from pacjax.auto.families.transformed import locate
from pacjax.core.arrays import namespace, normal_density, special
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

MOST_STEPS = 21


class _Fields(NamedTuple):
    means: AnyArray
    stds: AnyArray
    steps: AnyArray
    probs: AnyArray


class Ordinal(_Fields, Shaped):  # type: ignore[misc]
    """One component, which takes the whole numbers `steps` with the probabilities `probs`."""

    __slots__ = ()

    is_discrete = True

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """The ends of the scale."""
        return self.steps[..., 0], self.steps[..., -1]

    def log_prob(self, y: AnyArray) -> AnyArray:
        """The log probability of each step."""
        xp, is_step = namespace(self, y), self.steps == self._column(y)
        found = xp.log((self.probs * is_step).sum(axis=-1) + 1e-12)
        return xp.where(is_step.any(axis=-1), found, self._stray(y))

    def cdf(self, y: AnyArray) -> AnyArray:
        """The probability that each target is at most `y`."""
        return (self.probs * (self.steps <= self._column(y))).sum(axis=-1)

    def below(self, y: AnyArray) -> AnyArray:
        """The probability that each target is under `y`."""
        return (self.probs * (self.steps < self._column(y))).sum(axis=-1)

    def quantile(self, level: AnyArray) -> AnyArray:
        """The least step that each target stays at or below with probability `level`."""
        is_short = self.probs.cumsum(axis=-1)[..., :-1] < self._column(level)
        return self.steps[..., 0] + is_short.sum(axis=-1)

    def _column(self, values: AnyArray) -> AnyArray:
        return namespace(self, values).asarray(values)[..., None]

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        return self.quantile(jax.random.uniform(key, (count, *self.mean.shape)))


def build(arrays: Arrays, moments: Moments) -> Regression:
    """The latent deviation is the stack's, over that of all training targets."""
    xp, cuts = namespace(moments), arrays["cuts"]
    steps = arrays["low"] + xp.arange(len(cuts) + 1)
    scale = xp.clip(moments.std * arrays["widths"] / arrays["unit"], 0.05, 3)
    wanted = xp.clip(moments.mean - arrays["low"], 1e-3, len(cuts) - 1e-3)

    def mean_at(location: AnyArray) -> tuple[AnyArray, AnyArray]:
        gaps = (location - cuts) / scale
        parts = special(xp).ndtr(gaps), normal_density(gaps) / scale
        return parts[0].sum(axis=-1, keepdims=True), parts[1].sum(axis=-1, keepdims=True)

    start = xp.interp(wanted, xp.arange(len(cuts)) + 0.5, cuts)
    above = special(xp).ndtr((locate(mean_at, wanted, start, scale) - cuts) / scale)
    probs = -xp.diff(above, prepend=1.0, append=0.0)
    mean = probs @ steps[:, None]
    std = xp.sqrt((probs * (steps - mean) ** 2).sum(axis=-1, keepdims=True) + 1e-6)
    return Ordinal(mean, std, steps + 0 * probs, probs)


def looks_like(y: np.ndarray) -> bool:
    """Whether these training targets may well be the steps of a scale."""
    return bool((y == np.round(y)).all() and 0 < np.ptp(y) < MOST_STEPS)


def _candidates(y: np.ndarray) -> list[Candidate]:
    counts = np.bincount((y - y.min()).astype(int), minlength=2) + 0.1
    cuts = scipy.special.ndtri(np.cumsum(counts)[:-1] / counts.sum())
    more = {"cuts": cuts, "unit": y.std() or 1.0}
    return [Candidate("ordinal", y.min(), y.min() + len(cuts), more=more)]


FAMILY = Family(
    f"whole numbers on a scale of up to {MOST_STEPS} steps",
    lambda y: (y == np.round(y)) & (y < np.nanmin(y, initial=np.inf) + MOST_STEPS),
    _candidates,
)
