"""Meta-training on a table."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack, cast

import jax
from pandas.api.types import is_list_like

from pacjax.auto.fitting import fit_default, require_family
from pacjax.core.learner import MetaLearner
from pacjax.data import TaskSet
from pacjax.data.checks import require_count, require_positive
from pacjax.data.forks import require_own_jax
from pacjax.storage.model_file import row_layout
from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.columns.schema import Grouped, Schema
from pacjax.tables.columns.suspects import without_totals
from pacjax.tables.columns.target_range import TargetRange
from pacjax.tables.files.dialect import Dialect, Reading
from pacjax.tables.files.keywords import dialect_of
from pacjax.tables.files.reading import Source, file_of, read_table
from pacjax.tables.files.table import suggestion
from pacjax.tables.model import pooled, searching
from pacjax.tables.model.episodes import rows_of
from pacjax.tables.model.methods import KINDS, METHODS
from pacjax.tables.model.seen import Seen
from pacjax.tables.model.table_model import TableModel
from pacjax.tables.model.tuning import fit_method
from pacjax.training import DivergenceError, History, State

log = logging.getLogger(__name__)


class TableDivergenceError(FloatingPointError):
    """Training diverged. `model` holds the last finite state."""

    def __init__(self, step: int, model: TableModel) -> None:
        super().__init__(
            f"Training diverged at step {step}: a value is not finite. Lower `learning_rate`, or "
            "try another `method`."
        )
        self.step, self.model = step, model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.step, self.model)


class Training(NamedTuple):
    """A training table as arrays, and how to fit them.

    Attributes:
        source: What messages call the table.
        settings: Those of the method that the user gave.
    """

    source: str
    schema: Schema
    grouped: Grouped
    method: str
    family: str
    settings: dict[str, Any]

    @property
    def tasks(self) -> TaskSet:
        """The rows as learners take them."""
        return TaskSet(rows_of(self.grouped), None, self.schema.num_classes)

    @property
    def default_settings(self) -> dict[str, Any]:
        """The keywords of `fit_default`."""
        schema = self.schema
        pairs = zip(schema.starts, schema.features, strict=True)
        return self.settings | {
            "kind": schema.kind,
            "ordered": schema.order_by is not None,
            "family": self.family,
            "time": next((i for i, column in pairs if schema.is_time(column)), None),
            "offset": schema.offset,
        }

    def fit_named(self, key: jax.Array, tasks: TaskSet) -> tuple[MetaLearner, State, History]:
        """Train the named method on some of the tasks."""
        kind, ordered = self.schema.kind, self.schema.order_by is not None
        return fit_method(key, tasks, kind, ordered, METHODS[self.method], **self.settings)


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
    goal: str | None = None,
    num_steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    **reading: Unpack[Reading],
) -> TableModel:
    """Learn a prior from a table of tasks, as `pacjax fit` does.

    How each column was read is logged to the logger "pacjax", and shown by `print(model)`.

    Args:
        table: A DataFrame of pandas or Polars, an Arrow table, or the path of a CSV, TSV, Parquet
            or Excel file.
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
        goal: "minimize" or "maximize", if each task is a finished search. The model can then
            `suggest` trials. That part is the same for every `method`, and changes no prediction.
        num_steps, learning_rate: Adam's, in place of the method's own. The method "auto" takes at
            most 40 steps, and has no learning rate.
        seed: Decides every random draw.
        reading: `encoding`, `separator`, `decimal` and `date_format`, where the table leaves them
            open.

    Raises:
        ValueError: Naming the place in the table that is wrong or ambiguous.
        FloatingPointError: If a named method diverges. Its `model` is the last finite one.
    """
    require_count(0, seed=seed)
    roles = task, target, features, exclude, categorical, order_by, kind
    training = read_training(
        table, *roles, method, family, num_steps, learning_rate, dialect_of(fit, reading)
    )
    schema, tasks, key = training.schema, training.tasks, jax.random.key(seed)
    prior = None if goal is None else searching.fit(schema, training.grouped, goal, seed)

    def model(learner: MetaLearner, state: State, history: History | None = None) -> TableModel:
        rows, seen = row_layout(state.summary), Seen.to_keep(training.grouped)
        file = (name := file_of(table)) and os.path.abspath(name)
        weights = pooled.fit(tasks.data.x, tasks.data.y, schema.num_classes)
        fields = learner, state.shared._replace(seen=None), rows, schema, seen, history, file
        return TableModel(*fields, _pooled=weights, _search=prior)

    if method == "auto":
        learner, state, outlook = fit_default(key, tasks, **training.default_settings)
        chosen_range = schema.range and dataclasses.replace(schema.range, family=outlook.family)
        schema = dataclasses.replace(schema, range=chosen_range)
        return dataclasses.replace(model(learner, state), outlook=outlook)
    try:
        return model(*training.fit_named(key, tasks))
    except DivergenceError as error:
        last = model(cast(MetaLearner, error.learner), error.state, error.history)
        raise TableDivergenceError(error.step, last) from None


def read_training(
    table: Source,
    task: str,
    target: str,
    features: Sequence[str] | None,
    exclude: Sequence[str],
    categorical: Sequence[str],
    order_by: str | None,
    kind: str | None,
    method: str,
    family: str,
    num_steps: int | None,
    learning_rate: float | None,
    dialect: Dialect,
) -> Training:
    """Check `fit`'s arguments, and read and encode its table."""
    require_own_jax()
    if method != "auto" and method not in METHODS:
        raise ValueError(f"There is no method {method!r}. {suggestion(method, ['auto', *METHODS])}")
    if kind not in (None, *KINDS):
        raise ValueError(f"kind={kind!r}; choose from {', '.join(KINDS)}.")
    require_count(0, num_steps=num_steps)
    require_positive(**({} if learning_rate is None else {"learning_rate": learning_rate}))
    given = {"num_steps": num_steps, "learning_rate": learning_rate}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if method == "auto" and settings.pop("learning_rate", None):
        log.warning("The default's steps find their own length, so `learning_rate` is not used.")
    features = None if features is None else _names(features)
    cells = without_totals(read_table(table, [task, target, *(features or ())], dialect), task)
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
        schema = dataclasses.replace(schema, range=TargetRange.learn(cells, schema.target, family))
    grouped = schema.group(cells)
    if len(grouped.names) < 2:
        raise ValueError(
            f"Column {schema.task!r} names only one task, and a prior is learned from several. "
            "Check `task`."
        )
    log.info(f"{cells.source}: {len(grouped.y):,} rows in {len(grouped.names):,} tasks.\n{schema}")
    return Training(cells.source, schema, grouped, method, family, settings)


def _names(names: Sequence[str] | None) -> list[str]:
    """Also takes a single name, which in a frame can be a number."""
    return [] if names is None else [*names] if is_list_like(names) else [str(names)]


def _require_suited(method: str, family: str, schema: Schema) -> None:
    require_family(family, schema.kind)
    if family != "auto" and method != "auto":
        raise ValueError(f"`family` is for the default, and not for `{method=}`. Leave one out.")
    if schema.num_classes and method != "auto" and not METHODS[method].classifies:
        able = ", ".join(name for name, other in METHODS.items() if other.classifies)
        raise ValueError(
            f"`{method=}` predicts numbers only, and the target {schema.target.name!r} has "
            f"{schema.num_classes} classes. Choose one that classifies: auto, {able}."
        )
