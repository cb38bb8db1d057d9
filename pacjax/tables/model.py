"""A trained learner together with the reading of its table."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from pacjax.certificates import Certificate, certify, losses
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.task_set import Rows
from pacjax.evaluation import Metrics, evaluate, predict_tasks
from pacjax.storage import model_file
from pacjax.tables.reading import Table, fold, listed
from pacjax.tables.schema import Grouped, Schema
from pacjax.tables.seen import Seen

MAX_CONTEXT_ROWS = 2_000

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class TableModel:
    """What `pacjax fit` saves, and the other commands use."""

    learner: MetaLearner
    shared: Shared
    row_format: dict[str, Any]
    schema: Schema
    seen: Seen

    @classmethod
    def load(cls, path: model_file.Path) -> "TableModel":
        """Read a model that was fitted to a table."""
        contents = model_file.read(path)
        if "table" not in contents.header:
            raise ValueError(
                f"{path} was saved from arrays and knows no column names. Open it with "
                "pacjax.load, or make a model with `pacjax fit`."
            )
        seen = Seen(*(contents.arrays[f"table/{name}"] for name in Seen._fields))
        schema = Schema.from_dict(contents.header["table"])
        return cls(*model_file.unpack(contents), contents.header["rows"], schema, seen)

    def save(self, path: model_file.Path) -> None:
        """Write one file, atomically."""
        contents = model_file.pack(self.learner, self.shared, self.row_format)
        contents.header["table"] = dataclasses.asdict(self.schema)
        contents.arrays.update({f"table/{name}": a for name, a in self.seen._asdict().items()})
        model_file.write(path, contents)

    def predict(self, key: jax.Array, query: Table, context: Table | None) -> dict[str, np.ndarray]:
        """`mean`, `std` and a 95% interval for each query row, given its task's context."""
        new = self.schema.group(query, targets=False)
        context = self._relevant(context, new.names) if context else None
        if context is None or context.cells.empty:
            known = new.rows.keep(np.zeros(len(new.places), bool))
        else:
            known = self._context_of(new.names, self.schema.group(context))
        if (unknown := known.sizes == 0).any():
            log.info(
                f"{unknown.sum():,} of {len(unknown):,} tasks have no context rows, and get the "
                f"prior's prediction: {listed(new.names[unknown])}."
            )
        prediction = predict_tasks(key, self.learner, self.shared, TaskSet(known, new.rows))
        order = np.argsort(new.places)
        mean, std, lower, upper = (
            np.asarray(values, np.float64)[order]
            for values in (prediction.mean, prediction.std, *prediction.interval(0.95))
        )
        centre = self.schema.target.centre
        return {"mean": mean + centre, "std": std, "lower": lower + centre, "upper": upper + centre}

    def evaluate(self, key: jax.Array, table: Table, shots: int) -> Metrics:
        """Adapt to `shots` rows of each task and score the rest."""
        grouped = self._group(table, shots)
        if (known := self.seen.same_rows(Seen.of(grouped))).any():
            log.warning(
                f"The model was fitted on {known.sum():,} of these tasks, so the scores flatter it."
            )
        tasks, ordered = TaskSet(grouped.rows), self.schema.order_by is not None
        return evaluate(key, self.learner, self.shared, tasks, shots, ordered=ordered)

    def certify(
        self,
        key: jax.Array,
        table: Table,
        shots: int,
        *,
        tolerance: float,
        delta: float,
        names_coincide: bool = False,
        rows_coincide: bool = False,
    ) -> Certificate:
        """Bound the chance of an error above `tolerance`, from tasks that the model never saw."""
        grouped = self._group(table, shots)
        new = Seen.of(grouped)
        for what, waived, same in (
            ("rows", rows_coincide, self.seen.same_rows),
            ("names", names_coincide, self.seen.same_names),
        ):
            if not waived and (known := same(new)).any():
                raise ValueError(
                    f"{known.sum():,} of the {len(known):,} tasks in {table.source} have the "
                    f"{what} of tasks that the model was trained or validated on "
                    f"({listed(grouped.names[known])}), so they prove nothing about new ones. "
                    f"Certify on tasks kept out of fit or, if the equal {what} are a coincidence, "
                    f"pass --{what}-coincide."
                )
        return certify(
            key,
            self.learner,
            self.shared,
            TaskSet(grouped.rows),
            shots,
            loss=losses.tolerance(tolerance),
            delta=delta,
            ordered=self.schema.order_by is not None,
            assume_unseen=True,
        )

    def ordered_by(self, column: str | None) -> "TableModel":
        """The same model with another time column; None keeps the one from training."""
        schema = dataclasses.replace(self.schema, order_by=column or self.schema.order_by)
        return dataclasses.replace(self, schema=schema)

    def _group(self, table: Table, shots: int) -> Grouped:
        if shots > MAX_CONTEXT_ROWS:
            raise ValueError(
                f"--shots {shots} is over the limit of {MAX_CONTEXT_ROWS:,}. Lower it."
            )
        return self.schema.group(table)

    def _relevant(self, context: Table, names: np.ndarray) -> Table:
        """The context's rows of the named tasks."""
        tasks, wanted = context.column(self.schema.task), set(names)
        present = set(tasks)
        unused = {fold(name): name for name in present - wanted}
        for name in sorted(wanted - present):
            if fold(name) in unused:
                raise ValueError(
                    f"The query has a task {name!r} and the context has {unused[fold(name)]!r}. "
                    "Spell them alike if they are one task, or rename one if not."
                )
        # A row that names no task stays, to be refused.
        return dataclasses.replace(context, cells=context.cells[tasks.isin([*wanted, ""])])

    def _context_of(self, names: np.ndarray, context: Grouped) -> Rows:
        """The context rows of each of the sorted names, at most `MAX_CONTEXT_ROWS` of them."""
        sizes = np.zeros(len(names), int)
        sizes[np.searchsorted(names, context.names)] = context.rows.sizes
        rows = Rows.from_sizes(context.rows.x, context.rows.y, sizes)
        if rows.largest <= MAX_CONTEXT_ROWS:
            return rows
        size, position = sizes[rows.owners], rows.positions
        latest = self.schema.order_by is not None
        log.warning(
            f"{listed(names[sizes > MAX_CONTEXT_ROWS])}: only {MAX_CONTEXT_ROWS:,} context rows "
            f"are used, {'the latest' if latest else 'evenly spaced'}."
        )
        spaced = position * MAX_CONTEXT_ROWS % size < MAX_CONTEXT_ROWS
        return rows.keep(position >= size - MAX_CONTEXT_ROWS if latest else spaced)
