"""From a delimited text file, as people save it, to a table of text cells."""

import csv
import dataclasses
import difflib
import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

MAX_BYTES = 10**9
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
MAX_TITLE_LINES = 50
SEPARATORS = ",;\t|"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Text cells under a header.

    Attributes:
        source: The file's name, for messages.
        cells: Labelled by the header's names, and indexed by line number.
        separator: What stood between the cells.
    """

    source: str
    cells: pd.DataFrame
    separator: str

    def find(self, name: str) -> str:
        """The header's spelling of a column's name, whatever its case and spacing."""
        header = list(self.cells.columns)
        same = [h for h in header if h == name] or [h for h in header if fold(h) == fold(name)]
        if len(same) == 1:
            return same[0]
        if same:
            raise ValueError(f"{self.source} has {len(same)} columns named {name!r}. Rename one.")
        by_fold = {fold(h): h for h in header}
        near = difflib.get_close_matches(fold(name), by_fold, n=1)
        hint = f"Did you mean {by_fold[near[0]]!r}?" if near else f"It has {listed(header)}."
        raise ValueError(f"{self.source} has no column {name!r}. {hint}")

    def column(self, name: str) -> pd.Series:
        """A column's cells, without the spaces around them."""
        return self.cells[self.find(name)].str.strip()


class CellError(ValueError):
    """A fault in the first of the marked cells. Whoever knows the file and task adds them."""

    def __init__(self, cells: pd.Series, marked: np.ndarray | pd.Series, problem: str) -> None:
        self.line = cells.index[np.argmax(marked)]
        others = int(np.sum(marked)) - 1
        more = f" (and {others:,} more)" if others else ""
        super().__init__(f"column {cells.name!r}: {cells[self.line][:60]!r}{more} {problem}")


def read_table(
    path: str | os.PathLike[str], expected: Sequence[str], *, may_be_empty: bool = False
) -> Table:
    """Read a UTF-8 table. Its header is the line that best holds the `expected` column names."""
    source = os.fspath(path)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{source} is over the limit of 1 GB. Keep fewer rows or columns.")
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            # An accent can be stored in two ways, which would make two categories of one.
            table = _parse((unicodedata.normalize("NFC", line) for line in file), source, expected)
    except UnicodeDecodeError:
        raise ValueError(f'{source} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    if not (len(table.cells) or may_be_empty):
        raise ValueError(f"{source} has no rows under its header. Add at least one.")
    return table


def fold(name: str) -> str:
    """A name without differences of case or spacing."""
    return " ".join(name.replace("_", " ").casefold().split())


def listed(names: Iterable[str], most: int = 8) -> str:
    """The first few names, quoted."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:40]) for name in names[:most]) + more


def _parse(file: Iterator[str], source: str, expected: Sequence[str]) -> Table:
    top = list(itertools.islice(file, MAX_TITLE_LINES))
    if not "".join(top).strip():
        raise ValueError(f"{source} is empty. It needs a header and at least one row.")
    rows, lines, line = [], [], 1
    try:
        skipped, separator = _find_header(top, expected)
        text = itertools.chain(top[skipped:], file)
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
        header = [name.strip() for name in next(reader)]
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"{source} is over the limit of {MAX_COLUMNS:,} columns. Drop some.")
        line = skipped + reader.line_num + 1
        for row in reader:
            if "".join(row[len(header) :]).strip():
                raise ValueError(
                    f"{source}, line {line}: {len(row)} cells under a header of {len(header)}. "
                    f"Put quotes around any cell that contains {separator!r}."
                )
            if "".join(row).strip():
                rows.append(row[: len(header)] + [""] * (len(header) - len(row)))
                lines.append(line)
            if len(rows) > MAX_ROWS:
                raise ValueError(f"{source} is over the limit of {MAX_ROWS:,} rows. Keep fewer.")
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{source}, line {line}: {error}. Check its quotation marks.") from None
    cells = pd.DataFrame(rows, index=lines, columns=header, dtype=object)
    # Spreadsheets leave blank columns behind.
    used = [bool(name or "".join(cells.iloc[:, i]).strip()) for i, name in enumerate(header)]
    return Table(source, cells.loc[:, used], separator)


def _find_header(lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    wanted = {fold(name) for name in expected}

    def score(choice: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        return len(wanted & {fold(cell) for cell in cells}), len(cells)

    return max(itertools.product(range(len(lines)), SEPARATORS), key=score)
