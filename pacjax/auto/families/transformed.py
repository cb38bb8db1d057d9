"""Targets that are a rising function of a mixture of normals, clipped to limits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pacjax.auto.families.interface import Shaped
from pacjax.core.arrays import namespace, repeat
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

_NEWTON_STEPS = 7


class _Fields(NamedTuple):
    means: AnyArray
    stds: AnyArray
    locations: AnyArray
    scales: AnyArray
    lows: AnyArray
    highs: AnyArray
    shifts: AnyArray


class Transformed(_Fields, Shaped):  # type: ignore[misc]
    """A subclass gives the function, as `_forward` and `_inverse`.

    Attributes:
        locations, scales: Of the normals.
        lows, highs, shifts: See `Candidate`. They are the same for all components.
    """

    __slots__ = ()

    @classmethod
    def of(cls, arrays: Arrays, *components: AnyArray) -> Transformed:
        """From the first four fields."""
        limits = arrays["low"], arrays["high"], arrays["shift"]
        return cls(*namespace(arrays, components).broadcast_arrays(*components, *limits))

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """The limits."""
        return self.lows[..., 0], self.highs[..., 0]

    def unclipped(self) -> Transformed:
        """Without the limits."""
        limitless = namespace(self.lows).full_like(self.lows, np.inf)
        return self._replace(lows=-limitless, highs=limitless)  # type: ignore[misc]

    def log_prob(self, y: AnyArray) -> AnyArray:
        """The log density of each target value. At a limit, the log of the mass there."""
        xp, low, high = namespace(self, y), self.lows[..., 0], self.highs[..., 0]
        y = self._rounded(y)
        latent, log_slope = self._inverse(xp.clip(y, low, high))
        mirror = xp.where(y >= high, -1, 1)
        beyond = Regression(mirror[..., None] * self.locations, self.scales).cdf(mirror * latent)
        inside = self._latent.log_prob(latent) + log_slope
        found = xp.where((y == low) | (y == high), xp.log(xp.maximum(beyond, 1e-37)), inside)
        return xp.where((y < low) | (y > high), self._stray(y), found)

    def cdf(self, y: AnyArray) -> AnyArray:
        """The probability that each target is at most `y`."""
        y = self._rounded(y)
        return self._share(y, y < self.lows[..., 0], y >= self.highs[..., 0])

    def below(self, y: AnyArray) -> AnyArray:
        """The probability that each target is under `y`."""
        y = self._rounded(y)
        return self._share(y, y <= self.lows[..., 0], y > self.highs[..., 0])

    def quantile(self, level: AnyArray) -> AnyArray:
        """The least value that each target stays at or below with probability `level`."""
        return self._clipped(self._latent.quantile(level))

    @property
    def _latent(self) -> Regression:
        return Regression(self.locations, self.scales)

    def _rounded(self, y: AnyArray) -> AnyArray:
        """As the limits are, or a target at one could seem to lie beyond it."""
        return namespace(self, y).asarray(y, self.locations.dtype)

    def _share(self, y: AnyArray, none: AnyArray, whole: AnyArray) -> AnyArray:
        xp = namespace(self, y)
        latent, _ = self._inverse(xp.clip(y, self.lows[..., 0], self.highs[..., 0]))
        return xp.where(none, 0, xp.where(whole, 1, self._latent.cdf(latent)))

    def _clipped(self, latent: AnyArray) -> AnyArray:
        return namespace(latent).clip(self._forward(latent), self.lows[..., 0], self.highs[..., 0])

    def _sample(self, key: jax.Array, count: int) -> jax.Array:
        return self._clipped(self._latent.to_distrax().sample(seed=key, sample_shape=count))

    def _forward(self, latent: AnyArray) -> AnyArray:
        return latent

    def _inverse(self, y: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The latent value, and the logarithm of its slope."""
        return y, 0.0


def locate(
    mean_at: Callable[[AnyArray], tuple[AnyArray, AnyArray]],
    wanted: AnyArray,
    start: AnyArray,
    scales: AnyArray,
) -> AnyArray:
    """The location at which a clipped distribution has the `wanted` mean, by Newton's method.

    Args:
        mean_at: `(location) ->` the mean there, and its slope.
    """
    xp = namespace(start)

    def step(location: AnyArray) -> AnyArray:
        mean, slope = mean_at(location)
        return location + xp.clip((wanted - mean) / (slope + 1e-30), -1.5 * scales, 1.5 * scales)

    if xp is not np:
        return repeat(_NEWTON_STEPS, step, start + 0 * scales)
    location = start + 0 * scales
    for _ in range(_NEWTON_STEPS):
        location, before = step(location), location
        # The next change would be about the square of this one.
        if (abs(location - before) < 1e-5 * scales).all():
            break
    return location


def standard(limit: AnyArray, location: AnyArray, scale: AnyArray) -> AnyArray:
    """`(limit - location) / scale`, kept finite where the limit is out of reach."""
    return namespace(location).clip(limit - location, -13 * scale, 13 * scale) / scale


def within(arrays: Arrays, mean: AnyArray, stds: AnyArray) -> AnyArray:
    """The mean, moved a little inside the limits. At one, a distribution could have no width."""
    xp = namespace(arrays, mean, stds)
    margin = xp.minimum(stds.mean(axis=-1, keepdims=True), arrays["high"] - arrays["low"]) / 100
    return xp.clip(mean, arrays["low"] + margin, arrays["high"] - margin)
