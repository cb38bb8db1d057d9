"""From one sheet of a workbook to columns whose cells keep their types."""

import bisect
import contextlib
import io
import itertools
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacjax.data.wording import listed
from pacjax.tables.files.cells import fold, spell
from pacjax.tables.files.frames import of_frame
from pacjax.tables.files.table import (
    MAX_CELLS,
    MAX_TITLE_ROWS,
    Sheet,
    header_score,
    require_size,
    suggestion,
    without_padding,
)

SUFFIXES = ".xlsx", ".xlsm", ".xls"
MAX_UNPACKED_BYTES = 10**9
# Python's filters of warnings are shared by all threads.
_ONE_AT_A_TIME = threading.Lock()


def read_excel(content: bytes, path: str, sheet: str | None, expected: Sequence[str]) -> Sheet:
    """Read the named sheet, or else the only one that has the `expected`, folded, column names."""
    with _parsing(path):
        unpacked = _unpacked_size(content)
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GB when unpacked. Save it as Parquet.")
    with _parsing(path):
        # Only with the formats does xlrd read which cells are merged.
        options = {} if unpacked else {"formatting_info": True}
        book = pd.ExcelFile(io.BytesIO(content), engine_kwargs=options)
    sheets = [str(name) for name in book.sheet_names]
    names = [name for name in sheets if sheet is None or fold(name) == fold(sheet)]
    if not names:
        raise ValueError(f"{path} has no sheet {sheet!r}. {suggestion(sheet or '', sheets)}")
    with _parsing(path):
        tops = {name: [*itertools.islice(_rows(book, name), MAX_TITLE_ROWS)] for name in names}
    name, start = _find_header(path, tops, expected)
    source = f"{path}#{name}" if len(sheets) > 1 else path
    header = [spell(cell) for cell in tops[name][start]]
    # Cells to the right of the header are copied to the output, as in a column without a name.
    header += [""] * (max(map(len, tops[name])) - len(header))
    used = without_padding(header)
    require_size(source, 0, len(used))
    with _parsing(path):
        rows = enumerate(_rows(book, name, used), 1)
        filled = ((i, row) for i, row in rows if i > start + 1 and any(c != "" for c in row))
        # A small file can have a million rows of one cell each, under a wide header.
        body = dict(itertools.islice(filled, MAX_CELLS // len(used) + 1))
    if len(body) * len(used) > MAX_CELLS:
        raise ValueError(f"{source} is over the limit of {MAX_CELLS:,} cells. Keep fewer.")
    with _parsing(path):
        lacking = _formulas_without_value(content, book, name, used, start + 2)
        _fill_merged(body, used, _merged(book, name))
    for (i, column), formula in lacking.items():
        body.setdefault(i, [""] * len(used))[column] = formula
    frame = pd.DataFrame([body[i] for i in sorted(body)], columns=range(len(used)), dtype=object)
    frame = frame.mask(frame == "").convert_dtypes().set_axis([header[i] for i in used], axis=1)
    first = {column: i for i, column in reversed(lacking)}
    places = np.array(sorted(body))
    return of_frame(frame, source)._replace(places=places, unit="row", uncomputed=first)


def _rows(book: pd.ExcelFile, sheet: str, used: list[int] | None = None) -> Iterator[list[Any]]:
    """The values in the `used` columns. An empty cell, or one with an error, is ""."""
    if book.engine != "openpyxl":
        frame = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
        return iter((frame if used is None else frame[used]).to_numpy().tolist())
    rows = _cells(book.book, sheet, used)
    return (["" if c.value is None or c.data_type == "e" else c.value for c in r] for r in rows)


def _cells(book: Any, sheet: str, used: list[int] | None, first: int = 1) -> Iterator[list[Any]]:
    cells = book[sheet]
    # The size that a sheet states includes its padding, and can be wrong.
    cells.reset_dimensions()
    for row in cells.iter_rows(min_row=first, max_col=used and used[-1] + 1):
        yield row if used is None else [row[i] for i in used]


def _merged(book: pd.ExcelFile, sheet: str) -> list[tuple[int, int, int, int]]:
    """Each merged range's first column and row, and its last, counted from 1."""
    if book.engine != "openpyxl":
        return [(c + 1, r + 1, d, s) for r, s, c, d in book.book[sheet].merged_cells]
    from openpyxl.utils import range_boundaries

    # openpyxl gives them only for a workbook that it holds in memory, with every merged cell.
    with book.book[sheet]._get_source() as source:
        ranges = re.findall(rb"""[<:]mergeCell\s+ref=["'](\w+:\w+)""", source.read())
    return [range_boundaries(cells.decode()) for cells in ranges]


def _fill_merged(body: dict[int, list[Any]], used: list[int], ranges: Sequence[Any]) -> None:
    """Give all cells of a range the value that it shows. One across an empty row is a note."""
    rows = list(body)
    for left, top, right, bottom in ranges:
        if (
            top in body
            and left - 1 in used
            and (top < bottom or body[top].count("") < len(used) - 1)
        ):
            first, end = used.index(left - 1), bisect.bisect_left(used, right)
            for i in rows[bisect.bisect_left(rows, top) : bisect.bisect_right(rows, bottom)]:
                body[i][first:end] = [body[top][first]] * (end - first)


def _formulas_without_value(
    content: bytes, book: pd.ExcelFile, sheet: str, used: list[int], first: int
) -> dict[tuple[int, int], str]:
    """By row and column. Programs write such formulas, and leave the sums to a spreadsheet."""
    if book.engine != "openpyxl" or not _mentions(content, b"</f>", b":f>"):
        return {}
    written = pd.ExcelFile(io.BytesIO(content), engine_kwargs={"data_only": False}).book
    rows = zip(*(_cells(one, sheet, used, first) for one in (written, book.book)), strict=True)
    formulas = {
        (i, column): (str(cell.value), stored)
        for i, pair in enumerate(rows, first)
        for column, (cell, stored) in enumerate(zip(*pair, strict=True))
        if cell.data_type == "f"
    }
    # Some store a zero for every formula, and ask the spreadsheet to work them all out.
    all_zero = all(stored.value == 0 for _, stored in formulas.values())
    are_stand_ins = all_zero and _mentions(content, b'fullCalcOnLoad="1"')
    return {
        place: formula
        for place, (formula, stored) in formulas.items()
        # The type "str" marks a stored value that is an empty text.
        if are_stand_ins or (stored.value is None and stored.data_type != "str")
    }


def _mentions(content: bytes, *texts: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
        return any(text in part for part in parts for text in texts)


def _find_header(
    path: str, tops: dict[str, list[list[Any]]], expected: Sequence[str]
) -> tuple[str, int]:
    scores = {
        (name, i): header_score([spell(cell) for cell in row], expected)
        for name, top in tops.items()
        for i, row in enumerate(top)
    }
    if not any(map(any, scores.values())):
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    best = max(scores, key=scores.__getitem__)
    rivals = list(dict.fromkeys(at[0] for at in scores if scores[at][0] == scores[best][0] > 0))
    if len(rivals) > 1:
        raise ValueError(
            f"{path} has these columns on several sheets: {listed(rivals)}. Name one, as in "
            f"'{path}#{rivals[0]}'."
        )
    return best


def _unpacked_size(content: bytes) -> int:
    if not zipfile.is_zipfile(file := io.BytesIO(content)):
        return 0
    with zipfile.ZipFile(file) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextlib.contextmanager
def _parsing(path: str) -> Iterator[None]:
    """A damaged workbook makes its parsers raise almost anything."""
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings():
            # These are about styles and extensions, which have no bearing on the cells.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{path} cannot be read as a workbook ({cause}). Save it again from the spreadsheet, "
            "without a password."
        ) from None
