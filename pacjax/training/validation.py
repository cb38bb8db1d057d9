"""Scores on validation tasks, for stopping early and for choosing settings."""

import math

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.data.task_set import require_task_set
from pacjax.evaluation.metrics import log_likelihood
from pacjax.evaluation.predicting import predict_tasks

VALIDATION_SHOTS = 128


def validation_episodes(key: jax.Array, tasks: TaskSet) -> TaskSet:
    """The tasks' own split or a random halving, drawn once so that scores are comparable."""
    require_task_set(tasks, "validation")
    if tasks.query is not None:
        return tasks
    halves = split_tasks(key, tasks, None)
    context = halves.data
    # Thinned to about `VALIDATION_SHOTS` rows, so that a huge task does not slow every check.
    share = VALIDATION_SHOTS / context.sizes[context.owners]
    thinned = context.keep(np.random.default_rng(0).random(len(share)) < share)
    return TaskSet(thinned, halves.query, tasks.num_classes)


def validation_loss(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    episodes: TaskSet,
    mesh: Mesh | None = None,
) -> float:
    """The mean over tasks of the query rows' negative log-likelihood; infinite if it fails."""
    assert episodes.query is not None
    try:
        prediction = predict_tasks(key, learner, shared, episodes, mesh=mesh)
    except FloatingPointError:
        return math.inf
    return -log_likelihood(prediction, episodes.query).mean
