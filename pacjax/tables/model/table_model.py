"""A trained learner together with the reading of its table.

What `predict` does not need is imported on first use, so that the command starts fast.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from pacjax.auto import packing
from pacjax.auto.explaining import is_default
from pacjax.auto.outlook import Outlook
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.keys import key_of
from pacjax.data.wording import counted
from pacjax.evaluation import Metrics, evaluate
from pacjax.storage.atomic import Path
from pacjax.tables import model as parts
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files import writing
from pacjax.tables.files.dialect import Reading
from pacjax.tables.files.keywords import dialect_of
from pacjax.tables.files.reading import Source, file_of
from pacjax.tables.files.table import as_names
from pacjax.tables.model import episodes, predictions
from pacjax.tables.model.asking import Asked
from pacjax.tables.model.baselines import Baselines
from pacjax.tables.model.parents import Parents
from pacjax.tables.model.seen import FITTED, Seen, require_fresh

if TYPE_CHECKING:
    from pacjax.certificates import Calibration, Certificate
    from pacjax.search.prior import Prior
    from pacjax.tables.model.explanation import Explanation
    from pacjax.training import History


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
    _parents: Parents | None = None

    def predict(
        self,
        query: Source | None = None,
        context: Source | None = None,
        *,
        horizon: int | None = None,
        total_by: Sequence[str] | str | None = None,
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
            total_by: Columns of the query. The result then has a row for each of their values, with
                the sum of its targets, whose interval comes from draws like those of `sample`.
            level: The probability of the interval: by default 0.95, or the calibrated one.
            quantiles: Adds a column for each, such as `q_0.1`. Calibration leaves them as they are.
            above: Adds `prob_above`, the probability of a target above this value.
            out: A CSV, TSV, Parquet or Excel file to write the result to, or "-" for stdout.
            plot: A picture to draw the first tasks' predictions in.
            names_coincide: State that tasks and parents with the names of training ones are new.

        Returns:
            The query's rows in their order, with `mean`, `std`, and `lower` and `upper` of the
            interval. A classifier adds `label`, and `prob_<class>` for each class. After
            `calibrate`, the interval is the calibrated one, and a classifier adds `label_set`: its
            classes as text, such as "low|mid".
        """
        schema, dialect = self._schema, dialect_of(self.predict, reading)
        request = predictions.Request.of(schema, self.calibration, level, quantiles, above)
        inputs = file_of(query), file_of(context), self._training_file, self._model_file
        if out is not None:
            writing.require_table_output(out, *inputs)
        if plot is not None:
            parts.pictures.require_plot(plot, out, *inputs)
        if by := as_names(total_by):
            parts.drawing.require_able(self._learner, "`total_by`")
        asked = Asked.of(self, query, context, horizon, names_coincide, seed, dialect)
        source, table, grouped, tasks, _, prediction, _ = asked
        if plot is not None or not by:
            added = predictions.as_columns(schema, prediction, np.argsort(grouped.places), request)
            episodes.exact_ends(added, schema, tasks, grouped.places)
        if plot is not None:
            own = {name: values[grouped.places] for name, values in added.items()}
            parts.pictures.plot_tasks(plot, schema, grouped.names, tasks, own, request.level)
        if by:
            rows, columns, added = parts.drawing.totals(schema, asked, by, request, seed)

        def joined(cells: pd.DataFrame) -> pd.DataFrame:
            cells = cells.iloc[rows, columns].reset_index(drop=True) if by else cells
            return predictions.joined(cells, added)

        if out is not None:
            writing.write_table(out, joined(predictions.written_cells(schema, table, out)))
        # A frame's index may hold columns that name the totals.
        cells = (
            predictions.typed_cells(schema, table)
            if by
            else predictions.returned_cells(schema, table, source)
        )
        return joined(cells)

    def sample(
        self,
        query: Source | None = None,
        context: Source | None = None,
        *,
        draws: int = 1_000,
        horizon: int | None = None,
        names_coincide: bool = False,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> np.ndarray:
        """Draw the query's targets together, with what rows of a task, parent or date share.

        Each row has the distribution that `predict` describes. See that for the other arguments.

        Returns:
            `[draws, rows]` numbers or labels.
        """
        parts.drawing.require_able(self._learner, "Drawing targets together")
        dialect = dialect_of(self.sample, reading)
        asked = Asked.of(self, query, context, horizon, names_coincide, seed, dialect)
        return parts.drawing.sample(self._schema, asked, draws, seed)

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
        require_fresh(held.grouped, file_of(table) or "the table", {FITTED: self._seen}, **waivers)

        def scored(tasks: TaskSet, ordered: bool) -> Metrics:
            shared, origin = self._told(tasks, held.names, names_coincide), held.schema.origin
            found = evaluate(key, self._learner, shared, tasks, ordered=ordered, origin=origin)
            baselines = self._baselines.scores(tasks, held.schema, ordered)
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
        found = parts.explaining.explain(
            key, self._learner, self._shared, held, self._parents, self._seen
        )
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
        waivers = {"names_coincide": names_coincide, "rows_coincide": rows_coincide}
        asked = table, shots, order_by, group, waivers, seed, dialect_of(self.calibrate, reading)
        return parts.guarantees.calibrated(self, parts.guarantees.Evidence(*asked), level, delta)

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
                new groups. Groups are then what is independent, and they weigh equally. If tasks
                have parents, those are the groups.
            names_coincide, rows_coincide: State that tasks with the names, or the rows, of
                training tasks are nevertheless different tasks. The second also covers tasks in
                the table that equal each other, and the first groups that are named like those of
                `calibrate`.
        """
        waivers = {"names_coincide": names_coincide, "rows_coincide": rows_coincide}
        asked = table, shots, order_by, group, waivers, seed, dialect_of(self.certify, reading)
        claim = tolerance, interval, delta, method
        return parts.guarantees.certificate(self, parts.guarantees.Evidence(*asked), *claim)

    def save(self, path: Path) -> None:
        """Write one file, atomically."""
        parts.saving.save(self, path)

    @functools.cached_property
    def _ready(self) -> Shared:
        """With what a prediction does not depend on worked out."""
        return packing.ready(self._shared) if is_default(self._learner) else self._shared

    def _told(self, tasks: TaskSet, names: np.ndarray, names_coincide: bool) -> Shared:
        """For held-out tasks of these names, which hear of their siblings' contexts."""
        if self._parents is None:
            return self._ready
        return self._parents.told(
            self._ready, tasks.data, names, None if names_coincide else self._seen
        )

    def __repr__(self) -> str:
        earlier = self.outlook and self.calibration and "Those estimates predate its calibration."
        goal = self._search and f"It suggests trials to {self._search.goal} the target."
        told = self._schema, goal, self.outlook, earlier, self.calibration
        lines = [f"A model of {counted(len(self._seen.names), 'task')}:", *filter(None, told)]
        return "\n".join(map(str, lines))
