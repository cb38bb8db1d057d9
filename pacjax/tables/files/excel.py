"""From one sheet of a workbook to a table whose cells keep their types."""

import contextlib
import warnings
import zipfile
from collections.abc import Iterator, Sequence

import pandas as pd

from pacjax.data.wording import listed
from pacjax.tables.files.table import (
    MAX_TITLE_ROWS,
    Table,
    fold,
    header_score,
    require_size,
    spell,
    suggestion,
)

SUFFIXES = ".xlsx", ".xlsm", ".xls"
MAX_UNPACKED_BYTES = 10**9


def read_excel(path: str, sheet: str | None, expected: Sequence[str]) -> Table:
    """Read the named sheet, or else the only one that has the `expected` columns."""
    with _parsing(path):
        unpacked = _unpacked_size(path)
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GB when unpacked. Save it as Parquet.")
    with _parsing(path):
        book = pd.ExcelFile(path)
    with book:
        sheets = [str(name) for name in book.sheet_names]
        names = [name for name in sheets if sheet is None or fold(name) == fold(sheet)]
        if not names:
            raise ValueError(f"{path} has no sheet {sheet!r}. {suggestion(sheet or '', sheets)}")
        tops = {name: _cells(book, path, name, MAX_TITLE_ROWS) for name in names}
        name, start = _find_header(path, tops, expected)
        source = f"{path}#{name}" if len(sheets) > 1 else path
        require_size(source, 0, tops[name].shape[1])
        cells = _cells(book, path, name, None)
    body = cells.iloc[start + 1 :]
    body = body.mask(body == "").convert_dtypes()
    header = [spell(cell) for cell in cells.iloc[start]]
    return Table(source, body.set_axis(header, axis=1).set_axis(body.index + 1), "row")


def _cells(book: pd.ExcelFile, path: str, sheet: str, num_rows: int | None) -> pd.DataFrame:
    with _parsing(path):
        return pd.read_excel(
            book, sheet, header=None, dtype=object, na_filter=False, nrows=num_rows
        )


def _find_header(
    path: str, tops: dict[str, pd.DataFrame], expected: Sequence[str]
) -> tuple[str, int]:
    scores = {
        (name, i): header_score([spell(cell) for cell in row], expected)
        for name, top in tops.items()
        for i, row in enumerate(top.to_numpy())
    }
    if not scores:
        raise ValueError(f"{path} is empty. It needs a header and at least one row.")
    best = max(scores, key=scores.__getitem__)
    rivals = list(dict.fromkeys(at[0] for at in scores if scores[at][0] == scores[best][0] > 0))
    if len(rivals) > 1:
        raise ValueError(
            f"{path} has these columns on several sheets: {listed(rivals)}. Name one, as in "
            f"'{path}#{rivals[0]}'."
        )
    return best


def _unpacked_size(path: str) -> int:
    if not zipfile.is_zipfile(path):
        return 0
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextlib.contextmanager
def _parsing(path: str) -> Iterator[None]:
    """A damaged workbook makes its parsers raise almost anything."""
    try:
        with warnings.catch_warnings():
            # These are about styles and extensions, which have no bearing on the cells.
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{path} cannot be read as a workbook ({cause}). Save it again from the spreadsheet, "
            "without a password."
        ) from None
