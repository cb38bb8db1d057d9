"""A limit that training suggested is none for a task that goes beyond it.

Such a task gets a normal distribution, within the limits that still stand.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pacjax.auto.families.interface import UNLIMITED, Shaped
from pacjax.auto.stack.context import Context
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.deferred import is_tracer, jax
from pacjax.mixed.priors import Arrays


class _Fields(NamedTuple):
    means: AnyArray
    stds: AnyArray
    is_broken: AnyArray
    usual: Any
    otherwise: Any


class Either(_Fields, Shaped):  # type: ignore[misc]
    """For each row, the `usual` prediction, or where a limit `is_broken` the other."""

    __slots__ = ()

    @classmethod
    def of(cls, is_broken: AnyArray, usual: Any, otherwise: Any) -> Either:
        """Both have the same number of components."""
        where = namespace(is_broken).where
        means, stds = (where(is_broken, otherwise[i], usual[i]) for i in range(2))
        return cls(means, stds, 1.0 * is_broken + 0 * means, usual, otherwise)

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """See `Regression`."""
        return self._chosen(lambda one: one.support[0]), self._chosen(lambda one: one.support[1])

    @property
    def is_discrete(self) -> AnyArray:
        """See `Regression`."""
        return self._chosen(lambda one: one.is_discrete)

    def unclipped(self) -> Either:
        """See `Regression`."""
        return Either(
            self.means,
            self.stds,
            self.is_broken,
            self.usual.unclipped(),
            self.otherwise.unclipped(),
        )

    def log_prob(self, y: AnyArray) -> AnyArray:
        """See `Regression`."""
        return self._chosen(lambda one: one.log_prob(y))

    def cdf(self, y: AnyArray) -> AnyArray:
        """See `Regression`."""
        return self._chosen(lambda one: one.cdf(y))

    def below(self, y: AnyArray) -> AnyArray:
        """See `Regression`."""
        return self._chosen(lambda one: one.below(y))

    def quantile(self, level: AnyArray) -> AnyArray:
        """See `Regression`."""
        return self._chosen(lambda one: one.quantile(level))

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        return self._chosen(lambda one: one._sample(key, count))

    def _chosen(self, function: Any) -> AnyArray:
        is_broken = self.is_broken[..., 0] > 0
        if not is_tracer(is_broken) and not is_broken.any():
            return function(self.usual)
        other, usual = function(self.otherwise), function(self.usual)
        return namespace(is_broken, usual).where(is_broken, other, usual)


def standing(arrays: Arrays, context: Context, mean: AnyArray) -> tuple[Arrays, AnyArray]:
    """The arrays with each row's limits, and whether it has lost one.

    A context breaks a limit by a target beyond it, or at it if no training target was. The mean
    breaks one that training never came near, which is one that is not `firm`.
    """
    where, seen = namespace(mean).where, context.size > 0
    under, over = seen & (context.lowest < arrays["low"]), seen & (context.highest > arrays["high"])
    touches = False
    if "firm" in arrays:
        (firm_low, firm_high), (open_low, open_high) = arrays["firm"] > 0, arrays["open"] > 0
        under |= ~firm_low & (mean < arrays["low"])
        over |= ~firm_high & (mean > arrays["high"])
        touches = open_low & (context.lowest == arrays["low"])
        touches = seen & (touches | (open_high & (context.highest == arrays["high"])))
    low, high = where(under, -UNLIMITED, arrays["low"]), where(over, UNLIMITED, arrays["high"])
    if "rises" in arrays:
        # A running total stays at or above its last value, unless its context has fallen.
        low = where(
            seen & (context.lead > 0) & (context.last >= context.highest), context.last, low
        )
    return arrays | {"low": low, "high": high}, under | over | touches
