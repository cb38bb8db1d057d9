"""How each method is trained on a table: the default, and the named ones, behind one interface."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pacjax.auto import episodes, fitting, settings
from pacjax.auto.outlook import Outlook
from pacjax.auto.problem import Problem
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import Summary, TaskSet
from pacjax.deferred import jax
from pacjax.evaluation import predict_tasks
from pacjax.tables import model as parts
from pacjax.tables.columns.schema import Grouped, Schema
from pacjax.tables.columns.sizes import KEYWORDS
from pacjax.tables.files.table import Table
from pacjax.tables.model.episodes import rows_of
from pacjax.tables.model.methods import METHODS, Method
from pacjax.tables.model.parents import numbers_of

if TYPE_CHECKING:
    from pacjax.training import History, State


class Training(NamedTuple):
    """A training table as arrays.

    Attributes:
        source: What messages call the table.
        settings: Those of the method that the user gave.
    """

    source: str
    schema: Schema
    grouped: Grouped
    trainer: Trainer
    settings: dict[str, Any]

    @property
    def tasks(self) -> TaskSet:
        """The rows as learners take them."""
        return TaskSet(rows_of(self.grouped), None, self.schema.num_classes)

    @property
    def parents(self) -> np.ndarray | None:
        """If tasks have any, a number for each task's."""
        return numbers_of(self.grouped.names) if self.schema.within else None


class Trained(NamedTuple):
    """A learner, what it learned, and whichever account of itself the method gives."""

    learner: MetaLearner
    shared: Shared
    summary: Summary
    history: History | None = None
    outlook: Outlook | None = None

    @classmethod
    def of(cls, learner: MetaLearner, state: State, history: History | None) -> Trained:
        """From a run of `pacjax.fit`."""
        return cls(learner, state.shared, state.summary, history)


class Trainer(NamedTuple):
    """A method.

    Attributes:
        keywords: Those of `fit` that only some methods take, and this one does.
        completed: `(schema, table, family, goal) ->` the schema, with what else it needs.
        fit: `(key, training) -> trained`.
        cross_predict: `(key, training, each task's fold, batches) ->` for each fold, the prediction
            of its episodes by a model of the other folds.
    """

    keywords: tuple[str, ...]
    classifies: bool
    completed: Callable[[Schema, Table, str, str | None], Schema]
    fit: Callable[[jax.Array, Training], Trained]
    cross_predict: Callable[[jax.Array, Training, np.ndarray, list[episodes.Batch]], Iterator[Any]]


def _problem(training: Training, num_steps: int | None = None) -> Problem:
    given: dict[str, Any] = {
        "num_steps": num_steps,
        "parents": training.parents,
    } | training.settings
    schema, ordered = training.schema, training.schema.order_by is not None
    return Problem.of(training.tasks, schema.roles, kind=schema.kind, ordered=ordered, **given)


def _fit_default(key: jax.Array, training: Training) -> Trained:
    learner, shared, summary, outlook = fitting.fit(key, _problem(training), training.tasks)
    return Trained(learner, shared, summary, outlook=outlook)


def _cross_predict_default(key: jax.Array, training: Training, *folds: Any) -> Iterator[Any]:
    return fitting.cross_predict(key, _problem(training, settings.FOLD_NUM_STEPS), *folds)


def _fit_named(method: Method, key: jax.Array, training: Training, among: Any = ...) -> Trained:
    tasks = training.tasks if among is ... else training.tasks[among]
    kind, ordered = training.schema.kind, training.schema.order_by is not None
    key = jax.random.wrap_key_data(key, impl="threefry2x32")
    return Trained.of(
        *parts.tuning.fit_method(key, tasks, kind, ordered, method, **training.settings)
    )


def _cross_predict_named(
    method: Method,
    key: jax.Array,
    training: Training,
    fold_of: np.ndarray,
    batches: list[episodes.Batch],
) -> Iterator[Any]:
    for fold in sorted({batch.fold for batch in batches}):
        learner, shared, *_ = _fit_named(method, key, training, fold_of != fold)
        own = episodes.as_rows(training.tasks.data, [b for b in batches if b.fold == fold])
        yield predict_tasks(key, learner, shared, TaskSet(*own, training.schema.num_classes))


def _named(method: Method) -> Trainer:
    return Trainer(
        ("num_steps", "learning_rate"),
        method.classifies,
        lambda schema, *_: schema,
        functools.partial(_fit_named, method),
        functools.partial(_cross_predict_named, method),
    )


_DEFAULT = Trainer(
    ("num_steps", "family", "season", "within", *KEYWORDS),
    True,
    lambda schema, table, family, goal: schema.for_default(table, family, may_code=goal is None),
    _fit_default,
    _cross_predict_default,
)


def trainers() -> dict[str, Trainer]:
    """By the names that `method` takes."""
    return {"auto": _DEFAULT} | {name: _named(method) for name, method in METHODS.items()}
