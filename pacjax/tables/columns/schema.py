"""How a table becomes a learner's tasks. A saved model remembers it."""

import dataclasses
import itertools
import logging
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax.auto.roles import Roles
from pacjax.auto.settings import MAX_INPUTS
from pacjax.data.wording import printable
from pacjax.tables.columns.column import Column, missing_cells, require_one_spelling
from pacjax.tables.columns.kinds import guess_kind
from pacjax.tables.columns.target_range import TargetRange
from pacjax.tables.files.table import Table

MAX_VALUES = 250_000_000

log = logging.getLogger(__name__)


class Grouped(NamedTuple):
    """A table's encoded rows, task after task, with tasks sorted by name.

    Attributes:
        y: The numbers less `Schema.origin`, or the classes' places, with -1 for an unseen one.
        sizes: The number of rows of each task.
        places: Where among the table's rows each of these stands, if none was left out.
        rows_left_out, tasks_left_out: Those without a target or a time.
    """

    names: np.ndarray
    x: np.ndarray
    y: np.ndarray
    sizes: np.ndarray
    places: np.ndarray
    rows_left_out: int = 0
    tasks_left_out: int = 0


@dataclasses.dataclass(frozen=True)
class Schema:
    """The roles of a table's columns.

    Attributes:
        order_by: The time column, if there is one.
        range: Of a numeric target, for the default alone.
    """

    task: str
    target: Column
    features: tuple[Column, ...]
    order_by: Column | None = None
    range: TargetRange | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Schema":
        """Undo `dataclasses.asdict`."""
        features = tuple(Column(**column) for column in values["features"])
        order_by = values["order_by"] and Column(**values["order_by"])
        known = TargetRange(**values["range"]) if values["range"] else None
        return cls(values["task"], Column(**values["target"]), features, order_by, known)

    def ordered_by(self, table: Table, name: str) -> "Schema":
        """With this time column, read as in training if it was there, and else as in the table."""
        name = table.find(name)
        if name in (table.find(self.task), table.find(self.target.name)):
            raise ValueError(f"`order_by={name!r}` is the task or the target. Name a time column.")
        for column in filter(None, (self.order_by, *self.features)):
            if column.kind != "text" and table.has(column.name) and table.find(column.name) == name:
                return dataclasses.replace(self, order_by=column)
        table = table.keep(~self.target.missing(table))
        if (kind := guess_kind(table, name)) == "text":
            raise ValueError(
                f"{table.source}: `order_by={name!r}` must hold numbers or dates, not text or "
                "empty cells."
            )
        return dataclasses.replace(self, order_by=Column.learn(table, name, kind))

    def beside(self, context: Table) -> "Schema":
        """For a query. If its context's dates have another order than training, none is usual."""

        def checked(column: Column) -> Column:
            if column.kind != "date" or not column.notation:
                return column
            shown = column.parse(context.keep(np.zeros(len(context), bool))).notation
            disputed = shown.endswith(" first") and shown != column.notation
            return dataclasses.replace(column, notation="") if disputed else column

        features = tuple(map(checked, self.features))
        return self if features == self.features else dataclasses.replace(self, features=features)

    @property
    def names(self) -> list[str]:
        """Of all the columns that it reads, the task's first."""
        columns = self.target, *self.features, *filter(None, [self.order_by])
        return [self.task, *(column.name for column in columns)]

    def is_time(self, column: Column) -> bool:
        """Whether rows are ordered by this feature."""
        return self.order_by is not None and self.order_by.name == column.name

    @property
    def num_classes(self) -> int | None:
        """None for a numeric target."""
        return len(self.target.categories) or None

    @property
    def origin(self) -> float:
        """What is subtracted from a numeric target."""
        return self.range.origin if self.range else self.target.centre

    @property
    def kind(self) -> Literal["regression", "classification"]:
        """What the target makes of the model."""
        return "classification" if self.num_classes else "regression"

    @property
    def starts(self) -> list[int]:
        """Where among the inputs each feature begins."""
        return np.cumsum([0, *(column.width for column in self.features)])[:-1].tolist()

    @property
    def roles(self) -> Roles:
        """Of the inputs. The mark of a gap is a column apart from its feature."""
        groups = np.arange(sum(column.width for column in self.features))
        origins, time = np.zeros(len(groups)), None
        for start, column in zip(self.starts, self.features, strict=True):
            groups[start : start + column.width - column.has_gaps] = start
            origins[start], time = column.centre, start if self.is_time(column) else time
        return Roles(np.unique(groups, return_inverse=True)[1], origins, time)

    def for_default(self, table: Table, family: str) -> "Schema":
        """With what the default needs to know of a training table."""
        if self.num_classes:
            return self
        return dataclasses.replace(self, range=TargetRange.learn(table, self.target, family))

    def with_family(self, family: str) -> "Schema":
        """With the family that the default chose."""
        chosen = self.range and dataclasses.replace(self.range, family=family)
        return dataclasses.replace(self, range=chosen)

    def gaps(self, table: Table) -> dict[str, np.ndarray]:
        """The rows without a target, and of the others those without a time, by column name."""
        gaps = {self.target.name: self.target.missing(table)}
        if self.order_by is not None:
            has_target = ~gaps[self.target.name]
            gaps[self.order_by.name] = np.zeros(len(table), bool)
            gaps[self.order_by.name][has_target] = self.order_by.missing(table.keep(has_target))
        return gaps

    def group(self, table: Table) -> Grouped:
        """Encode the rows that have a target, each task's in the order of time if there is one."""
        gaps = self.gaps(table)
        for name, missing in gaps.items():
            if missing.any():
                log.warning(f"{table.source}: {missing_cells(table, name, missing)}, left out.")
        kept = table.keep(~np.any(list(gaps.values()), axis=0))
        y = self.target.codes(kept) if self.num_classes else self._numbers(kept)
        times = self.order_by.values(kept) if self.order_by else np.zeros(len(kept))
        grouped = self._group(kept, y, times)
        num_tasks = sum(map(bool, table.levels(self.task).texts))
        return grouped._replace(
            rows_left_out=len(table) - len(kept), tasks_left_out=num_tasks - len(grouped.names)
        )

    def group_query(self, table: Table) -> Grouped:
        """Encode every row, with targets of zero."""
        zeros = np.zeros(len(table), np.int32 if self.num_classes else float)
        return self._group(table, zeros, zeros)

    def _numbers(self, table: Table) -> np.ndarray:
        values = self.target.values(table)
        self.target.note_far(table, values - self.target.centre)
        if self.range:
            self.range.note_strays(table, self.target)
        return values - self.origin

    def _group(self, table: Table, y: np.ndarray, times: np.ndarray) -> Grouped:
        ends = [*itertools.accumulate(column.width for column in self.features)]
        if ends[-1] > MAX_INPUTS or ends[-1] * len(table) > MAX_VALUES:
            widest = max(self.features, key=lambda column: column.width)
            raise ValueError(
                f"{table.source} comes to {len(table):,} rows of {ends[-1]:,} inputs, counting one "
                f"for each category ({widest.width:,} for {widest.name!r}). That is over the limit "
                f"of {MAX_INPUTS:,} inputs or {MAX_VALUES:,} values in all. Use fewer rows or "
                "features."
            )
        codes, names = table.levels(self.task)
        if "" in names:
            problem = "is missing. Every row needs its task's name: fill it in, or drop the row."
            raise table.fault(self.task, codes == names.index(""), problem)
        require_one_spelling(dict.fromkeys(names, table.source))
        order = np.array(sorted(range(len(names)), key=names.__getitem__), int)
        codes = order.argsort()[codes]
        places = np.lexsort((times, codes))
        x = np.empty((len(table), ends[-1]), np.float32)
        for column, end in zip(self.features, ends, strict=True):
            x[:, end - column.width : end] = column.encode(table)[places]
        return Grouped(np.array(names, object)[order], x, y[places], np.bincount(codes), places)

    def __str__(self) -> str:
        lines = [f"task {self.task}", f"target {self.target} -> {self.kind}"]
        lines += [f"ordered by {self.order_by.name}"] if self.order_by else []
        lines += [f"feature {column}" for column in self.features]
        return printable("\n".join(f"  {line}" for line in lines))
