"""A user's table, whatever it came from, and the words for pointing at a place in it."""

import dataclasses
import datetime
import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.data.wording import listed

MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
MAX_TITLE_ROWS = 50
TEXT = pd.StringDtype("pyarrow")


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Cells under a header.

    Attributes:
        source: The file's name, or what the frame is for.
        cells: Labelled by the header's names, and indexed by place in the source.
        unit: What that index counts: "line", "row" or "position".
        separator: What stood between the cells of a text file, all of which are text.
        parsed: The values of columns read so far, since parsing takes most of the time.
    """

    source: str
    cells: pd.DataFrame
    unit: str
    separator: str = ""
    parsed: dict[tuple[str, ...], np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.cells)

    def find(self, name: str) -> str:
        """The header's spelling of a column's name, whatever its case and spacing."""
        header, name = list(self.cells.columns), str(name)
        same = [h for h in header if h == name] or [h for h in header if fold(h) == fold(name)]
        if len(same) == 1:
            return same[0]
        if same:
            raise ValueError(f"{self.source} has {len(same)} columns named {name!r}. Rename one.")
        raise ValueError(f"{self.source} has no column {name!r}. {suggestion(name, header)}")

    def column(self, name: str) -> pd.Series:
        """A column's cells as they are."""
        return self.cells[self.find(name)]

    def text(self, name: str) -> pd.Series:
        """A column's cells as text without spaces around it. An empty cell is ""."""
        return tidy(as_text(self.column(name)))

    def keep(self, wanted: np.ndarray) -> "Table":
        """Only the rows where `wanted` is true."""
        return self if wanted.all() else dataclasses.replace(self, cells=self.cells[wanted])

    def first(self, marked: np.ndarray) -> str:
        """The place of the first marked row, such as "line 7"."""
        return f"{self.unit} {self.cells.index[np.argmax(marked)]}"


class CellError(ValueError):
    """A fault in the first of the marked cells. Whoever knows the file and task adds them."""

    def __init__(self, cells: pd.Series, marked: np.ndarray, problem: str) -> None:
        self.place = cells.index[np.argmax(marked)]
        others = int(np.sum(marked)) - 1
        more = f" (and {others:,} more)" if others else ""
        super().__init__(
            f"column {cells.name!r}: {spell(cells[self.place])[:60]!r}{more} {problem}"
        )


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


def header_score(row: Sequence[str], expected: Sequence[str]) -> tuple[int, int, int]:
    """How much a row is like a header with these names: exact ones, near ones, and its width."""
    names = {fold(cell) for cell in row[:MAX_COLUMNS]} - {""}
    near = sum(bool(difflib.get_close_matches(fold(name), names, 1, 0.8)) for name in expected[:2])
    return len(names & {fold(name) for name in expected}), near, len(names)


def as_text(cells: pd.Series, *, for_numbers: bool = False) -> pd.Series:
    """Cells of any type as text.

    Args:
        for_numbers: Spell the number 1.234 as 1.2340, which cannot be taken for thousands.
    """
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.astype(TEXT).fillna("")
    if cells.dtype == object:
        codes, values = np.arange(len(cells)), cells.tolist()
    else:
        codes, values = pd.factorize(cells)
        # Through NumPy, a float32 keeps its own short spelling.
        values = values.to_numpy() if is_float32(values) else values.tolist()
    texts = [_spell_number(v) if for_numbers else spell(v) for v in values]
    return pd.Series(pd.array([*texts, ""], TEXT)[codes], cells.index, name=cells.name)


def spell(value: Any) -> str:
    """One cell as text. A whole number has no decimals, so the id 7.0 in a sheet is "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating) and not math.isnan(value):
        return str(value).removesuffix(".0")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_float32(cells: pd.Series | pd.Index) -> bool:
    """Whether the type is float32, in any of pandas' forms."""
    return getattr(cells.dtype, "numpy_dtype", cells.dtype) == np.float32


def tidy(cells: pd.Series) -> pd.Series:
    """Text without the differences that cannot be seen."""
    if pc.all(pc.string_is_ascii(pa.array(cells)), min_count=0).as_py():
        return cells.str.strip()
    codes, texts = pd.factorize(cells)
    return pd.Series(pd.array([*map(visible, texts)], TEXT)[codes], cells.index, name=cells.name)


def visible(text: str) -> str:
    """Text without spaces around it, and with accents in one of their two encodings."""
    return unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").strip()


def matches(cells: pd.Series, pattern: str) -> np.ndarray:
    """Which text cells match a pattern of RE2 as a whole."""
    return np.asarray(pc.match_substring_regex(pa.array(cells), f"^(?:{pattern})$"), bool)


def fold(name: str) -> str:
    """A name without differences of case, spacing or the width of letters."""
    plain = unicodedata.normalize("NFKC", visible(name))
    return " ".join(plain.replace("_", " ").casefold().split())


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence with the choice nearest to a misspelt name, or else the first few."""
    by_fold = {fold(choice): choice for choice in choices}
    if near := difflib.get_close_matches(fold(name), by_fold, n=1):
        return f"Did you mean {by_fold[near[0]]!r}?"
    return f"The choices are {listed(by_fold.values(), 20)}."


def _spell_number(value: Any) -> str:
    text = spell(value)
    padded = not isinstance(value, str) and re.fullmatch(r"-?\d+\.\d{3}", text)
    return f"{text}0" if padded else text
