"""How a table becomes a learner's tasks. A saved model remembers it."""

import dataclasses
import itertools
import logging
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from pacjax.auto import sizes
from pacjax.auto.calendar import Calendar
from pacjax.auto.roles import Roles
from pacjax.auto.settings import MAX_INPUTS
from pacjax.data.wording import counted, listed, printable
from pacjax.tables.columns.column import (
    MAX_INDICATORS,
    MOST_UNCODED,
    Column,
    missing_cells,
    require_one_spelling,
)
from pacjax.tables.columns.dates import zone_of
from pacjax.tables.columns.kinds import guess_kind
from pacjax.tables.columns.marks import marks
from pacjax.tables.columns.repeats import repeated
from pacjax.tables.columns.sizes import Size
from pacjax.tables.columns.steps import slots_of
from pacjax.tables.columns.target_range import TargetRange
from pacjax.tables.files.cells import fold
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import Source, read_table
from pacjax.tables.files.table import Table

MAX_VALUES = 250_000_000
TIME_NAME = re.compile(r"\b(date|datetime|time|timestamp|year|month|week|day|hour|visit|wave)s?\b")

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

    def of_tasks(self, wanted: np.ndarray) -> "Grouped":
        """Those where `wanted` is true."""
        rows = np.repeat(wanted, self.sizes)
        x, y, places = self.x[rows], self.y[rows], self.places[rows]
        return self._replace(
            names=self.names[wanted], x=x, y=y, sizes=self.sizes[wanted], places=places
        )


@dataclasses.dataclass(frozen=True)
class Schema:
    """The roles of a table's columns.

    Attributes:
        order_by: The time column, if there is one.
        range: Of a numeric target, for the default alone.
        has_marks: Whether the features' inputs are followed by `marks`, which the default reads.
        step: The usual distance in `order_by` between a task's rows in training.
        cycles: If all tasks share that time, the period of each cycle in it, by name.
        week: The seconds into a week at which training has rows, if they recur.
        size: If rows have one, which is then the last input.
        within: The column of the tasks' parents.
    """

    task: str
    target: Column
    features: tuple[Column, ...]
    order_by: Column | None = None
    range: TargetRange | None = None
    has_marks: bool = False
    step: float | None = None
    cycles: dict[str, float] | None = None
    week: list[int] | None = None
    size: Size | None = None
    within: str | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Schema":
        """Undo `dataclasses.asdict`."""
        features = tuple(Column(**column) for column in values["features"])
        order_by = values["order_by"] and Column(**values["order_by"])
        known = TargetRange(**values["range"]) if values["range"] else None
        names = ["has_marks", "step", "cycles", "week", "within"]
        later = {name: values[name] for name in names if name in values}
        if size := values.get("size"):
            later["size"] = Size(**size | {"column": Column(**size["column"])})
        return cls(values["task"], Column(**values["target"]), features, order_by, known, **later)

    def read(self, source: Source, dialect: Dialect, role: str = "table") -> Table:
        """See `read_table`."""
        table = read_table(source, self.names, dialect, role=role)
        return dataclasses.replace(table, within=self.within) if self.within else table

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
        further = self.order_by, self.size.column if self.size else None
        columns = self.target, *self.features, *filter(None, further)
        return [self.task, *(column.name for column in columns), *filter(None, [self.within])]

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
    def width(self) -> int:
        """The number of inputs that the features become."""
        return sum(column.width for column in self.features)

    @property
    def likely_time(self) -> Column | None:
        """If there is no `order_by`, a feature of dates or else one that is named like a time."""
        others = [] if self.order_by else [c for c in self.features if c.spread]
        named = (c for c in others if TIME_NAME.search(re.sub("[_.]", " ", fold(c.name))))
        return next(itertools.chain((c for c in others if c.kind == "date"), named), None)

    @property
    def calendar(self) -> Calendar | None:
        """If the time is a feature of dates, or has a stated season."""
        if not (self.step and self.cycles is not None and any(map(self.is_time, self.features))):
            return None
        return Calendar(self.step, self.cycles)

    def with_calendar(self, table: Table, season: float | None) -> "Schema":
        """With the `step` and the `cycles` of a training table."""
        if season is not None and not any(map(self.is_time, self.features)):
            raise ValueError("`season` is a period of the time. Name a feature with `order_by`.")
        if (time := self.order_by) is None:
            return self
        table = table.keep(~np.any(list(self.gaps(table).values()), axis=0))
        if time.kind == "date" and (zone := zone_of(table, time.name) or "UTC") != "UTC":
            time = dataclasses.replace(time, zone=zone)
        times, owners = time.values(table), table.levels(self.task).codes
        order = np.lexsort((times, owners))
        gaps = np.diff(times[order])[np.diff(owners[order]) == 0]
        step = float(np.median(gaps[gaps > 0])) if gaps.any() else None
        cycles = (
            Calendar.of_dates(step, time.spread).cycles if step and time.kind == "date" else None
        )
        if season is not None:
            unit = " days" * (time.kind == "date")
            if not (step and 2 * step <= season <= time.spread):
                raise ValueError(
                    f"`{season=:g}` must be from two steps ({2 * (step or 0):g}{unit}) up to the "
                    f"span of {time.name!r} ({time.spread:g}{unit})."
                )
            others = {k: v for k, v in (cycles or {}).items() if abs(v / season - 1) > 0.01}
            cycles = dict(sorted((others | {"season": float(season)}).items(), key=lambda p: p[1]))
        week = slots_of(times) if time.kind == "date" and step else None
        features = tuple(
            dataclasses.replace(c, zone=time.zone) if self.is_time(c) else c for c in self.features
        )
        learned: dict[str, Any] = {"step": step, "cycles": cycles, "week": week}
        return dataclasses.replace(self, features=features, order_by=time, **learned)

    @property
    def roles(self) -> Roles:
        """Of the inputs."""
        groups, origins = np.arange(self.width), np.zeros(self.width)
        starts = dict(zip((column.name for column in self.features), self.starts, strict=True))
        marked, coded, after = dict[int, int](), {}, self.width + len(self.features)
        for mark, column in enumerate(self.features, self.width):
            if column.is_coded:
                coded[mark] = len(column.categories) + 2
                continue
            start = starts[column.name]
            groups[start : start + column.width - column.has_gaps] = start
            origins[start] = column.centre
            marked |= {start: mark} if self.has_marks else {}
        time, likely = (
            starts.get(c.name) if c else None for c in (self.order_by, self.likely_time)
        )
        size = (self.size.role, after) if self.size else None
        return Roles(groups, origins, time, marked, likely, self.calendar, size, coded)

    def for_default(self, table: Table, family: str, *, may_code: bool) -> "Schema":
        """With what the default needs to know of a training table."""
        known = None if self.num_classes else TargetRange.learn(table, self.target, family)
        if known and self.size and self.size.role != "weight":
            known = dataclasses.replace(known, origin=0.0)
        features = tuple(
            dataclasses.replace(c, is_coded=may_code and len(c.categories) > MOST_UNCODED)
            for c in self.features
        )
        return dataclasses.replace(self, features=features, range=known, has_marks=True)

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """What the target of each of these encoded rows is proportional to."""
        return sizes.of(self.roles.named if self.size else {}, x).astype(float)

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
        kept = self.size.observed(kept, self.target) if self.size else kept
        y = self.target.codes(kept) if self.num_classes else self._numbers(kept)
        times = self.order_by.values(kept) if self.order_by else np.zeros(len(kept))
        grouped = _without_copies(self._group(kept, y, times), times, table.source)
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
        if not self.size:
            self.target.note_far(table, values - self.target.centre)
        if self.range:
            self.range.note_strays(table, self.target)
        return values - self.origin

    def _group(self, table: Table, y: np.ndarray, times: np.ndarray) -> Grouped:
        ends = [*itertools.accumulate(column.width for column in self.features)]
        width, widest = self.width, max(self.features, key=lambda c: c.width, default=self.target)
        if self.features and widest.width > MAX_INDICATORS + widest.has_gaps:
            raise ValueError(
                f"Column {widest.name!r} has {len(widest.categories):,} categories. Only "
                f"`method='auto'` without a `goal` takes over {MAX_INDICATORS:,}. Merge some, or "
                "leave the column out with `exclude`."
            )
        if width > MAX_INPUTS or width * len(table) > MAX_VALUES:
            raise ValueError(
                f"{table.source} comes to {len(table):,} rows of {width:,} inputs, counting one "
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
        x = np.zeros((len(table), width + self.has_marks * len(ends) + bool(self.size)), np.float32)
        if self.size:
            x[:, -1] = self.size.encode(table)[places]
        for i, (column, end) in enumerate(zip(self.features, ends, strict=True)):
            x[:, end - column.width : end] = column.encode(table)[places]
            if self.has_marks and not column.is_constant:
                x[:, width + i] = found = marks(column, table)[places]
                if column.kind != "text":
                    x[found < 0, end - column.width : end] = np.arange(column.width)
        return Grouped(np.array(names, object)[order], x, y[places], np.bincount(codes), places)

    def __str__(self) -> str:
        lines = [f"task {self.task}", f"target {self.target} -> {self.kind}"]
        lines += [f"within {self.within}"] if self.within else []
        lines += [f"{self.size.keyword} {self.size.column.name}"] if self.size else []
        lines += [f"ordered by {self.order_by.name}"] if self.order_by else []
        lines += [f"cycles: {', '.join(self.cycles)}"] if self.calendar and self.cycles else []
        lines += [f"feature {column}" for column in self.features]
        return printable("\n".join(f"  {line}" for line in lines))


def _without_copies(grouped: Grouped, times: np.ndarray, source: str) -> Grouped:
    names, x, y, counts, places, *_ = grouped
    owners = np.repeat(np.arange(len(counts)), counts)
    if not (copies := repeated(owners, x, y, times[places])).any():
        return grouped
    log.warning(
        f"{source}: {counted(copies.sum(), 'row')} left out as exact copies of others, in "
        f"{listed(names[np.unique(owners[copies])])}. If they are real, add a column that tells "
        "them apart."
    )
    return Grouped(names, x[~copies], y[~copies], np.bincount(owners[~copies]), places[~copies])
