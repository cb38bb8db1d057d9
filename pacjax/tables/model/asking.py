"""A query and its context, read as the tasks to predict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pacjax.auto import siblings
from pacjax.auto.explaining import noting_outliers
from pacjax.core.learner import Shared
from pacjax.data import TaskSet
from pacjax.data.keys import key_of
from pacjax.evaluation import predict_tasks
from pacjax.tables import model as parts
from pacjax.tables.columns.schema import Grouped
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import Source, is_stream
from pacjax.tables.files.table import Table
from pacjax.tables.model import episodes, parents

if TYPE_CHECKING:
    from pacjax.tables.model.table_model import TableModel


class Asked(NamedTuple):
    """The query in three forms, the model as it goes with those tasks, and its prediction."""

    source: Source
    table: Table
    grouped: Grouped
    tasks: TaskSet
    shared: Shared
    prediction: Any
    sibling_correlation: float

    @classmethod
    def of(
        cls,
        model: TableModel,
        query: Source | None,
        context: Source | None,
        horizon: int | None,
        names_coincide: bool,
        seed: int,
        dialect: Dialect,
    ) -> Asked:
        """See `TableModel.predict`."""
        if is_stream(query) and is_stream(context):
            raise ValueError(
                "Standard input holds one table. Name a file for `query` or `context`."
            )
        if (query is None) == (horizon is None):
            raise ValueError(
                "Pass either `query`, the rows to predict, or `horizon`, a number of next steps."
            )
        schema, shared, key = model._schema, model._ready, key_of(seed)
        known = None if context is None else schema.read(context, dialect, "context")
        if query is None:
            query = parts.forecasting.next_rows(schema, known, horizon or 0)
        table = schema.read(query, dialect, "query")
        grouped = (schema if known is None else schema.beside(known)).group_query(table)
        names, trained = grouped.names, None if names_coincide else model._seen
        if schema.within and known is not None:
            others = np.array(known.levels(schema.task).texts, object)
            others = others[np.isin(parents.names_of(others), parents.names_of(names))]
            names = np.union1d(names, others)
        shots = model.calibration.shots if model.calibration else None
        rows, ids = episodes.contexts(seed, schema, grouped, names, known, shots, trained)
        if model._parents:
            shared = siblings.of_tasks(model._parents.told(shared, rows, names, trained), ids)
            rows = rows.take(ids)
        tasks = TaskSet(rows, episodes.rows_of(grouped), schema.num_classes)
        learner = noting_outliers(model._learner, outliers := list[Any]())
        task_ids = None if model._parents else episodes.task_ids(grouped.names)
        prediction = predict_tasks(key, learner, shared, tasks, task_ids=task_ids)
        episodes.name_outliers(schema, grouped.names, rows, outliers)
        correlation = model.outlook.sibling_correlation if model.outlook else 0.0
        return cls(query, table, grouped, tasks, shared, prediction, correlation)
