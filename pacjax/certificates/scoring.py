"""From a learner's predictions to checked losses in float64."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.certificates.mean_bounds import require_unit_losses
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.checks import require_finite
from pacjax.evaluation.metrics import per_task
from pacjax.evaluation.predicting import predict_tasks
from pacjax.losses import LossFunction


def row_losses(loss: LossFunction, prediction: Any, y: np.ndarray) -> np.ndarray:
    """The loss of each row, or of each row and output."""
    # A NaN compares as false, which a threshold would score as a perfect prediction.
    require_finite(y, "A target")
    values = require_unit_losses(loss(prediction, y))
    if values.shape not in (y.shape, y.shape[:1]):
        raise ValueError(
            f"The loss returned shape {values.shape} for targets of shape {y.shape}. Return one "
            "value for each row, not their mean."
        )
    return values


def episode_losses(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    episodes: TaskSet,
    loss: LossFunction,
    mesh: Mesh | None,
) -> np.ndarray:
    """Each task's mean loss on its query, after adapting to its data with a key of its own."""
    assert episodes.query is not None
    prediction = predict_tasks(key, learner, shared, episodes, mesh=mesh)
    return per_task(row_losses(loss, prediction, np.asarray(episodes.query.y)), episodes.query)


def fresh_keys(key: jax.Array, count: int) -> jax.Array:
    """Keys unrelated to those that `fit` or `adapt` derive, should they be given the same `key`."""
    return jax.random.split(jax.random.fold_in(key, 0x0CE271F7), count)
