"""Training the default, in one call."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.auto import mean
from pacjax.auto.forecaster import built_on, mixed_forecaster
from pacjax.auto.frame import measure_frame
from pacjax.auto.model import mixed_model, with_pooled
from pacjax.auto.pooling import pool
from pacjax.core.learner import MetaLearner, PyTree
from pacjax.data import TaskSet
from pacjax.data.checks import require_count, require_positive
from pacjax.data.task_set import Rows, require_task_set
from pacjax.inference.threads import one_blas_thread
from pacjax.training import State, fit

MAX_INPUTS = 2_000
ROWS_PER_STEP = 2_048


def fit_auto(
    key: jax.Array,
    tasks: TaskSet,
    *,
    ordered: bool = False,
    num_steps: int = 200,
    learning_rate: float = 0.05,
    progress: bool | None = None,
) -> tuple[MetaLearner, State]:
    """Fit the default for one numeric target, as `pacjax fit` does. It needs no tuning.

    It is a mixed model with a non-linear mean. The evidence decides how much of each part to keep,
    so no tasks are set aside for validation.

    Args:
        tasks: With rows of up to 2,000 inputs.
        ordered: State that each task's rows are in time order, and that later rows will be
            predicted from earlier ones. A third round of training then fits just that forecast.
        num_steps, learning_rate: Adam's, in each round.
        progress: See `fit`.

    Returns:
        The learner and its state, for `adapt`, `evaluate`, `certify` and `save`.
    """
    require_count(0, num_steps=num_steps)
    require_positive(learning_rate=learning_rate)
    rows = _training_rows(tasks, ordered)
    max_rows = _row_cap(rows)
    train = functools.partial(
        fit,
        tasks=tasks,
        optimizer=_optimizer(num_steps, learning_rate),
        tasks_per_step=min(len(tasks), ROWS_PER_STEP // max_rows),
        max_rows=math.ceil(max_rows / len(tasks.parts)),
        progress=progress,
    )
    keys, learner = jax.random.split(key, 4), mixed_model()
    shared = train(keys[0], learner, num_steps=0)[0].shared
    generator = np.random.default_rng(np.asarray(jax.random.key_data(keys[0])))
    with one_blas_thread():
        frame = measure_frame(generator, jax.device_get(shared.frozen["scaling"]), rows.x, rows.y)
        shared = with_pooled(shared, frame=frame)
        # The first round's mean is the pilot of the second.
        shared = pool(train(keys[1], learner, num_steps=num_steps, start=shared)[0].shared, rows)
        params = jax.tree.map(lambda a: np.asarray(a)[0], shared.params["mean"])
        shared = with_pooled(shared, pilot=mean.Curve(params, shared.frozen["pooled"].weights))
        state, _ = train(keys[2], learner, num_steps=num_steps, start=shared)
        state = state._replace(shared=pool(state.shared, rows))
    if not ordered:
        return learner, state
    learner = mixed_forecaster()
    shared = built_on(state.shared, train(keys[3], learner, num_steps=0)[0].shared)
    return learner, train(keys[3], learner, num_steps=num_steps, start=shared)[0]


def _training_rows(tasks: TaskSet, ordered: bool) -> Rows:
    """Each task's rows, query included, on the host."""
    require_task_set(tasks)
    rows = tasks.all_rows()
    x, y = rows.x, rows.y
    if x.ndim != 2 or not 0 < x.shape[1] <= MAX_INPUTS or y.size != len(y):
        raise ValueError(
            f"A row has inputs of shape {x.shape[1:]} and a target of shape {y.shape[1:]}, but "
            f"fit_auto takes 1 to {MAX_INPUTS:,} columns and one target. Call it once for each "
            "target, or use pacjax.fit with a learner such as pacjax.pacoh(pacjax.base.gp())."
        )
    if ordered and rows.largest < 2:
        raise ValueError("Forecasting is learned from tasks with two rows or more, and none has.")
    return rows


def _row_cap(rows: Rows) -> int:
    """Small enough that little of a batch is padding, unless the tasks are too few to fill one."""
    num_tasks = len(rows.sizes)
    typical = min(max(2 * len(rows.y) // num_tasks, 16), 48)
    return min(rows.largest, max(typical, min(ROWS_PER_STEP // num_tasks, 128)))


@functools.lru_cache(maxsize=8)
def _optimizer(num_steps: int, learning_rate: float) -> optax.GradientTransformation:
    # Cached, because `fit` compiles again for a new optimiser.
    def rate(step: PyTree) -> jax.Array:
        return learning_rate * jnp.minimum(1, 2.5 * (1 - step / max(num_steps, 1)))

    return optax.adam(rate, b1=0.85, b2=0.95)
