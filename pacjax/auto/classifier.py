"""The mixed model for labels: logits = shared mean + the task's random effects.

The objective estimates minus the log evidence of all tasks. Each task's effects are integrated out
variationally, and the shared mean's weights by Laplace's method.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.auto import effects, mean, parts, softmax
from pacjax.auto.frame import Frame
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.core.predictions import Classification
from pacjax.data import Data, Scaling, Summary, Task
from pacjax.inference.factoring import whitener
from pacjax.meta.recipes import recipe

MAX_CLASSES = 50
# Training averages its errors over many steps, so it takes fewer of both.
TRAINING_PAIRS, TRAINING_STEPS = 8, 4
PAIRS, STEPS = 64, 12
# Adam moves all parameters alike, and the weights must keep up with the amplitudes that judge them.
_WEIGHT_PACE = 2.0


class Posterior(NamedTuple):
    """A task's effects, and the frame and fixed draws with which they predict."""

    effects: softmax.Normal
    frame: Frame
    draws: jax.Array


class Base(NamedTuple):
    """See `BaseLearner` and `GibbsLearner`."""

    init: Callable[[jax.Array, Summary], PyTree]
    predict: Callable[[PyTree, Posterior, jax.Array], Classification]
    sample: Callable[[jax.Array, PyTree, Posterior, jax.Array], Classification]
    kl: Callable[[PyTree, Posterior], jax.Array]
    scaling: Callable[[Summary], Scaling] = functools.partial(
        Scaling.from_summary, inputs=True, targets=False
    )


@recorded
@functools.cache
def mixed_classifier() -> MetaLearner:
    """The learner that `fit_auto` trains on labels. `fit` alone leaves its frame blank."""
    base = Base(_init, _predict, _sample, lambda params, posterior: posterior.effects.kl)
    learner = recipe(base, task_terms=_task_terms, objective=_energy, adapt=_adapt)

    @parts.precise
    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        shared, _ = learner.init(key, summary)
        (width,) = summary.x_shape
        size = effects.count(width, require_classes(summary.num_classes))
        draws = softmax.matched_draws(jax.random.fold_in(key, 1), size, max(PAIRS, size + 16))
        fixed = {"frame": Frame.blank(width), "draws": draws}
        return shared._replace(frozen=shared.frozen | fixed), None

    return learner._replace(init=init)


def require_classes(num_classes: int | None) -> int:
    """The number of classes, if the classifier can take it."""
    if num_classes is None:
        raise ValueError(
            "A classifier needs y as [rows] integer labels from 0 up. Recode it, and build the "
            "tasks with pacjax.stack_tasks."
        )
    if num_classes < 2:
        raise ValueError("Every label is 0, and a classifier needs two classes. Check the target.")
    if num_classes > MAX_CLASSES:
        raise ValueError(
            f"The labels run up to {num_classes - 1}, but the default takes at most {MAX_CLASSES} "
            "classes. Merge rare ones, treat the target as a number, or train a network such as "
            "MAML's with a cross-entropy."
        )
    return num_classes


def logits(params: PyTree, frame: Frame, x: jax.Array) -> tuple[softmax.Logits, jax.Array]:
    """Of standard rows, and the shared mean's basis there."""
    basis = mean.basis(params["mean"], frame, x)
    shared = (basis @ (_WEIGHT_PACE * params["weights"])).T
    return softmax.Logits(shared, effects.design(params["task"], frame, x, shared)), basis


def _init(key: jax.Array, summary: Summary) -> PyTree:
    (width,), num_classes = summary.x_shape, require_classes(summary.num_classes)
    deviations = {
        "mean": mean.deviations(width),
        "weights": jnp.zeros((mean.num_weights(width), num_classes)),
        "task": effects.deviations(width, num_classes),
    }
    return parts.draw(key, deviations)


@parts.precise
def _task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
    data = task.rows
    of_rows, basis = logits(particle.params, particle.frozen["frame"], data.x)
    num_classes, _, size = of_rows.design.shape
    draws = softmax.mirrored_draws(key, size, TRAINING_PAIRS)
    # The posterior minimises the loss below, so the loss's gradient does not depend on its own.
    fitted = softmax.posterior(jax.lax.stop_gradient(of_rows), data, draws, TRAINING_STEPS)
    # What is held still is each effect's share of the logits. Otherwise a posterior that has not
    # quite converged asks for larger effects, which converge more slowly still.
    sizes = jnp.sqrt(1e-4 + jnp.sum(of_rows.design**2 * data.mask[:, None], axis=(0, 1)))
    fitted = jax.tree.map(lambda a: a * (jax.lax.stop_gradient(sizes) / sizes), fitted)
    log_probs = of_rows.log_probs(fitted.at(draws))
    misfit = -jnp.sum(softmax.indicators(data, num_classes) * log_probs.mean(axis=-1))
    curvature = softmax.spread(jnp.exp(jax.lax.stop_gradient(log_probs))).mean(axis=-1)
    return {
        "loss": misfit + fitted.kl,
        "share": data.size / jnp.maximum(task.size, 1),
        "rows": basis * jnp.sqrt(data.mask * curvature / (num_classes - 1))[:, None],
    }


@parts.precise
def _energy(particle: Shared, terms: Terms, weights: jax.Array, summary: Summary) -> jax.Array:
    params = particle.params | {"weights": _WEIGHT_PACE * particle.params["weights"]}
    # A batch that is a share of all rows bears that share of the priors.
    share = task_mean(terms["share"], weights) * weights.sum() / summary.num_tasks
    rows = jax.lax.collapse(terms["rows"] * weights[:, None, None], 0, 2)
    products = rows.T @ rows / share
    root = whitener(products + jnp.diag(1 + 4e-6 * jnp.diagonal(products)))
    # The weights' curvature is taken to be the same in every direction among the classes.
    log_det = -(params["weights"].shape[1] - 1) * jnp.sum(jnp.log(jnp.diagonal(root)))
    return weights @ terms["loss"] + share * (optax.tree.norm(params, squared=True) / 2 + log_det)


@parts.precise
def _adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
    frame, draws = particle.frozen["frame"], particle.frozen["draws"]
    data = parts.thinned(key, data)
    of_rows, _ = logits(particle.params, frame, data.x)
    return Posterior(softmax.posterior(of_rows, data, draws, STEPS), frame, draws)


@parts.precise
def _predict(params: PyTree, posterior: Posterior, x: jax.Array) -> Classification:
    fitted, frame, draws = posterior
    log_probs = logits(params, frame, x)[0].log_probs(fitted.at(draws))
    return Classification(jax.nn.logsumexp(log_probs, axis=-1).T - jnp.log(draws.shape[1]))


def _sample(key: jax.Array, params: PyTree, posterior: Posterior, x: jax.Array) -> Classification:
    draw = jax.random.normal(key, (len(posterior.draws), 1))
    return _predict(params, posterior._replace(draws=draw), x)
