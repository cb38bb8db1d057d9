"""Writing a table so that its text stays text when a spreadsheet opens it."""

import csv
import datetime
import decimal
import io
import math
import os
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from pacjax.data.wording import listed
from pacjax.storage.atomic import Path, require_output, write_atomically
from pacjax.tables.columns.values import NUMBER
from pacjax.tables.files.reading import PARQUET_SUFFIXES, file_of, suffix_of
from pacjax.tables.files.table import TEXT, as_text, matches, spell

MAX_EXCEL_ROWS = 1_048_575
MAX_EXCEL_TEXT = 32_767
# Writing CSV under these names would mislead.
_OTHER_FORMATS = ".xls .xlsm .xlsb .ods .json .jsonl .feather .arrow .gz .zip".split()  # noqa: SIM905
_ROWS_PER_BLOCK = 20_000


def require_table_output(path: Path, *inputs: Path | None) -> None:
    """`require_output` for a table."""
    require_output(path, *inputs)
    if file_of(path) != os.fspath(path):
        raise ValueError(f"{path} names a sheet, but pacjax writes whole files. Name a new file.")
    if suffix_of(path) in _OTHER_FORMATS:
        raise ValueError(
            f"pacjax writes no {suffix_of(path)} files. End the name {path} in .csv, .tsv, .xlsx "
            "or .parquet."
        )


def is_text(path: Path) -> bool:
    """Whether a table of this name is written as delimited text."""
    return suffix_of(path) not in (".xlsx", *PARQUET_SUFFIXES)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write atomically, in the format that the name ends in. The default is CSV."""
    if is_text(path):
        content = _delimited(frame, "\t" if suffix_of(path) in (".tsv", ".tab") else ",")
    else:
        content = _excel(frame) if suffix_of(path) == ".xlsx" else _parquet(frame)
    write_atomically(path, content)


def _delimited(frame: pd.DataFrame, separator: str) -> bytes:
    text = io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline="", write_through=True)
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(_inert(pd.Series(frame.columns, dtype=TEXT)))
    for block in _blocks(frame):
        writer.writerows(zip(*(_inert(as_text(cells)) for _, cells in block.items()), strict=True))
    return content.getvalue()


def _inert(cells: pd.Series) -> list[str]:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    runs = matches(cells, r"(?s)[\s\pZ]*[-+=@].*")
    runs[runs] = ~matches(cells[runs], rf" *(?:{NUMBER}|-+) *")
    return cells.mask(runs, "'" + cells).tolist()


def _parquet(frame: pd.DataFrame) -> bytes:
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"Parquet cannot hold two columns named {listed(twice)}. Rename one.")
    others = [name for name, cells in frame.items() if not _fits_parquet(cells)]
    texts = {name: as_text(frame[name]).mask(frame[name].isna()) for name in others}
    return frame.assign(**texts).to_parquet(index=False)


def _fits_parquet(cells: pd.Series) -> bool:
    """A column of mixed types does not, nor does one of intervals."""
    try:
        cells.to_frame().to_parquet(index=False)
    except (pa.ArrowException, TypeError, OverflowError):
        return False
    return True


def _excel(frame: pd.DataFrame) -> bytes:
    import openpyxl.cell

    _require_fits_a_sheet(frame)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        value = _for_excel(value)
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        # Or else "=1+1" is stored as a formula and "#N/A" as an error. The prefix outlasts editing.
        text.data_type, text.quotePrefix = "s", not value[0].isalpha()
        return text

    sheet.append([*map(cell, frame.columns)])
    for block in _blocks(frame):
        for row in zip(*(cells.tolist() for _, cells in block.items()), strict=True):
            sheet.append([*map(cell, row)])
    book.save(content := io.BytesIO())
    return content.getvalue()


def _for_excel(value: Any) -> Any:
    """A value that a cell holds exactly, or else its text. None is an empty cell."""
    if isinstance(value, datetime.datetime) and value is not pd.NaT and value.tzinfo is None:
        value = value.date() if value.time() == datetime.time() else value
    if isinstance(value, int) and abs(value) < 10**15:
        return value
    if isinstance(value, float | decimal.Decimal) and math.isfinite(value):
        return value
    if isinstance(value, datetime.date) and value.year >= 1900:
        return spell(value) if getattr(value, "tzinfo", None) else value
    return spell(value) or None


def _require_fits_a_sheet(frame: pd.DataFrame) -> None:
    if len(frame) > MAX_EXCEL_ROWS:
        raise ValueError(f"A sheet holds {MAX_EXCEL_ROWS:,} rows at most. Write CSV or Parquet.")
    header = pd.Series(frame.columns, dtype=object, name="header")
    for cells in (header, *(cells for _, cells in frame.items() if cells.dtype.kind == "O")):
        texts = as_text(cells)
        too_long = (texts.str.len() > MAX_EXCEL_TEXT).to_numpy(bool)
        if (bad := matches(texts, r"(?s).*[\x00-\x08\x0b\x0c\x0e-\x1f].*") | too_long).any():
            raise ValueError(
                f"A sheet cannot hold {texts[bad].iloc[0][:40]!r} in column {cells.name!r}: it has "
                "a control character or is too long. Write CSV or Parquet."
            )


def _blocks(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (frame.iloc[i : i + _ROWS_PER_BLOCK] for i in range(0, len(frame), _ROWS_PER_BLOCK))
