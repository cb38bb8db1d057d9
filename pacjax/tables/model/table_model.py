"""A trained learner together with the reading of its table.

What `predict` does not need is imported on first use, so that the command starts fast.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from pacjax.auto.explaining import noting_outliers
from pacjax.auto.outlook import Outlook
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.checks import require_probability
from pacjax.data.forks import require_own_jax
from pacjax.data.keys import fold_in, key_of
from pacjax.data.naming import map_named, named_leaves
from pacjax.data.wording import counted
from pacjax.evaluation import Metrics, evaluate, predict_tasks
from pacjax.storage import model_file
from pacjax.storage.atomic import Path
from pacjax.tables import model as parts
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files import writing
from pacjax.tables.files.dialect import Reading
from pacjax.tables.files.keywords import dialect_of
from pacjax.tables.files.reading import Source, file_of, is_stream, read_table
from pacjax.tables.model import episodes, predictions
from pacjax.tables.model.baselines import Baselines
from pacjax.tables.model.seen import Seen, hash_names, require_fresh, require_new_groups

if TYPE_CHECKING:
    from pacjax.certificates import Calibration, Certificate
    from pacjax.search.prior import Prior
    from pacjax.tables.model.explanation import Explanation
    from pacjax.training import History

_FITTED = "trained or validated"
_GROUPS = "calibration/groups"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """A model of a table, from `pacjax.tables.fit` or `pacjax.tables.load`.

    Wherever a method takes a table, it takes what `fit` does, and the keywords `encoding`,
    `separator`, `decimal` and `date_format`. `print(model)` shows how the model reads each column,
    what the default chose, and a calibrated model's guarantee. A model never changes, so threads
    can share one.

    Attributes:
        history: Of the training run, for `pacjax.plots.plot_history`. It is None for the method
            "auto", which fits several members, and for a loaded model.
        outlook: What to expect on new tasks, for `print` and `pacjax.plots.plot_outlook`. Only the
            method "auto" has one.
        calibration: The guarantee on the intervals or label sets, after `calibrate`.
    """

    _learner: MetaLearner
    _shared: Shared
    _row_layout: dict[str, Any]
    _schema: Schema
    _seen: Seen
    history: History | None = None
    _training_file: str | None = None
    _model_file: str | None = None
    outlook: Outlook | None = None
    calibration: Calibration | None = None
    _calibrated_on: Seen | None = None
    _baselines: Baselines = dataclasses.field(default_factory=Baselines)
    _calibrated_groups: np.ndarray | None = None
    _search: Prior | None = None

    def predict(
        self,
        query: Source | None = None,
        context: Source | None = None,
        *,
        horizon: int | None = None,
        level: float | None = None,
        quantiles: Sequence[float] = (),
        above: float | None = None,
        out: Path | None = None,
        plot: Path | None = None,
        names_coincide: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """Adapt to each task's rows in the context, and predict its rows in the query.

        Args:
            context: Rows with targets. A new task that has none gets the prior's prediction. One
                that `fit` saw is refused without them, since the model keeps no task's rows.
            horizon: In place of a query, this many next steps of each task in the context, up to
                1,000. It is for a model whose only feature is its `order_by`.
            level: The probability of the interval: by default 0.95, or the calibrated one.
            quantiles: Adds a column for each, such as `q_0.1`. Calibration leaves them as they are.
            above: Adds `prob_above`, the probability of a target above this value.
            out: A CSV, TSV, Parquet or Excel file to write the result to, or "-" for stdout.
            plot: A picture to draw the first tasks' predictions in.
            names_coincide: State that tasks with the names of training tasks are new ones.

        Returns:
            The query's rows in their order, with `mean`, `std`, and `lower` and `upper` of the
            interval. A classifier adds `label`, and `prob_<class>` for each class. After
            `calibrate`, the interval is the calibrated one, and a classifier adds `label_set`: its
            classes as text, such as "low|mid".
        """
        schema, key, dialect = self._schema, key_of(seed), dialect_of(self.predict, reading)
        request = predictions.Request.of(schema, self.calibration, level, quantiles, above)
        inputs = file_of(query), file_of(context), self._training_file, self._model_file
        if out is not None:
            writing.require_table_output(out, *inputs)
        if plot is not None:
            parts.pictures.require_plot(plot, out, *inputs)
        if is_stream(query) and is_stream(context):
            raise ValueError(
                "Standard input holds one table. Name a file for `query` or `context`."
            )
        if (query is None) == (horizon is None):
            raise ValueError(
                "Pass either `query`, the rows to predict, or `horizon`, a number of next steps."
            )
        known = None
        if context is not None:
            known = read_table(context, schema.names, dialect, role="context")
        if query is None:
            query = parts.forecasting.next_rows(schema, known, horizon or 0)
        table = read_table(query, schema.names, dialect, role="query")
        grouped = (schema if known is None else schema.beside(known)).group_query(table)
        shots = self.calibration.shots if self.calibration else None
        trained = None if names_coincide else self._seen
        tasks = episodes.with_context(seed, schema, grouped, known, shots, trained)
        ids = episodes.task_ids(grouped.names)
        learner = noting_outliers(self._learner, outliers := list[Any]())
        prediction = predict_tasks(key, learner, self._shared, tasks, task_ids=ids)
        episodes.name_outliers(schema, grouped.names, tasks.data, outliers)
        added = predictions.as_columns(schema, prediction, np.argsort(grouped.places), request)
        episodes.exact_ends(added, schema, tasks, grouped.places)
        if plot is not None:
            own = {name: values[grouped.places] for name, values in added.items()}
            parts.pictures.plot_tasks(plot, schema, grouped.names, tasks, own, request.level)
        if out is not None:
            cells = predictions.written_cells(schema, table, out)
            writing.write_table(out, predictions.joined(cells, added))
        return predictions.joined(predictions.returned_cells(schema, table, query), added)

    def suggest(
        self,
        candidates: Source,
        context: Source | None = None,
        *,
        count: int = 1,
        out: Path | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """The settings to try next on a new task. The model must have been fitted with a `goal`.

        Args:
            candidates: The settings that could be tried. One task needs no column for its name.
            context: The trials so far. One without a result counts as still running.
            out: See `predict`.

        Returns:
            For each task, `count` untried rows of `candidates` with their index, the best first.
        """
        inputs = file_of(candidates), file_of(context), self._training_file, self._model_file
        if out is not None:
            writing.require_table_output(out, *inputs)
        request = candidates, context, count, out, seed, dialect_of(self.suggest, reading)
        return parts.searching.suggest(self._search, self._schema, *request)

    def evaluate(
        self,
        table: Source,
        shots: int,
        *,
        order_by: str | None = None,
        names_coincide: bool = False,
        rows_coincide: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Metrics:
        """Adapt to `shots` rows of each task, and score the rest, beside simple baselines.

        Args:
            order_by: Adapt to the first rows by this column, not to rows drawn from `seed`. The
                default is the one given to `fit`. Without one, a table that has a time column is
                scored in both ways, and the result's `forecast` has the second.
            names_coincide, rows_coincide: See `certify`. Tasks that `fit` saw are refused.
        """
        key = key_of(seed)
        held = parts.held_out.HeldOut.read(
            key, self._schema, table, shots, order_by, dialect_of(self.evaluate, reading)
        )
        waivers = {"names_coincide": names_coincide, "rows_coincide": rows_coincide}
        require_fresh(held.grouped, file_of(table) or "the table", {_FITTED: self._seen}, **waivers)

        def scored(tasks: TaskSet, ordered: bool) -> Metrics:
            origin = held.schema.origin
            found = evaluate(
                key, self._learner, self._shared, tasks, ordered=ordered, origin=origin
            )
            baselines = found.baselines | self._baselines.scores(tasks, origin)
            return dataclasses.replace(found, num_left_out=held.num_left_out, baselines=baselines)

        metrics, forecasts = (
            scored(held.split, held.schema.order_by is not None),
            held.forecasts(key),
        )
        return dataclasses.replace(metrics, forecast=scored(forecasts, True) if forecasts else None)

    def explain(
        self,
        table: Source,
        shots: int,
        *,
        plot: Path | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Explanation:
        """What the model has found: which columns matter and how, and how the tasks differ.

        Args:
            table: Rows with targets, of training tasks or of new ones.
            shots: The size of context at which a column's importance is measured.
            plot: A picture to draw the importances and the largest effects in.
        """
        if plot is not None:
            parts.pictures.require_plot(plot, file_of(table), self._training_file, self._model_file)
        key = key_of(seed)
        held = parts.held_out.HeldOut.read(
            key, self._schema, table, shots, None, dialect_of(self.explain, reading)
        )
        found = parts.explaining.explain(key, self._learner, self._shared, held)
        if plot is not None:
            parts.pictures.plot_explanation(plot, found)
        return found

    def calibrate(
        self,
        table: Source,
        shots: int,
        *,
        level: float = 0.95,
        delta: float | None = None,
        order_by: str | None = None,
        group: str | None = None,
        names_coincide: bool = False,
        rows_coincide: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> TableModel:
        """A new model whose intervals, or label sets, cover with a guarantee, which it prints.

        The tasks must be new to `fit`. An earlier calibration is replaced. The other arguments are
        those of `certify`.

        Args:
            level: The chance that a row of a new task is covered, with tasks weighing equally.
            delta: If given, that holds with probability 1 - delta over these tasks. Otherwise it
                holds on average over them. At 95% it takes 19 tasks, or 59 with delta 0.05.
        """
        from pacjax.certificates.calibration import calibration_of, require_enough

        key = key_of(seed)
        held = parts.held_out.HeldOut.read(
            key, self._schema, table, shots, order_by, dialect_of(self.calibrate, reading)
        )
        waivers = {"names_coincide": names_coincide, "rows_coincide": rows_coincide}
        require_fresh(held.grouped, file_of(table) or "the table", {_FITTED: self._seen}, **waivers)
        trial = held.trial(group).stating(scope=(f"the target is {self._schema.target.name!r}",))
        require_enough(trial, level, delta)
        key = fold_in(key, 1)
        prediction = predict_tasks(key, self._learner, self._shared, held.split)
        miss = functools.partial(parts.scoring.miss, self._schema)
        found = calibration_of(trial, prediction, level, delta, miss)
        groups = None if group is None else np.unique(hash_names(held.groups(group)))
        return dataclasses.replace(
            self,
            calibration=found,
            _calibrated_on=Seen.to_keep(held.grouped),
            _calibrated_groups=groups,
        )

    def certify(
        self,
        table: Source,
        shots: int,
        *,
        tolerance: float | str | None = None,
        interval: bool = False,
        delta: float = 0.05,
        method: str = "auto",
        order_by: str | None = None,
        group: str | None = None,
        names_coincide: bool = False,
        rows_coincide: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> Certificate:
        """Bound the chance of a wrong prediction on a new task, from tasks the model never saw.

        Args:
            shots, order_by: See `evaluate`.
            tolerance: The error above which a number is wrong, or a percentage of the true value,
                such as "10%". A classifier needs none.
            interval: Bound instead how often the interval, or label set, of `predict` misses.
            delta: The probability that the certificate is false.
            method: The bound; see `pacjax.certify`. Choose it before seeing any result.
            group: The column of each task's group, such as a patient's hospital, for a claim about
                new groups. Groups are then what is independent, and they weigh equally.
            names_coincide, rows_coincide: State that tasks with the names, or the rows, of
                training tasks are nevertheless different tasks. The second also covers tasks in
                the table that equal each other, and the first groups that are named like those of
                `calibrate`.
        """
        from pacjax.certificates.checks import require_method
        from pacjax.certificates.held_out import METHODS, certify_trial

        if interval and tolerance is not None:
            raise ValueError("`interval` and `tolerance` ask for two certificates. Pass only one.")
        require_own_jax()
        key, schema = key_of(seed), self._schema
        if interval:
            loss = parts.scoring.interval_loss(schema, self.calibration)
        else:
            loss = parts.scoring.error_loss(schema, tolerance)
        require_probability(delta=delta)
        require_method(method, METHODS)
        dialect = dialect_of(self.certify, reading)
        held = parts.held_out.HeldOut.read(key, schema, table, shots, order_by, dialect)
        known = {_FITTED: self._seen}
        if self._calibrated_on is not None:
            known["calibrated"] = self._calibrated_on
        waivers = {"names_coincide": names_coincide, "rows_coincide": rows_coincide}
        require_fresh(held.grouped, file_of(table) or "the table", known, **waivers)
        if group is not None and self._calibrated_groups is not None and not names_coincide:
            source = file_of(table) or "the table"
            require_new_groups(held.groups(group), source, self._calibrated_groups)
        trial, left_out = held.trial(group), held.grouped.rows_left_out
        found = certify_trial(key, self._learner, self._shared, trial, loss, delta, method)
        details = {"rows_left_out": float(left_out)} if left_out else {}
        return dataclasses.replace(found, details=found.details | details)

    def save(self, path: Path) -> None:
        """Write one file, atomically."""
        writing.require_beside(path, self._training_file)
        shared = self._shared._replace(seen=None)
        contents = model_file.pack(self._learner, shared, self._row_layout, self.calibration)
        contents.header["table"] = dataclasses.asdict(self._schema)
        contents.header["outlook"] = self.outlook and dataclasses.asdict(self.outlook)
        # A model from an older file still has whole hashes.
        seen = {"table": self._seen, "calibration": self._calibrated_on}
        trees = {name: hashes and hashes.shortened() for name, hashes in seen.items()}
        contents.arrays.update(named_leaves(trees | {"search": self._search}))
        contents.arrays.update(
            named_leaves({"table": self._baselines, _GROUPS: self._calibrated_groups})
        )
        model_file.write(path, contents)

    def __repr__(self) -> str:
        earlier = self.outlook and self.calibration and "Those estimates predate its calibration."
        goal = self._search and f"It suggests trials to {self._search.goal} the target."
        told = self._schema, goal, self.outlook, earlier, self.calibration
        lines = [f"A model of {counted(len(self._seen.names), 'task')}:", *filter(None, told)]
        return "\n".join(map(str, lines))


def load(path: Path) -> TableModel:
    """Read a model that `pacjax fit` or `TableModel.save` wrote."""
    contents = model_file.read(path)
    if "table" not in contents.header:
        raise ValueError(
            f"{path} was saved from arrays and knows no column names. Open it with pacjax.load, or "
            "make a model with `pacjax fit`."
        )
    calibration, blank = model_file.calibration_in(contents), Seen(*np.zeros((4, 0)))
    wanted: dict[str, Any] = {"table": blank, "calibration": blank if calibration else None}
    wanted["search"] = parts.searching.BLANK if "search/sign" in contents.arrays else None
    found = map_named(lambda name, _: contents.arrays[name], wanted)
    outlook = contents.header["outlook"] and Outlook.from_dict(contents.header["outlook"])
    schema = Schema.from_dict(contents.header["table"])
    learner, shared = model_file.unpack(contents, on_host=True)
    fields = learner, shared, contents.header["rows"], schema, found["table"]
    return TableModel(
        *fields,
        _model_file=os.path.abspath(path),
        outlook=outlook,
        calibration=calibration,
        _calibrated_on=found["calibration"],
        _baselines=Baselines(*(contents.arrays.get(f"table/{name}") for name in Baselines._fields)),
        _calibrated_groups=contents.arrays.get(_GROUPS),
        _search=found["search"],
    )
