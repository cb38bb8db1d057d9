"""The mixed model for numbers: y = shared mean + the task's deviation + noise."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Regression
from pacjax.data import Data, Summary
from pacjax.data.naming import stored_as, stored_fields
from pacjax.data.task import AnyArray
from pacjax.data.thinning import thinned
from pacjax.inference.conditioning import Conditioned, condition
from pacjax.legacy import deviation, parts
from pacjax.legacy.parts import Frame
from pacjax.legacy.untrainable import untrainable


@stored_fields(params="params", weights="weights")
class Curve(NamedTuple):
    """One mean function."""

    params: PyTree
    weights: AnyArray

    def patterns(self, frame: Frame, x: jax.Array) -> jax.Array:
        """`[rows, 2]`: the whole mean in standard units, and its part that is not linear."""
        is_curved = jnp.arange(len(self.weights)) > x.shape[1]
        weights = jnp.stack([frame.unit * self.weights, is_curved * self.weights], axis=1)
        return (parts.basis(self.params, frame, x) @ weights).at[:, 0].add(frame.line(x))


@stored_fields(frame="frame", pilot="pilot", weights="weights", root="root", widening="widening")
class Pooled(NamedTuple):
    """What was computed from all training rows at once.

    Attributes:
        pilot: An earlier estimate of the mean, on whose patterns tasks have their own gains.
        weights, root: The weights' posterior mean, and a square root of their covariance.
        widening: A factor on predictive deviations, for the parameters that were fitted as points.
    """

    frame: Frame
    pilot: Curve
    weights: AnyArray
    root: AnyArray
    widening: AnyArray


class Posterior(NamedTuple):
    """A task's context, as features and their factorisation."""

    pooled: Pooled
    features: deviation.Features
    conditioned: Conditioned


@stored_as("mixed_model")
@recorded
@functools.cache
def mixed_model() -> MetaLearner:
    """The learner of the numeric models that pacjax 0.1 saved. It cannot be trained."""

    def posterior(key: jax.Array, particle: Shared, data: Data) -> Posterior:
        return adapt(particle.params, particle.frozen["pooled"], thinned(key, data))

    return untrainable(shapes, posterior, lambda *arguments: gaussian(*predict(*arguments)))


def shapes(summary: Summary) -> Shared:
    """See `untrainable`."""
    (width,) = summary.x_shape
    mean, size = parts.basis_shapes(width), parts.num_weights(width)
    pooled = Pooled(parts.frame_shapes(width), Curve(mean, (size,)), (size,), (size, size), ())
    return Shared({"mean": mean, "task": deviation.shapes(width)}, {"pooled": pooled})


@parts.precise
def adapt(params: PyTree, pooled: Pooled, data: Data) -> Posterior:
    """Condition on a task's rows. The weights' uncertainty counts as part of its deviation."""
    shift, features = _prior(params, pooled, data.x)
    residual = _residual(pooled.frame, data) - shift
    return Posterior(pooled, features, _condition(params, features, residual, data.mask))


@parts.precise
def predict(params: PyTree, posterior: Posterior, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and deviation of each row's target, noise included, in standard units."""
    pooled, context, conditioned = posterior
    shift, features = _prior(params, pooled, x)
    cross = deviation.covariance(params["task"], context, features) / context.noise[:, None]
    own, variance = conditioned.marginals(cross, deviation.variance(params["task"], features))
    variance += conditioned.noise_variance * features.noise**2
    frame, std = pooled.frame, pooled.widening * jnp.sqrt(variance)
    return frame.line(x) + frame.unit * (shift + own), frame.unit * std


def gaussian(means: jax.Array, stds: jax.Array) -> Regression:
    """One output with one component."""
    return Regression(means[:, None, None], stds[:, None, None])


def _features(params: PyTree, pooled: Pooled, x: jax.Array) -> deviation.Features:
    patterns = pooled.pilot.patterns(pooled.frame, x)
    return deviation.features(params["task"], pooled.frame, x, patterns)


def _prior(params: PyTree, pooled: Pooled, x: jax.Array) -> tuple[jax.Array, deviation.Features]:
    basis, features = parts.basis(params["mean"], pooled.frame, x), _features(params, pooled, x)
    effects = jnp.hstack([features.effects, basis @ pooled.root])
    return basis @ pooled.weights, features._replace(effects=effects)


def _residual(frame: Frame, data: Data) -> jax.Array:
    return (data.y[:, 0] - frame.line(data.x)) / frame.unit


def _condition(
    params: PyTree, features: deviation.Features, residual: jax.Array, mask: jax.Array
) -> Conditioned:
    """Dividing each row by its noise leaves a problem with noise of unit variance."""
    gram, noise = deviation.covariance(params["task"], features, features), features.noise
    return condition(gram / noise[:, None] / noise, residual / noise, mask, 1.0)
