"""The mixed model for labels: logits = shared mean + the task's random effects."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data, Summary
from pacjax.data.naming import stored_as
from pacjax.data.thinning import thinned
from pacjax.legacy import effects, parts, softmax
from pacjax.legacy.parts import Frame
from pacjax.legacy.untrainable import untrainable

PAIRS, STEPS = 64, 12
# The stored weights are in this unit.
_WEIGHT_UNIT = 2.0


class Posterior(NamedTuple):
    """A task's effects, and the frame and fixed draws with which they predict."""

    effects: softmax.Normal
    frame: Frame
    draws: jax.Array


@stored_as("mixed_classifier")
@recorded
@functools.cache
def mixed_classifier() -> MetaLearner:
    """The learner of the classifiers that pacjax 0.1 saved. It cannot be trained."""
    return untrainable(_shapes, _adapt, _predict, numeric=False, sample=_sample, kl=_kl)


def _shapes(summary: Summary) -> Shared:
    # Targets that are no classes get as far as the refusal to train, which names the cure.
    (width,), num_classes = summary.x_shape, max(summary.num_classes or 0, 2)
    params = {
        "mean": parts.basis_shapes(width),
        "weights": (parts.num_weights(width), num_classes),
        "task": effects.shapes(width, num_classes),
    }
    size = effects.count(width, num_classes)
    draws = size, 2 * max(PAIRS, size + 16)
    return Shared(params, {"frame": parts.frame_shapes(width), "draws": draws})


def _logits(params: PyTree, frame: Frame, x: jax.Array) -> softmax.Logits:
    shared = (parts.basis(params["mean"], frame, x) @ (_WEIGHT_UNIT * params["weights"])).T
    return softmax.Logits(shared, effects.design(params["task"], frame, x, shared))


@parts.precise
def _adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
    frame, draws = particle.frozen["frame"], particle.frozen["draws"]
    data = thinned(key, data)
    of_rows = _logits(particle.params, frame, data.x)
    return Posterior(softmax.posterior(of_rows, data, draws, STEPS), frame, draws)


@parts.precise
def _predict(params: PyTree, posterior: Posterior, x: jax.Array) -> Classification:
    fitted, frame, draws = posterior
    log_probs = _logits(params, frame, x).log_probs(fitted.at(draws))
    return Classification(jax.nn.logsumexp(log_probs, axis=-1).T - jnp.log(draws.shape[1]))


def _sample(key: jax.Array, params: PyTree, posterior: Posterior, x: jax.Array) -> Classification:
    draw = jax.random.normal(key, (len(posterior.draws), 1))
    return _predict(params, posterior._replace(draws=draw), x)


def _kl(params: PyTree, posterior: Posterior) -> jax.Array:
    return posterior.effects.kl
