"""How a table's columns become a learner's inputs and targets. A saved model remembers it."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacjax.data.task_set import Rows
from pacjax.tables.reading import CellError, Table, fold, listed
from pacjax.tables.values import guess_kind, require_filled, to_days, to_numbers

MAX_CATEGORIES = 1_000
MAX_INPUTS = 2_000
MAX_VALUES = 250_000_000

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Column:
    """One column's encoding.

    Attributes:
        kind: "number", "date" or "text".
        centre: Subtracted in float64, so that a large offset costs the learner no precision.
        spread: The range of the training values, or zero if they differ by rounding alone.
        notation: The decimal mark or date order in training, which settles a later ambiguity.
        categories: For text, each category's share of the training rows.
    """

    name: str
    kind: str
    centre: float = 0.0
    spread: float = 0.0
    notation: str = ""
    categories: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def width(self) -> int:
        """The number of inputs that it becomes."""
        return len(self.categories) or 1

    def read(self, table: Table) -> tuple[np.ndarray, str]:
        """The numbers, or the dates as days, and their notation."""
        cells = table.column(self.name)
        require_filled(cells, self.kind)
        if self.kind == "date":
            return to_days(cells, self.notation)
        return to_numbers(cells, table, self.notation)

    def encode(self, table: Table) -> np.ndarray:
        """`[rows, width]`. Text is one-hot, and an unseen category gets the training average."""
        if self.kind != "text":
            values = self.read(table)[0] - self.centre
            if not self.spread:
                return np.zeros((len(values), 1))
            if (far := np.abs(values) > 10 * self.spread).any():
                log.warning(
                    f"{table.source}: {far.sum():,} rows have a {self.name!r} far outside its "
                    f"range in training, first on line {table.cells.index[far][0]}. Check units."
                )
            return values[:, None]
        cells = table.column(self.name)
        require_filled(cells, self.kind)
        exact = {name: i for i, name in enumerate(self.categories)}
        folded = {fold(name): i for name, i in exact.items()}
        codes = {cell: exact.get(cell, folded.get(fold(cell), -1)) for cell in cells.unique()}
        index = cells.map(codes).to_numpy(int)
        if unseen := [cell for cell, code in codes.items() if code < 0]:
            log.warning(
                f"{table.source}: {np.sum(index < 0):,} rows have a {self.name!r} unseen in "
                f"training ({listed(unseen)}), and are treated as the average category."
            )
        vectors = np.vstack([np.eye(self.width), list(self.categories.values())])
        return vectors.astype(np.float32)[index]

    def __str__(self) -> str:
        detail = f" ({listed(self.categories, 5)})" if self.categories else ""
        constant = "" if self.spread or self.width > 1 else ", constant and so ignored"
        return f"{self.name}: {self.kind}{detail}{constant}"


class Grouped(NamedTuple):
    """A table's rows by task, with tasks sorted by name.

    Attributes:
        places: Where in the table each of the rows stands.
    """

    names: np.ndarray
    rows: Rows
    places: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schema:
    """The roles of a table's columns. `order_by` names the time column, if there is one."""

    task: str
    target: Column
    features: tuple[Column, ...]
    order_by: str | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Schema":
        """Undo `dataclasses.asdict`."""
        features = tuple(Column(**column) for column in values["features"])
        return cls(values["task"], Column(**values["target"]), features, values["order_by"])

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that a query needs."""
        return [self.task, *(column.name for column in self.features)]

    def group(self, table: Table, *, targets: bool = True) -> Grouped:
        """Encode a table. With targets, a task's rows follow `order_by`, if that is set."""
        width = sum(column.width for column in self.features)
        if width > MAX_INPUTS or width * len(table.cells) > MAX_VALUES:
            raise ValueError(
                f"{table.source} comes to {len(table.cells):,} rows of {width:,} inputs, counting "
                f"one for each category. The limits are {MAX_INPUTS:,} inputs and {MAX_VALUES:,} "
                "values in all. Use fewer rows, or fewer --features."
            )
        tasks = table.column(self.task)
        with _locating(table, self.task):
            require_filled(tasks, "text")
            x = np.hstack([column.encode(table) for column in self.features], dtype=np.float32)
            y = self.target.read(table)[0] - self.target.centre if targets else np.zeros(len(x))
            times = self._times(table) if targets else np.zeros(len(x))
        codes, names = pd.factorize(tasks, sort=True)
        places = np.lexsort((times, codes))
        rows = Rows.from_sizes(x[places], y[places], np.bincount(codes))
        return Grouped(np.asarray(names), rows, places)

    def _times(self, table: Table) -> np.ndarray:
        if self.order_by is None:
            return np.zeros(len(table.cells))
        kind = guess_kind(table.column(self.order_by))
        if kind == "text":
            raise ValueError(f"--order-by {self.order_by!r} must hold numbers or dates, not text.")
        known = (c for c in self.features if (fold(c.name), c.kind) == (fold(self.order_by), kind))
        return next(known, Column(self.order_by, kind)).read(table)[0]


def infer_schema(
    table: Table,
    task: str,
    target: str,
    features: Sequence[str] | None = None,
    *,
    order_by: str | None = None,
    categorical: Sequence[str] = (),
) -> Schema:
    """Decide how to read each column. By default, every other named column is a feature."""
    task, target = table.find(task), table.find(target)
    order_by = order_by and table.find(order_by)
    as_text = {table.find(name) for name in categorical}
    if features is None:
        features = [name for name in table.cells.columns if name not in (task, target, "")]
    # Sorted, so that the order of a file's columns does not matter.
    names = sorted({table.find(name) for name in features}, key=lambda name: (fold(name), name))
    if task == target or {task, target} & {*names, order_by}:
        raise ValueError(
            f"The task column {task!r} and the target {target!r} must differ from each other, "
            "from the features and from --order-by. Give each column one role."
        )
    if not names:
        raise ValueError(f"{table.source} has no feature columns. Add at least one.")
    if guess_kind(table.column(target)) != "number":
        raise ValueError(
            f"The target {target!r} holds {listed(table.column(target).unique(), 3)}, but it must "
            "hold numbers. Check --target."
        )
    with _locating(table, task):
        columns = tuple(_infer_column(table, name, name in as_text) for name in names)
        return Schema(task, _infer_column(table, target, False), columns, order_by)


def _infer_column(table: Table, name: str, as_text: bool) -> Column:
    cells = table.column(name)
    kind = "text" if as_text else guess_kind(cells)
    if kind != "text":
        values, notation = Column(name, kind).read(table)
        low, centre, high = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
        spread = float(np.ptp(values)) if np.ptp(values) > 1e-12 * abs(centre) else 0.0
        if spread and low < high and (far := np.abs(values - centre) > 20 * (high - low)).any():
            log.warning(
                f"Column {name!r} has {far.sum():,} extreme values, first {cells[far].iloc[0]!r} "
                f"on line {cells.index[far][0]}. If they mark missing ones, drop those rows."
            )
        return Column(name, kind, centre, spread, notation)
    shares = cells.value_counts(normalize=True)
    if len(shares) > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(shares):,} different texts, over the limit of "
            f"{MAX_CATEGORIES:,} categories. If it is an id or free text, leave it out of "
            "--features."
        )
    ordered = sorted(shares.index, key=lambda text: (fold(text), text))
    for one, other in itertools.pairwise(ordered):
        if fold(one) == fold(other):
            log.warning(f"Column {name!r} has both {one!r} and {other!r}. They are kept apart.")
    return Column(name, kind, categories={text: float(shares[text]) for text in ordered})


@contextlib.contextmanager
def _locating(table: Table, task: str) -> Iterator[None]:
    """Add the file, line and task to a cell's fault."""
    try:
        yield
    except CellError as error:
        name = table.column(task)[error.line]
        raise ValueError(f"{table.source}, line {error.line} (task {name!r}), {error}") from None
