"""Meta-training on a table."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any, Unpack, cast

import pacjax
from pacjax.auto.problem import require_family
from pacjax.core.learner import MetaLearner
from pacjax.data.checks import require_count, require_positive
from pacjax.data.forks import require_own_jax
from pacjax.data.keys import key_of
from pacjax.storage.model_file import row_layout
from pacjax.tables import model as parts
from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.columns.schema import Schema
from pacjax.tables.columns.sizes import KEYWORDS
from pacjax.tables.columns.suspects import without_totals
from pacjax.tables.files.dialect import Dialect, Reading
from pacjax.tables.files.keywords import dialect_of
from pacjax.tables.files.reading import Source, file_of, read_table
from pacjax.tables.files.table import as_names, suggestion
from pacjax.tables.model.baselines import Baselines
from pacjax.tables.model.methods import KINDS
from pacjax.tables.model.parents import Parents, numbers_of
from pacjax.tables.model.seen import Seen, without_twins
from pacjax.tables.model.table_model import TableModel
from pacjax.tables.model.trainers import Trained, Training, trainers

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


def fit(
    table: Source,
    *,
    task: str,
    target: str,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    order_by: str | None = None,
    season: float | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    within: str | None = None,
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
        season: The period of a cycle, in the time's unit. Dates need none: the default finds
            their cycles of a day, a week and a year.
        exposure: A column to which the count or amount is proportional, such as a population.
        trials: The column of the trials among which the target counts successes.
        weights: A column with the number of observations that each target is the mean of.
        within: The column of each task's parent, such as a patient's hospital. Siblings share a
            level and slopes, and their names need differ only from each other's.
        kind: "regression" or "classification". By default, a target of text, booleans or
            categorical type makes a classifier.
        method: "auto", or a name that `pacjax fit --help` lists.
        family: For the method "auto", what kind of number the target is: "normal", "student",
            "positive", "count", "share", "hurdle" or "ordinal". By default the data decide.
        goal: "minimize" or "maximize", if each task is a finished search. The model can then
            `suggest` trials. That part is the same for every `method`, and changes no prediction.
        num_steps, learning_rate: In place of the method's own. The method "auto" has no rate.
        seed: Decides every random draw.
        reading: `encoding`, `separator`, `decimal` and `date_format`, where the table leaves them
            open.

    Raises:
        ValueError: Naming the place in the table that is wrong or ambiguous.
        FloatingPointError: If a named method diverges. Its `model` is the last finite one.
    """
    require_count(0, seed=seed)
    roles = task, target, features, exclude, categorical, order_by, kind
    given = {"season": season, "exposure": exposure, "trials": trials, "weights": weights}
    options = given | {"within": within, "num_steps": num_steps, "learning_rate": learning_rate}
    training = read_training(table, *roles, method, family, options, dialect_of(fit, reading), goal)
    schema, tasks, key = training.schema, training.tasks, key_of(seed)
    prior = None if goal is None else parts.searching.fit(schema, training.grouped, goal, seed)

    def model(trained: Trained) -> TableModel:
        learner, shared, summary, history, outlook = trained
        rows, seen = row_layout(summary), Seen.to_keep(training.grouped)
        file = (name := file_of(table)) and os.path.abspath(name)
        simple = Baselines.fit(tasks.data, schema)
        known = Parents.of(shared, tasks.data, training.grouped.names) if schema.within else None
        chosen = schema.with_family(outlook.family) if outlook else schema
        fields = learner, shared._replace(seen=None), rows, chosen, seen, history, file
        return TableModel(
            *fields, outlook=outlook, _baselines=simple, _search=prior, _parents=known
        )

    try:
        return model(training.trainer.fit(key, training))
    except pacjax.DivergenceError as error:
        last = model(Trained.of(cast(MetaLearner, error.learner), error.state, error.history))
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
    options: dict[str, Any],
    dialect: Dialect,
    goal: str | None = None,
) -> Training:
    """Check `fit`'s arguments, and read and encode its table. Only some methods take `options`."""
    require_own_jax()
    if (trainer := trainers().get(method)) is None:
        raise ValueError(f"There is no method {method!r}. {suggestion(method, [*trainers()])}")
    if kind not in (None, *KINDS):
        raise ValueError(f"kind={kind!r}; choose from {', '.join(KINDS)}.")
    given = options | ({} if family == "auto" else {"family": family})
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    require_count(0, num_steps=options.get("num_steps"))
    require_positive(**{k: v for k, v in settings.items() if k in ("learning_rate", "season")})
    if unused := [name for name in settings if name not in trainer.keywords]:
        raise ValueError(
            f"`{unused[0]}` is not for `{method=}`, which has no use for it. Leave one out."
        )
    season, within = settings.pop("season", None), settings.pop("within", None)
    sizes = [(name, str(settings.pop(name))) for name in KEYWORDS if name in settings]
    further = [name for name, _ in sizes] + ["within"] * (within is not None)
    if sizes[1:] or (further and goal):
        first, second, *_ = further if sizes[1:] else [further[0], "goal"]
        raise ValueError(f"`{first}` and `{second}` do not go together. Leave one out.")
    features = None if features is None else as_names(features)
    expected = [task, target, *(features or ()), *(name for _, name in sizes), *as_names(within)]
    cells = without_totals(read_table(table, expected, dialect), task)
    cells = dataclasses.replace(cells, within=None if within is None else str(within))
    schema = infer_schema(
        cells,
        task,
        target,
        features,
        exclude=as_names(exclude),
        categorical=as_names(categorical),
        order_by=order_by,
        kind=kind,
        # A search must tell all settings apart.
        keep_rare=goal is not None,
        size=sizes[0] if sizes else None,
        family=family,
    )
    require_family(family, schema.kind)
    _require_classifier(method, schema)
    schema = trainer.completed(schema.with_calendar(cells, season), cells, family, goal)
    grouped = without_twins(schema.group(cells), cells.source)
    if len(grouped.names) < 2:
        raise ValueError(
            f"Column {schema.task!r} names only one task, and a prior is learned from several. "
            "Check `task`."
        )
    if schema.within and numbers_of(grouped.names).max() < 2:
        raise ValueError(
            f"Column {schema.within!r} names fewer than three parents, too few to learn how they "
            "differ. Leave `within` out, which makes it a feature."
        )
    log.info(f"{cells.source}: {len(grouped.y):,} rows in {len(grouped.names):,} tasks.\n{schema}")
    return Training(cells.source, schema, grouped, trainer, settings)


def _require_classifier(method: str, schema: Schema) -> None:
    if schema.num_classes and not trainers()[method].classifies:
        able = ", ".join(name for name, other in trainers().items() if other.classifies)
        raise ValueError(
            f"`{method=}` predicts numbers only, and the target {schema.target.name!r} has "
            f"{schema.num_classes} classes. Choose one that classifies: {able}."
        )
