"""Training the default, in one call."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.auto import mean
from pacjax.auto.classifier import mixed_classifier, require_classes
from pacjax.auto.forecaster import built_on, mixed_forecaster
from pacjax.auto.frame import Frame, measure_frame
from pacjax.auto.model import mixed_model, with_pooled
from pacjax.auto.pooling import pool
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.data import Scaling, TaskSet
from pacjax.data.checks import require_count, require_positive
from pacjax.data.task_set import Rows, require_task_set
from pacjax.inference.threads import one_blas_thread
from pacjax.training import History, State, fit

MAX_INPUTS = 2_000
ROWS_PER_STEP = 2_048
# Each task costs a classifier several factorisations, however few rows it has.
CLASSIFIED_TASKS_PER_STEP = 128
KINDS = "regression", "classification"

Train = Callable[..., tuple[State, History]]


def fit_auto(
    key: jax.Array,
    tasks: TaskSet,
    *,
    kind: Literal["regression", "classification"] = "regression",
    ordered: bool = False,
    num_steps: int = 200,
    learning_rate: float = 0.05,
    progress: bool | None = None,
) -> tuple[MetaLearner, State]:
    """Fit the default for one target, as `pacjax fit` does. It needs no tuning.

    It is a mixed model with a non-linear mean. The evidence decides how much of each part to keep,
    so no tasks are set aside for validation.

    Args:
        tasks: With rows of up to 2,000 inputs.
        kind: Whether targets are numbers, or labels from 0 up of 2 to 50 classes. It is never
            guessed, since whole numbers can be either.
        ordered: State that each task's rows are in time order, and that later rows will be
            predicted from earlier ones. A third round of training then fits just that forecast.
            A classifier has no such round, and is the same either way.
        num_steps, learning_rate: Adam's, in each round. A classifier has one of twice the length.
        progress: See `fit`.

    Returns:
        The learner and its state, for `adapt`, `evaluate`, `certify` and `save`.
    """
    if kind not in KINDS:
        raise ValueError(f"kind={kind!r}, but it must be {' or '.join(map(repr, KINDS))}.")
    require_count(0, num_steps=num_steps)
    require_positive(learning_rate=learning_rate)
    classifies = kind == "classification"
    rows = _training_rows(tasks, ordered and not classifies)
    max_rows, most_tasks = _row_cap(rows), len(tasks)
    if classifies:
        require_classes(tasks.num_classes)
        num_steps, most_tasks = 2 * num_steps, min(most_tasks, CLASSIFIED_TASKS_PER_STEP)
    train = functools.partial(
        fit,
        tasks=tasks,
        optimizer=_optimizer(num_steps, learning_rate),
        num_steps=num_steps,
        tasks_per_step=min(most_tasks, ROWS_PER_STEP // max_rows),
        max_rows=math.ceil(max_rows / len(tasks.parts)),
        progress=progress,
    )
    keys = jax.random.split(key, 4)
    if classifies:
        return mixed_classifier(), _fit_classifier(keys, train, rows)
    state = _fit_mixed_model(keys, train, rows)
    if not ordered:
        return mixed_model(), state
    learner = mixed_forecaster()
    shared = built_on(state.shared, _start(keys[3], train, learner))
    return learner, train(keys[3], learner, start=shared)[0]


def _fit_mixed_model(keys: jax.Array, train: Train, rows: Rows) -> State:
    learner = mixed_model()
    shared = _start(keys[0], train, learner)
    with one_blas_thread():
        shared = with_pooled(
            shared, frame=_frame(keys[0], shared.frozen["scaling"], rows.x, rows.y)
        )
        # The first round's mean is the pilot of the second.
        shared = pool(train(keys[1], learner, start=shared)[0].shared, rows)
        params = jax.tree.map(lambda a: np.asarray(a)[0], shared.params["mean"])
        shared = with_pooled(shared, pilot=mean.Curve(params, shared.frozen["pooled"].weights))
        state, _ = train(keys[2], learner, start=shared)
        return state._replace(shared=pool(state.shared, rows))


def _fit_classifier(keys: jax.Array, train: Train, rows: Rows) -> State:
    learner = mixed_classifier()
    shared = _start(keys[0], train, learner)
    # Labels have no least-squares line, so the frame gets that of a target of zero.
    scaling = shared.frozen["scaling"]._replace(y_mean=0.0, y_std=1.0)
    with one_blas_thread():
        frame = jax.device_put(_frame(keys[0], scaling, rows.x, np.zeros(len(rows.y))))
        shared = shared._replace(frozen=shared.frozen | {"frame": frame})
        return train(keys[1], learner, start=shared)[0]


def _start(key: jax.Array, train: Train, learner: MetaLearner) -> Shared:
    return train(key, learner, num_steps=0)[0].shared


def _frame(key: jax.Array, scaling: Scaling, x: np.ndarray, y: np.ndarray) -> Frame:
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return measure_frame(generator, jax.device_get(scaling), x, y)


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
