"""A user's table, whatever it came from, and the words for pointing at a place in it."""

import dataclasses
import difflib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.data.wording import listed
from pacjax.tables.files.cells import Cells, as_numpy, as_text, fold, tidy
from pacjax.tables.files.dialect import Dialect

MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
MAX_TITLE_ROWS = 50
# Further right, a column without a name is padding.
_NAMELESS_COLUMNS = 100

# Between the names of a parent and of its task.
NESTED = " / "

Found = TypeVar("Found")


class Sheet(NamedTuple):
    """All of a file's or a frame's cells.

    Attributes:
        name: The file's name, or what the frame is for.
        places: Where each row stands, counted in the `unit` "line", "row" or "position".
        separator: What stood between the cells of a text file, all of which are text.
        frame: The same cells in their own types, unless they come from a text file.
        uncomputed: By column, the first place of a formula that has no stored value.
    """

    name: str
    header: Sequence[str]
    columns: Sequence[Cells]
    places: np.ndarray
    unit: str
    separator: str = ""
    frame: pd.DataFrame | None = None
    uncomputed: Mapping[int, int] = {}


class Levels(NamedTuple):
    """A column's distinct texts in the order of their first rows, and each row's place in them."""

    codes: np.ndarray
    texts: list[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Some rows of a source.

    A column is always parsed whole, so how a cell is read does not depend on which rows are kept.

    Attributes:
        rows: Their positions in the source, in order.
        expected: The names that the columns will be asked for by. The first is the task's.
        is_query: If so, no row may change how another is read.
        within: The column of the tasks' parents. The tasks' `levels` then start with those.
    """

    whole: Sheet
    rows: np.ndarray
    expected: Sequence[str] = ()
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    is_query: bool = False
    within: str | None = None
    _of_whole: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    _of_rows: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> str:
        """What messages call it."""
        return self.whole.name

    def remember(self, key: Hashable, find: Callable[[], Found], *, whole: bool = False) -> Found:
        """`find()`, worked out once for these rows, or else once for the `whole` source."""
        known = self._of_whole if whole else self._of_rows
        if key not in known:
            known[key] = find()
        return known[key]

    def has(self, name: str) -> bool:
        """Whether exactly one column goes by this name."""
        return len(self._candidates(name)) == 1

    def position(self, name: str) -> int:
        """Of a column, whatever the case and spacing of its name."""
        if len(found := self._candidates(name := str(name))) == 1:
            return found[0]
        if found:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}. Rename one.")
        if twins := self._twins(name):
            cure = f"It differs from {listed(twins)}, so each needs a column of exactly its name."
        else:
            cure = suggestion(name, self.whole.header)
            if len(self.whole.header) == 1 and self.whole.separator:
                cure += " It has only that one, so pass `separator`: what stands between its cells."
        raise ValueError(f"{self.source} has no column {name!r}. {cure}")

    def find(self, name: str) -> str:
        """The header's spelling of a column's name."""
        return self.whole.header[self.position(name)]

    def all_cells(self, name: str) -> Cells:
        """A column's cells in all of the source's rows."""
        if (i := self.position(name)) in self.whole.uncomputed:
            raise ValueError(
                f"{self.source}, row {self.whole.uncomputed[i]}, column {name!r}: a formula has no "
                "stored value. Open the workbook in a spreadsheet, recalculate it and save it."
            )
        return self.whole.columns[i]

    def all_text(self, name: str) -> pa.Array:
        """`all_cells` as text without spaces around it. An empty cell is ""."""
        key = "text", self.position(name)
        return self.remember(key, lambda: tidy(as_text(self.all_cells(name))), whole=True)

    def kept(self, values: Any) -> Any:
        """Of an array with an entry for each of the source's rows, those of these rows."""
        return values if len(values) == len(self.rows) else values.take(self.rows)

    def text(self, name: str) -> pa.Array:
        """`all_text` in these rows."""
        return self.kept(self.all_text(name))

    def levels(self, name: str) -> Levels:
        """Of a column's `text`."""

        def encode() -> Levels:
            text = self.text(name)
            if self.within and self.position(name) == self.position(self.expected[0]):
                text = self._nested(text, self.within)
            coded = text.dictionary_encode()
            return Levels(as_numpy(coded.indices), coded.dictionary.to_pylist())

        return self.remember(("levels", name), encode)

    def keep(self, wanted: np.ndarray) -> "Table":
        """Only the rows where `wanted` is true."""
        return self if wanted.all() else dataclasses.replace(self, rows=self.rows[wanted])

    def first(self, marked: np.ndarray) -> str:
        """The place of the first marked row, such as "line 7"."""
        return f"{self.whole.unit} {self.whole.places[self.rows[np.argmax(marked)]]}"

    def fault(self, name: str, marked: np.ndarray, problem: str) -> ValueError:
        """An error that quotes a column's first marked cell, and names its place and its task."""
        row, others = int(self.rows[np.argmax(marked)]), int(np.sum(marked)) - 1
        tasks = [self.all_text(task)[row].as_py() for task in self.expected[:1] if self.has(task)]
        where = self.first(marked) + "".join(f" (task {task[:40]!r})" for task in tasks if task)
        cell, more = self.all_text(name)[row].as_py(), f" (and {others:,} more)" if others else ""
        return ValueError(
            f"{self.source}, {where}, column {self.find(name)!r}: {cell[:60]!r}{more} {problem}"
        )

    def _nested(self, tasks: pa.Array, within: str) -> pa.Array:
        parents = self.text(within)
        if (is_empty := as_numpy(pc.equal(parents, ""))).any():
            problem = "is missing. Every row needs its task's parent: fill it in, or drop the row."
            raise self.fault(within, is_empty, problem)
        parents = pc.replace_substring(parents, NESTED, NESTED.strip())
        parents = pc.replace_substring_regex(parents, r"^(-?\d+)[.,]0$", r"\1")
        both = pc.binary_join_element_wise(
            parents.cast(tasks.type), tasks, pa.scalar(NESTED, tasks.type)
        )
        return pc.if_else(pc.equal(tasks, ""), tasks, both)

    def _candidates(self, name: str) -> list[int]:
        # A text file's header loses the apostrophe of '+x.
        places = self._positions(str)
        if exact := places.get(name) or places.get(name.removeprefix("'")):
            return exact
        return [] if self._twins(name) else self._positions(fold).get(fold(name), [])

    def _positions(self, spelling: Callable[[str], str]) -> dict[str, list[int]]:
        find = functools.partial(_places_by, spelling, self.whole.header)
        return self.remember(("header", spelling), find, whole=True)

    def _twins(self, name: str) -> list[str]:
        """Expected names that differ from this one in case or spacing alone, if it is one too."""
        find = functools.partial(_places_by, fold, self.expected)
        places = self.remember("expected", find, whole=True).get(fold(name), [])
        alike = {self.expected[i] for i in places}
        return sorted(alike - {name}) if name in alike else []


def require_size(source: str, num_rows: int, num_columns: int) -> None:
    """Refuse a table past a limit."""
    for count, limit, what in (
        (num_rows, MAX_ROWS, "rows"),
        (num_columns, MAX_COLUMNS, "columns"),
        (num_rows * num_columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(
                f"{source} has {count:,} {what}, over the limit of {limit:,}. Keep fewer."
            )


def without_padding(header: Sequence[str]) -> list[int]:
    """The positions of the columns that are worth reading."""
    return [i for i, name in enumerate(header) if i < _NAMELESS_COLUMNS or name.strip()]


def header_score(row: Sequence[str], expected: Sequence[str]) -> tuple[int, int, int]:
    """How much a row is like a header with these folded names: exact and near ones, and width."""
    names = {fold(cell) for cell in [*filter(None, row)][:MAX_COLUMNS]} - {""}
    near = sum(bool(difflib.get_close_matches(name, names, 1, 0.8)) for name in expected[:2])
    return len(names.intersection(expected)), near, len(names)


def as_names(names: Sequence[str] | None) -> list[str]:
    """Also takes a single name, which in a frame can be a number."""
    return [] if names is None else [*names] if pd.api.types.is_list_like(names) else [str(names)]


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence with the choice nearest to a misspelt name, or else the first few."""
    by_fold = {fold(choice): choice for choice in choices}
    if near := difflib.get_close_matches(fold(name), by_fold, n=1):
        return f"Did you mean {by_fold[near[0]]!r}?"
    return f"The choices are {listed(by_fold.values(), 20)}."


def _places_by(spelling: Callable[[str], str], names: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        places.setdefault(spelling(name), []).append(i)
    return places
