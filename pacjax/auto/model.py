"""The mixed model as a meta-learner: y = shared mean + the task's deviation + noise.

This is PACOH with a Gaussian-process prior, whose hyper-posterior is exactly normal over the mean's
weights and a point mass over everything else. With the weights integrated out, the objective is
minus the log evidence of a whole batch, which is no mean over tasks.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.auto import deviation, mean, parts
from pacjax.auto.frame import Frame
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.core.predictions import Regression
from pacjax.data import Data, Scaling, Summary, Task
from pacjax.inference.conditioning import Conditioned, condition
from pacjax.inference.factoring import whitener
from pacjax.meta.recipes import recipe


class Pooled(NamedTuple):
    """What is computed from all training rows at once, between runs of gradient steps.

    Attributes:
        pilot: An earlier estimate of the mean, on whose patterns tasks have their own gains.
        weights, root: The weights' posterior mean, and a square root of their covariance.
        widening: A factor on predictive deviations, for the parameters that were fitted as points.
    """

    frame: Frame
    pilot: mean.Curve
    weights: jax.Array
    root: jax.Array
    widening: jax.Array


class Posterior(NamedTuple):
    """A task's context, as features and their factorisation."""

    pooled: Pooled
    features: deviation.Features
    conditioned: Conditioned


class Base(NamedTuple):
    """See `BaseLearner`."""

    init: Callable[[jax.Array, Summary], PyTree]
    predict: Callable[[PyTree, PyTree, jax.Array], Regression]
    scaling: Callable[[Summary], Scaling] = functools.partial(
        Scaling.from_summary, inputs=True, targets=True
    )


@recorded
@functools.cache
def mixed_model() -> MetaLearner:
    """The learner that `fit_auto` trains. `fit` alone leaves its `Pooled` part blank."""

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        rows, log_det = whitened_rows(particle.params, particle.frozen["pooled"], task.rows)
        sizes = jnp.stack([task.rows.size, task.size]).astype(float)
        return {"rows": rows, "sizes": sizes, "log_det": log_det}

    def regression(params: PyTree, posterior: Posterior, x: jax.Array) -> Regression:
        return gaussian(*predict(params, posterior, x))

    def posterior(key: jax.Array, particle: Shared, data: Data) -> Posterior:
        return adapt(particle.params, particle.frozen["pooled"], parts.thinned(key, data))

    base = Base(_init, regression)
    learner = recipe(base, task_terms=task_terms, objective=_energy, adapt=posterior)

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        shared, _ = learner.init(key, summary)
        (width,), params = summary.x_shape, jax.tree.map(lambda a: a[0], shared.params)
        zeros = jnp.zeros(mean.num_weights(width))
        pilot = mean.Curve(params["mean"], zeros)
        pooled = Pooled(Frame.blank(width), pilot, zeros, jnp.eye(len(zeros)), jnp.ones(()))
        return shared._replace(frozen={**shared.frozen, "pooled": pooled}), None

    return learner._replace(init=init)


@parts.precise
def whitened_rows(params: PyTree, pooled: Pooled, data: Data) -> tuple[jax.Array, jax.Array]:
    """A task's basis and, last, its residuals, as independent rows of unit variance.

    Returns:
        Those rows, which are zero on padding, and half the log determinant of their covariance.
    """
    features = _features(params, pooled, data.x)
    residual = _residual(pooled.frame, data)
    root, _, _, scale, _ = _condition(params, features, residual, data.mask)
    rows = jnp.column_stack([mean.basis(params["mean"], pooled.frame, data.x), residual])
    root *= data.mask / (features.noise * jnp.sqrt(scale))
    return root @ rows, -jnp.sum(jnp.log(jnp.where(data.mask, jnp.diagonal(root), 1)))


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


def with_pooled(shared: Shared, **changes: PyTree) -> Shared:
    """`shared` with some fields of its `Pooled` part replaced."""
    pooled = shared.frozen["pooled"]._replace(**jax.device_put(changes))
    return shared._replace(frozen={**shared.frozen, "pooled": pooled})


def gaussian(means: jax.Array, stds: jax.Array) -> Regression:
    """One output with one component."""
    return Regression(means[:, None, None], stds[:, None, None])


def _init(key: jax.Array, summary: Summary) -> PyTree:
    (width,) = summary.x_shape
    return parts.draw(key, {"mean": mean.deviations(width), "task": deviation.deviations(width)})


@parts.precise
def _energy(particle: Shared, terms: Terms, weights: jax.Array, summary: Summary) -> jax.Array:
    rows = jax.lax.collapse(terms["rows"] * weights[:, None, None], 0, 2)
    basis, residual = rows[:, :-1], rows[:, -1]
    centre = mean.prior_weights(particle.params["mean"], particle.frozen["pooled"].frame)
    products = basis.T @ basis
    # The share of the diagonal outweighs rounding, which would break the factor on exact data.
    root = whitener(products + jnp.diag(1 + 4e-6 * jnp.diagonal(products)))
    # The misfit is least at these weights, so its gradient does not depend on theirs.
    best = jax.lax.stop_gradient(root @ (residual @ basis + centre) @ root)
    misfit = jnp.sum((residual - basis @ best) ** 2) + jnp.sum((best - centre) ** 2)
    log_det = weights @ terms["log_det"] - jnp.sum(jnp.log(jnp.diagonal(root)))
    # A batch that is a share of all rows bears that share of the hyper-prior.
    drawn, available = weights @ terms["sizes"]
    share = drawn / available * weights.sum() / summary.num_tasks
    return (misfit + share * optax.tree.norm(particle.params, squared=True)) / 2 + log_det


def _features(params: PyTree, pooled: Pooled, x: jax.Array) -> deviation.Features:
    patterns = pooled.pilot.patterns(pooled.frame, x)
    return deviation.features(params["task"], pooled.frame, x, patterns)


def _prior(params: PyTree, pooled: Pooled, x: jax.Array) -> tuple[jax.Array, deviation.Features]:
    basis, features = mean.basis(params["mean"], pooled.frame, x), _features(params, pooled, x)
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
