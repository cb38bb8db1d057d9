"""Predictive distributions as plain arrays, safe to return from jit and vmap.

Mixture components and classes lie on the last axis, so every method also works with any number
of leading batch axes.
"""

from __future__ import annotations

import math
import warnings
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pacjax import trees
from pacjax.core.arrays import logsumexp, namespace, repeat, special
from pacjax.data import Scaling
from pacjax.data.checks import require_probability
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jit, jnp


class Regression(NamedTuple):
    """An equal mixture of Gaussians for each target value, observation noise included.

    For targets with a limited range, the default returns subclasses whose components have another
    shape. They offer everything that this class does.

    Attributes:
        means, stds: The components, in the targets' shape plus a last axis.
    """

    means: jax.Array
    stds: jax.Array

    @property
    def support(self) -> tuple[AnyArray, AnyArray]:
        """The least and the largest value that each target can take."""
        return -np.inf, np.inf

    @property
    def is_discrete(self) -> AnyArray:
        """Whether each target is a whole number."""
        return False

    def unclipped(self) -> Regression:
        """Where the ends of the `support` collect the mass beyond them, the prediction before."""
        return self

    @property
    def mean(self) -> jax.Array:
        """The predictive mean, in the targets' shape."""
        return self.means.mean(axis=-1)

    @property
    def std(self) -> jax.Array:
        """The predictive standard deviation, in the targets' shape."""
        # In units of the widest component, so that no square leaves float32's range.
        unit = self.stds.max(axis=-1, keepdims=True)
        squares = (self.stds / unit) ** 2 + ((self.means - self.mean[..., None]) / unit) ** 2
        return unit[..., 0] * squares.mean(axis=-1) ** 0.5

    def log_prob(self, y: AnyArray) -> jax.Array:
        """The log density of each target value."""
        xp = namespace(self, y)
        log_densities = -(self._standardize(y) ** 2 + math.log(2 * math.pi)) / 2 - xp.log(self.stds)
        return logsumexp(log_densities, axis=-1) - math.log(self.means.shape[-1])

    def cdf(self, y: AnyArray) -> jax.Array:
        """The probability that each target is at most `y`."""
        return special(namespace(self, y)).ndtr(self._standardize(y)).mean(axis=-1)

    def below(self, y: AnyArray) -> jax.Array:
        """The probability that each target is under `y`: the `cdf`, less any mass at `y` itself."""
        return self.cdf(y)

    def quantile(self, level: AnyArray) -> jax.Array:
        """The value that each target stays below with probability `level`."""
        return (_bisected if namespace(self, level) is np else _quantile)(self, level)

    def interval(self, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The ends of the central interval that holds each target with probability `level`."""
        require_probability(level=level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def to_distrax(self) -> Any:
        """A `distrax.Normal`, or a mixture of them. Build it outside jit and vmap."""
        distrax = import_distrax()
        if self.means.shape[-1] == 1:
            return distrax.Normal(self.means[..., 0], self.stds[..., 0])
        choice = distrax.Categorical(logits=jnp.zeros_like(self.means))
        return distrax.MixtureSameFamily(choice, distrax.Normal(self.means, self.stds))

    def pooled(self) -> Regression:
        """The equal mixture of the predictions stacked on the first axis."""
        return trees.map(lambda a: jnp.concatenate(a, axis=-1), self)

    def unscaled(self, scaling: Scaling) -> Regression:
        """From standard `[rows, outputs]` targets back to the user's units and shape."""
        shape = (self.means.shape[0], *scaling.y_mean.shape, self.means.shape[-1])
        mean, std = scaling.y_mean[..., None], scaling.y_std[..., None]
        return Regression(mean + std * self.means.reshape(shape), std * self.stds.reshape(shape))

    def _standardize(self, y: AnyArray) -> jax.Array:
        return (namespace(self, y).asarray(y)[..., None] - self.means) / self.stds


class Classification(NamedTuple):
    """A distribution over classes for each row.

    Attributes:
        log_probs: `[rows, classes]`, normalised.
    """

    log_probs: jax.Array

    @property
    def probs(self) -> jax.Array:
        """The probability of each class, `[rows, classes]`."""
        return jnp.exp(self.log_probs)

    @property
    def label(self) -> jax.Array:
        """The likeliest class of each row."""
        return self.log_probs.argmax(axis=-1)

    def log_prob(self, y: AnyArray) -> jax.Array:
        """The log probability of each row's label; minus infinity for an unknown class."""
        xp = namespace(self, y)
        is_label = xp.asarray(y)[..., None] == xp.arange(self.log_probs.shape[-1])
        return xp.where(is_label, self.log_probs, -xp.inf).max(axis=-1)

    def to_distrax(self) -> Any:
        """A `distrax.Categorical`."""
        return import_distrax().Categorical(logits=self.log_probs)

    def pooled(self) -> Classification:
        """The equal mixture of the predictions stacked on the first axis."""
        return Classification(
            jax.nn.logsumexp(self.log_probs, axis=0) - jnp.log(len(self.log_probs))
        )

    def unscaled(self, scaling: Scaling) -> Classification:
        """Labels have no units."""
        return self


Prediction: TypeAlias = Regression | Classification


def ranks(prediction: Any, y: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The probabilities of a target under `y`, and of one at most `y`.

    A prediction of the user's own needs only a `cdf`, and then counts as continuous.
    """
    at_most = prediction.cdf(y)
    return prediction.below(y) if hasattr(prediction, "below") else at_most, at_most


def outlyingness(under: AnyArray, at_most: AnyArray) -> AnyArray:
    """From a target's `ranks`, half the level of the narrowest central interval that holds it."""
    return namespace(under, at_most).maximum(under - 0.5, 0.5 - at_most)


def share_below(under: AnyArray, at_most: AnyArray, level: AnyArray) -> AnyArray:
    """Whether a target is below the quantile at `level`. One with a mass of its own is in part."""
    return np.clip((level - under) / np.maximum(at_most - under, 1e-9), 0, 1)


def _bisected(prediction: Regression, level: AnyArray) -> AnyArray:
    xp = namespace(prediction, level)
    # A mixture's quantile lies between those of its components.
    candidates = prediction.means + prediction.stds * special(xp).ndtri(level)[..., None]
    if candidates.shape[-1] == 1:
        return candidates[..., 0]

    def halve(bracket: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, AnyArray]:
        low, high = bracket
        middle = (low + high) / 2
        below = prediction.cdf(middle) < level
        return xp.where(below, middle, low), xp.where(below, high, middle)

    bracket = candidates.min(axis=-1), candidates.max(axis=-1)
    if xp is np and type(prediction) is Regression:
        return _by_newton(prediction, level, *bracket)
    return repeat(xp.finfo(candidates.dtype).nmant + 4, halve, bracket)[1]


@np.errstate(all="ignore")
def _by_newton(prediction: Regression, level: AnyArray, low: AnyArray, high: AnyArray) -> AnyArray:
    """On the probit scale, where a mixture is nearly a line. It bisects if a step goes astray."""
    found, tolerance = (low + high) / 2, 1e-7 * prediction.stds.min(axis=-1)
    for _ in range(64):
        z = prediction._standardize(found)
        probit = special(np).ndtri(special(np).ndtr(z).mean(axis=-1))
        slope, excess = (
            (np.exp((probit[..., None] ** 2 - z**2) / 2) / prediction.stds).mean(axis=-1),
            probit - special(np).ndtri(level),
        )
        low, high = np.where(excess < 0, found, low), np.where(excess < 0, high, found)
        moved = found - excess / slope
        found, before = np.where((low <= moved) & (moved <= high), moved, (low + high) / 2), found
        if (abs(found - before) <= tolerance).all():
            break
    return found


@jit
def _quantile(prediction: Regression, level: AnyArray) -> jax.Array:
    if prediction.means.shape[-1] == 1:
        return _bisected(prediction, level)
    root = jax.lax.stop_gradient(_bisected(prediction, level))
    # Adds zero, with the root's implicit gradient.
    excess = prediction.cdf(root) - level
    density = jax.lax.stop_gradient(jnp.exp(prediction.log_prob(root)))
    return root - (excess - jax.lax.stop_gradient(excess)) / jnp.where(density > 0, density, 1)


def import_distrax() -> ModuleType:
    """It takes a second to import, and its dependency warns about JAX's deprecations."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        import distrax
    return distrax
