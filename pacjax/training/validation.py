"""Early stopping on validation tasks."""

import math
from typing import NamedTuple

import jax
import numpy as np

from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.data.task_set import require_task_set
from pacjax.evaluation.metrics import log_likelihood
from pacjax.evaluation.predicting import predict_tasks
from pacjax.training.step import State

MAX_CONTEXT_ROWS = 128


class Best(NamedTuple):
    """The state with the lowest validation loss so far."""

    state: State
    loss: float = math.inf

    def update(self, state: State, loss: float) -> "Best":
        """The better of the two."""
        return Best(state, loss) if loss < self.loss else self


def validation_episodes(key: jax.Array, tasks: TaskSet) -> TaskSet:
    """The tasks' own split or a random halving, drawn once so that scores are comparable."""
    require_task_set(tasks, "validation")
    if tasks.query is not None:
        return tasks
    halves = split_tasks(key, tasks, None)
    context = halves.data
    # Thinned to about `MAX_CONTEXT_ROWS` rows, so that a huge task does not slow every check.
    share = MAX_CONTEXT_ROWS / context.sizes[context.owners]
    thinned = context.keep(np.random.default_rng(0).random(len(share)) < share)
    return TaskSet(thinned, halves.query, tasks.num_classes)


def validation_loss(
    key: jax.Array, learner: MetaLearner, shared: Shared, episodes: TaskSet
) -> float:
    """The mean over tasks of the query rows' negative log-likelihood; infinite if it fails."""
    assert episodes.query is not None
    try:
        prediction = predict_tasks(key, learner, shared, episodes)
    except FloatingPointError:
        return math.inf
    return -log_likelihood(prediction, episodes.query).mean
