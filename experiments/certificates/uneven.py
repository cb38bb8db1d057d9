"""Tasks of very unequal size, two wrong models of them, and a right model of easier ones.

A row's one input is its time, from 0 to 1. The models need no training.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pacjax

SHOTS, LARGEST, NUM_CLASSES = 5, 600, 10
UNTRAINED = pacjax.Shared({}, {})


def sizes(generator: np.random.Generator, count: int) -> np.ndarray:
    """From one row more than the context to `LARGEST`, evenly on a logarithmic scale."""
    return np.geomspace(SHOTS + 1, LARGEST, 1000).astype(int)[generator.integers(1000, size=count)]


def drifting(generator: np.random.Generator, count: int, kind: str) -> pacjax.TaskSet:
    """Each task has its own level and trend, and heavy-tailed noise that is larger if it is small.

    A label is the number's whole part, modulo the classes.
    """
    pairs = []
    for size in sizes(generator, count):
        level, trend, spread = generator.normal([0, 0, 0], [2, 0.7, 0.3])
        time = np.sort(generator.random(size))
        y = level + trend * time + 2 * np.exp(spread) / size**0.4 * generator.standard_t(4, size)
        pairs.append(
            (time[:, None], y if kind == "numbers" else (y // 1 % NUM_CLASSES).astype(int))
        )
    return pacjax.stack_tasks(pairs)


def steady(generator: np.random.Generator, counts: np.ndarray) -> pacjax.TaskSet:
    """Each task has a standard normal level, and so is the noise around it."""
    return pacjax.stack_tasks(
        [(generator.random((n, 1)), generator.normal(generator.normal(), 1, n)) for n in counts]
    )


def _fixed(predict: Callable[[pacjax.Data, Any], Any]) -> pacjax.MetaLearner:
    """A learner whose posterior is its context."""
    return pacjax.MetaLearner(
        init=lambda key, summary: (UNTRAINED, None),
        task_terms=lambda key, particle, local, task: {},
        objective=lambda particle, terms, weights, summary: jnp.zeros(()),
        precondition=optax.identity(),
        adapt=lambda key, shared, data: data,
        predict=predict,
    )


def _normal(mean: Any, std: Any, x: jax.Array) -> pacjax.Regression:
    return pacjax.Regression(jnp.full((len(x), 1), mean), jnp.full((len(x), 1), std))


def _overconfident_number(context: pacjax.Data, x: jax.Array) -> pacjax.Regression:
    """The context's mean, with one narrow width for every task and time."""
    return _normal(context.average(context.y), 0.25, x)


def _overconfident_label(context: pacjax.Data, x: jax.Array) -> pacjax.Classification:
    """Labels near the context's on the circle of classes, with more certainty as time goes on."""
    angles = 2 * jnp.pi * (context.y[:, None] - jnp.arange(NUM_CLASSES)) / NUM_CLASSES
    nearness = jax.vmap(context.average, 1)(jnp.cos(angles))
    return pacjax.Classification(jax.nn.log_softmax((20 + 20 * x) * nearness))


def _exact(context: pacjax.Data, x: jax.Array) -> pacjax.Regression:
    """The posterior predictive distribution of a `steady` task."""
    weight = context.size / (context.size + 1)
    return _normal(weight * context.average(context.y), jnp.sqrt(2 - weight), x)


WRONG = {"numbers": _fixed(_overconfident_number), "labels": _fixed(_overconfident_label)}
RIGHT = _fixed(_exact)
