"""Meta-training on a table."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from pandas.api.types import is_list_like

from pacjax.auto.fitting import Fitted, fit_default, require_family
from pacjax.core.learner import MetaLearner
from pacjax.data import TaskSet
from pacjax.data.checks import require_count, require_positive
from pacjax.storage.model_file import row_layout
from pacjax.tables.episodes import rows_of
from pacjax.tables.inferring import infer_schema
from pacjax.tables.methods import METHODS
from pacjax.tables.model import TableModel
from pacjax.tables.reading import Source, file_of, read_table
from pacjax.tables.schema import Schema, locating
from pacjax.tables.seen import Seen
from pacjax.tables.suspects import without_totals
from pacjax.tables.table import suggestion
from pacjax.tables.target_range import TargetRange
from pacjax.tables.tuning import fit_method
from pacjax.training import DivergenceError, History, State

log = logging.getLogger(__name__)


class TableDivergenceError(FloatingPointError):
    """Training diverged. `model` holds the last finite state."""

    def __init__(self, step: int, model: TableModel) -> None:
        super().__init__(
            f"Training diverged at step {step}: a value is not finite. Lower --learning-rate, or "
            "try another --method."
        )
        self.model = model


def fit(
    table: Source,
    *,
    task: str,
    target: str,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    order_by: str | None = None,
    kind: str | None = None,
    method: str = "auto",
    family: str = "auto",
    num_steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
) -> TableModel:
    """Learn a prior from a table of tasks, as `pacjax fit` does.

    How each column was read is logged to the logger "pacjax", and shown by `print(model)`.

    Args:
        table: A DataFrame, or the path of a CSV, TSV, Parquet or Excel file.
        task: The column that names each row's task.
        target: The column to predict.
        features: The columns to predict it from; by default all others.
        exclude: Columns that are no features, such as row ids.
        categorical: Columns to read as categories, although they hold numbers or dates.
        order_by: The time column, if later rows of a task will be predicted from earlier ones.
        kind: "regression" or "classification". By default, a target of text, booleans or
            categorical type makes a classifier.
        method: "auto", or a name that `pacjax fit --help` lists.
        family: For the method "auto", what kind of number the target is: "normal", "student",
            "positive", "count" or "share". By default the data decide.
        num_steps, learning_rate: Adam's, in place of the method's own. The method "auto" takes at
            most 40 steps, and has no learning rate.
        seed: Decides every random draw.

    Raises:
        ValueError: Naming the place in the table that is wrong or ambiguous.
        FloatingPointError: If a named method diverges. Its `model` is the last finite one.
    """
    if method != "auto" and method not in METHODS:
        raise ValueError(f"There is no method {method!r}. {suggestion(method, ['auto', *METHODS])}")
    require_count(0, num_steps=num_steps, seed=seed)
    require_positive(**({} if learning_rate is None else {"learning_rate": learning_rate}))
    given = {"num_steps": num_steps, "learning_rate": learning_rate}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    features = None if features is None else _names(features)
    cells = without_totals(read_table(table, [task, target, *(features or ())]), task)
    schema = infer_schema(
        cells,
        task,
        target,
        features,
        exclude=_names(exclude),
        categorical=_names(categorical),
        order_by=order_by,
        kind=kind,
    )
    _require_suited(method, family, schema)
    if method == "auto" and not schema.num_classes:
        with locating(cells, schema.task):
            known = TargetRange.learn(cells, schema.target, family)
        schema = dataclasses.replace(schema, range=known)
    grouped = schema.group(cells)
    if len(grouped.names) < 2:
        raise ValueError(
            f"Column {schema.task!r} names only one task, and a prior is learned from several. "
            "Check --task."
        )
    log.info(f"{cells.source}: {len(grouped.y):,} rows in {len(grouped.names):,} tasks.\n{schema}")
    # The text can take more memory than all of training.
    del cells
    tasks, seen = TaskSet(rows_of(grouped), None, schema.num_classes), Seen.of(grouped)
    file = (name := file_of(table)) and os.path.abspath(name)

    def model(learner: MetaLearner, state: State, history: History | None = None) -> TableModel:
        rows = row_layout(state.summary)
        return TableModel(learner, state.shared, rows, schema, seen, history, file)

    key, ordered = jax.random.key(seed), schema.order_by is not None
    if method == "auto":
        if settings.pop("learning_rate", None):
            log.warning(
                "The default's steps find their own length, so --learning-rate is not used."
            )
        learner, state, outlook = _fit_default(key, tasks, schema, family, **settings)
        chosen_range = schema.range and dataclasses.replace(schema.range, family=outlook.family)
        schema = dataclasses.replace(schema, range=chosen_range)
        return dataclasses.replace(model(learner, state), outlook=outlook)
    try:
        return model(*fit_method(key, tasks, schema.kind, ordered, METHODS[method], **settings))
    except DivergenceError as error:
        last = model(cast(MetaLearner, error.learner), error.state, error.history)
        raise TableDivergenceError(error.step, last) from None


def _names(names: Sequence[str] | None) -> list[str]:
    """Also takes a single name, which in a frame can be a number."""
    return [] if names is None else [*names] if is_list_like(names) else [str(names)]


def _require_suited(method: str, family: str, schema: Schema) -> None:
    require_family(family, schema.kind)
    if family != "auto" and method != "auto":
        raise ValueError(
            f"--family is for the default, and not for --method {method}. Leave one out."
        )
    if schema.num_classes and method != "auto" and not METHODS[method].classifies:
        able = ", ".join(name for name, other in METHODS.items() if other.classifies)
        raise ValueError(
            f"--method {method} predicts numbers only, and the target {schema.target.name!r} has "
            f"{schema.num_classes} classes. Choose one that classifies: auto, {able}."
        )


def _fit_default(
    key: jax.Array, tasks: TaskSet, schema: Schema, family: str, **settings: Any
) -> Fitted:
    offset = np.zeros(tasks.data.x.shape[1])
    offset[schema.starts] = [column.centre for column in schema.features]
    times = (i for i, c in zip(schema.starts, schema.features, strict=True) if schema.is_time(c))
    settings |= {"kind": schema.kind, "ordered": schema.order_by is not None, "family": family}
    return fit_default(key, tasks, time=next(times, None), offset=offset, **settings)
