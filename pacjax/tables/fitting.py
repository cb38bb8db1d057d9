"""Meta-training on a table."""

import logging
import math
from typing import Any, cast

import jax
import numpy as np
import optax

from pacjax.auto import fit_auto
from pacjax.core.learner import MetaLearner
from pacjax.data import TaskSet, split_tasks
from pacjax.storage.model_file import row_format
from pacjax.tables.methods import METHODS, Method
from pacjax.tables.model import TableModel
from pacjax.tables.reading import Table
from pacjax.tables.schema import Schema
from pacjax.tables.seen import Seen
from pacjax.training import DivergenceError, State, fit

MIN_TASKS_TO_VALIDATE = 8
MAX_VALIDATION_TASKS = 200

log = logging.getLogger(__name__)


class TableDivergenceError(FloatingPointError):
    """Training diverged. `model` holds the last finite state."""

    def __init__(self, step: int, model: TableModel) -> None:
        super().__init__(
            f"Training diverged at step {step}: a value is not finite. Lower --learning-rate, or "
            "try another --method."
        )
        self.model = model


def fit_table(
    key: jax.Array, table: Table, schema: Schema, method: str = "auto", **settings: Any
) -> TableModel:
    """Train a named method on a table's tasks. `settings` are `num_steps` and `learning_rate`."""
    grouped = schema.group(table)
    tasks, ordered = TaskSet(grouped.rows), schema.order_by is not None
    if len(tasks) < 2:
        raise ValueError(
            f"Column {schema.task!r} names only one task, and a prior is learned from several. "
            "Check --task."
        )
    log.info(f"{table.source}: {len(table.cells):,} rows in {len(tasks):,} tasks.")
    for column in schema.features:
        log.info(f"  {column}")

    def model(learner: MetaLearner, state: State) -> TableModel:
        rows = row_format(state.summary)
        return TableModel(learner, state.shared, rows, schema, Seen.of(grouped))

    try:
        if method == "auto":
            return model(*fit_auto(key, tasks, ordered=ordered, **settings))
        return model(*_fit_method(key, tasks, ordered, METHODS[method]._replace(**settings)))
    except DivergenceError as error:
        last = model(cast(MetaLearner, error.learner), error.state)
        raise TableDivergenceError(error.step, last) from None


def _fit_method(
    key: jax.Array, tasks: TaskSet, ordered: bool, method: Method
) -> tuple[MetaLearner, State]:
    """Train on most of the tasks, and stop early on the others."""
    choice_key, split_key, fit_key = jax.random.split(key, 3)
    if ordered:
        tasks = split_tasks(split_key, tasks, None, ordered=True)
    training, validation = _hold_out(choice_key, tasks)
    learner = method.learner()
    state, _ = fit(
        fit_key,
        learner,
        training,
        optax.adam(method.learning_rate),
        method.num_steps,
        tasks_per_step=min(method.tasks_per_step, len(training)),
        max_rows=math.ceil(method.max_rows / len(tasks.parts)),
        validation=validation,
    )
    chosen = f", the best on {len(validation)} validation tasks" if validation else ""
    log.info(f"Trained on {len(training):,} tasks. Kept step {int(state.step):,}{chosen}.")
    return learner, state


def _hold_out(key: jax.Array, tasks: TaskSet) -> tuple[TaskSet, TaskSet | None]:
    """A fifth of the tasks that can be split become validation tasks."""
    candidates = np.flatnonzero(tasks.sizes > 1)
    if len(candidates) < MIN_TASKS_TO_VALIDATE:
        log.warning(
            f"Under {MIN_TASKS_TO_VALIDATE} tasks have two rows or more, so none is held out to "
            "stop training early. Intervals may be too narrow: check them with `pacjax evaluate`."
        )
        return tasks, None
    count = min(round(len(candidates) / 5), MAX_VALIDATION_TASKS)
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    held = np.isin(np.arange(len(tasks)), generator.choice(candidates, count, replace=False))
    return tasks[~held], tasks[held]
