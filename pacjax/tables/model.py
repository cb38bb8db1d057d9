"""A trained learner together with the reading of its table."""

import dataclasses
import logging
import os
from typing import Any

import jax
import numpy as np
import pandas as pd

from pacjax import losses
from pacjax.auto.outlook import Outlook
from pacjax.certificates import Certificate, certify, wording
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.checks import require_count, require_probability
from pacjax.data.naming import map_named, named_leaves
from pacjax.data.wording import counted, listed
from pacjax.evaluation import Metrics, evaluate, predict_tasks
from pacjax.storage import model_file
from pacjax.storage.atomic import Path, require_output
from pacjax.tables import episodes, pictures, predictions, writing
from pacjax.tables.reading import Source, file_of, read_table
from pacjax.tables.schema import Grouped, Schema
from pacjax.tables.seen import Seen
from pacjax.tables.suspects import without_totals
from pacjax.training import History

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """A model of a table, from `pacjax.tables.fit` or `pacjax.tables.load`.

    Wherever a method takes a table, it takes a DataFrame or a file's path. `print(model)` shows how
    the model reads each column, and what the default chose.

    Attributes:
        history: Of the training run, for `pacjax.plots.plot_history`. It is None for the method
            "auto", which fits several members, and for a loaded model.
        outlook: What to expect on new tasks, for `print` and `pacjax.plots.plot_outlook`. Only the
            method "auto" has one.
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

    def predict(
        self,
        query: Source,
        context: Source | None = None,
        *,
        out: Path | None = None,
        plot: Path | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Adapt to each task's rows in the context, and predict its rows in the query.

        Args:
            context: Rows with targets. A task that has none gets the prior's prediction.
            out: A CSV, TSV, Parquet or Excel file to write the result to.
            plot: A picture to draw the first tasks' predictions in.

        Returns:
            The query's rows in their order, with `mean`, `std`, and `lower` and `upper` of a 95%
            interval. A classifier adds `label`, and `prob_<class>` for each class.
        """
        schema, key = self._schema, _key(seed)
        inputs = file_of(query), file_of(context), self._training_file, self._model_file
        if out is not None:
            writing.require_table_output(out, *inputs)
        if plot is not None:
            pictures.require_plot(plot, out, *inputs)
        table = read_table(query, schema.inputs, role="query")
        grouped, known = schema.group_query(table), None
        if context is not None:
            expected = [*schema.inputs, schema.target.name]
            known = read_table(context, expected, role="context", may_be_empty=True)
        tasks = episodes.with_context(key, schema, grouped, known)
        prediction = predict_tasks(key, self._learner, self._shared, tasks)
        added = predictions.as_columns(schema, prediction, np.argsort(grouped.places))
        typed = predictions.joined(predictions.typed_cells(schema, table), added)
        if plot is not None:
            pictures.plot_tasks(plot, schema, grouped.names, tasks, prediction)
        if out is not None:
            verbatim = predictions.joined(table.cells, added)
            writing.write_table(out, verbatim if writing.is_text(out) else typed)
        if isinstance(query, pd.DataFrame):
            return predictions.joined(query.iloc[table.cells.index], added)
        return typed.reset_index(drop=True)

    def evaluate(
        self, table: Source, shots: int, *, order_by: str | None = None, seed: int = 0
    ) -> Metrics:
        """Adapt to `shots` rows of each task, and score the rest.

        Args:
            order_by: Adapt to the first rows by this column, not to rows drawn from `seed`. The
                default is the one given to `fit`.
        """
        key = _key(seed)
        _, grouped, tasks = self._split(key, table, shots, order_by)
        new = Seen.of(grouped)
        if (known := self._seen.same_rows(new) | self._seen.same_names(new)).any():
            log.warning(
                f"{known.sum():,} of these {len(known):,} tasks have the names or rows of training "
                "tasks. Unless that is a coincidence, the scores flatter the model on new tasks."
            )
        metrics = evaluate(key, self._learner, self._shared, tasks)
        return dataclasses.replace(metrics, num_left_out=_num_left_out(grouped, tasks))

    def certify(
        self,
        table: Source,
        shots: int,
        *,
        tolerance: float | None = None,
        delta: float = 0.05,
        method: str = "auto",
        order_by: str | None = None,
        names_coincide: bool = False,
        rows_coincide: bool = False,
        seed: int = 0,
    ) -> Certificate:
        """Bound the chance of a wrong prediction on a new task, from tasks that `fit` never saw.

        Args:
            shots, order_by: See `evaluate`.
            tolerance: The error above which a number is wrong. A classifier needs none.
            delta: The probability that the certificate is false.
            method: The bound; see `pacjax.certify`. Choose it before seeing any result.
            names_coincide, rows_coincide: State that tasks with the names, or the rows, of
                training tasks are nevertheless different tasks. The second also covers tasks in
                the table that equal each other.
        """
        key, loss = _key(seed), self._loss(tolerance)
        require_probability(delta=delta)
        schema, grouped, tasks = self._split(key, table, shots, order_by)
        self._require_fresh(grouped, file_of(table), names_coincide, rows_coincide)
        certificate = certify(
            key,
            self._learner,
            self._shared,
            tasks,
            loss=loss,
            delta=delta,
            method=method,
            assume_unseen=True,
        )
        new_task = wording.new_task(tasks, shots, schema.order_by is not None)
        new_task += f" by {schema.order_by.name!r}" if schema.order_by and shots else ""
        covered, details = "", {}
        if grouped.rows_left_out:
            needed = " and ".join(repr(c.name) for c in (schema.target, schema.order_by) if c)
            left_out = counted(grouped.rows_left_out, "row")
            covered = f" counting only rows with {needed} filled in ({left_out} left out),"
            details = {"rows_left_out": float(grouped.rows_left_out)}
        return dataclasses.replace(
            certificate,
            quantity=f"{loss.description}, {new_task},{covered}",
            details=certificate.details | details,
            num_left_out=_num_left_out(grouped, tasks),
        )

    def save(self, path: Path) -> None:
        """Write one file, atomically."""
        require_output(path, self._training_file)
        contents = model_file.pack(self._learner, self._shared, self._row_layout)
        contents.header["table"] = dataclasses.asdict(self._schema)
        contents.header["outlook"] = self.outlook and dataclasses.asdict(self.outlook)
        contents.arrays.update(named_leaves({"table": self._seen}))
        model_file.write(path, contents)

    def __repr__(self) -> str:
        outlook = f"\n{self.outlook}" if self.outlook else ""
        return f"A model of {counted(len(self._seen.names), 'task')}:\n{self._schema}{outlook}"

    def _split(
        self, key: jax.Array, source: Source, shots: int, order_by: str | None
    ) -> tuple[Schema, Grouped, TaskSet]:
        if shots is None:
            raise ValueError("Pass shots: the number of each task's rows to adapt on.")
        require_count(0, shots=shots)
        if shots > episodes.MAX_CONTEXT_ROWS:
            raise ValueError(
                f"--shots {shots} is over the limit of {episodes.MAX_CONTEXT_ROWS:,}. Lower it."
            )
        schema = self._schema
        table = read_table(source, [*schema.inputs, schema.target.name])
        table = without_totals(table, schema.task)
        schema = schema if order_by is None else schema.ordered_by(table, order_by)
        grouped = schema.group(table)
        return schema, grouped, episodes.split(key, schema, table, grouped, shots)

    def _loss(self, tolerance: float | None) -> losses.Loss:
        target = self._schema.target.name
        if self._schema.num_classes:
            if tolerance is not None:
                log.warning(f"A label of {target!r} is right or wrong, so --tolerance is not used.")
            return losses.zero_one()
        if tolerance is None:
            raise ValueError(
                f"Pass --tolerance: the largest error in {target!r} that still counts as right."
            )
        return losses.tolerance(tolerance)

    def _require_fresh(
        self, grouped: Grouped, file: str | None, names_coincide: bool, rows_coincide: bool
    ) -> None:
        new = Seen.of(grouped)
        for what, waived, same in (
            ("rows", rows_coincide, self._seen.same_rows),
            ("names", names_coincide, self._seen.same_names),
        ):
            if not waived and (known := same(new)).any():
                twins = self._seen.num_twins if what == "rows" else 0
                hint = f" Among the training tasks, too, {twins:,} equal another." if twins else ""
                raise ValueError(
                    f"{known.sum():,} of the {len(known):,} tasks in {file or 'the table'} have "
                    f"the {what} of tasks that the model was trained or validated on "
                    f"({listed(grouped.names[known])}), so they prove nothing about new ones. "
                    f"Certify on tasks kept out of fit or, if the equal {what} are a coincidence, "
                    f"pass --{what}-coincide.{hint}"
                )
        if not rows_coincide and (again := new.repeats()).any():
            raise ValueError(
                f"{again.sum():,} of the {len(again):,} tasks in {file or 'the table'} repeat "
                f"another of them ({listed(grouped.names[again])}), and would count as independent "
                "evidence. Keep each task once or, if that is a coincidence, pass --rows-coincide."
            )


def load(path: Path) -> TableModel:
    """Read a model that `pacjax fit` or `TableModel.save` wrote."""
    contents = model_file.read(path)
    if "table" not in contents.header:
        raise ValueError(
            f"{path} was saved from arrays and knows no column names. Open it with pacjax.load, or "
            "make a model with `pacjax fit`."
        )
    seen = map_named(lambda name, _: contents.arrays[name], {"table": Seen(*np.zeros((3, 0)))})[
        "table"
    ]
    outlook = contents.header["outlook"] and Outlook(**contents.header["outlook"])
    schema = Schema.from_dict(contents.header["table"])
    parts = *model_file.unpack(contents), contents.header["rows"], schema, seen
    return TableModel(*parts, _model_file=os.path.abspath(path), outlook=outlook)


def _key(seed: int) -> jax.Array:
    require_count(0, seed=seed)
    return jax.random.key(seed)


def _num_left_out(grouped: Grouped, tasks: TaskSet) -> int:
    return grouped.tasks_left_out + len(grouped.names) - len(tasks)
