"""Writing a table so that its text stays text when a spreadsheet opens it."""

import csv
import datetime
import decimal
import gzip
import io
import itertools
import math
import os
import pathlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.data.wording import listed
from pacjax.storage.atomic import Path, require_output, write_atomically
from pacjax.tables.files.cells import as_numpy, as_text, cells_of, matches, spell
from pacjax.tables.files.delimited import FORMULA
from pacjax.tables.files.frames import PARQUET_SUFFIXES
from pacjax.tables.files.reading import file_of, is_stream, suffix_of

MAX_EXCEL_ROWS = 1_048_575
MAX_EXCEL_TEXT = 32_767
# Writing CSV under these names would mislead.
_OTHER_FORMATS = ".xls .xlsm .xlsb .ods .json .jsonl .feather .arrow .zip .bz2 .xz .zst".split()  # noqa: SIM905
_ROWS_PER_BLOCK = 20_000
# A signed number or amount, or a dash for a gap. It has no letter that could name a function.
_HARMLESS = r" *(?:[-+]\p{Sc}? ?[\d.,][\d.,'\x{2019}\pZ]*(?:[eE][-+]?\d+)?[%\p{Sc}]?|-+) *"


def require_beside(path: Path, *inputs: Path | None, is_model: bool = True) -> None:
    """`require_output`, where an input can be a folder whose files are one table."""
    require_output(path, *inputs, is_model=is_model)
    folders = pathlib.Path(path).resolve().parents
    for name in filter(None, inputs):
        if pathlib.Path(name).resolve() in folders:
            raise ValueError(
                f"{path} is in the folder {name}, all of whose files are read as one table. "
                "Choose a name outside it."
            )


def require_table_output(path: Path, *inputs: Path | None) -> None:
    """`require_beside` for a table."""
    if is_stream(path):
        return
    require_beside(path, *inputs, is_model=False)
    if file_of(path) != os.fspath(path):
        raise ValueError(f"{path} names a sheet, but pacjax writes whole files. Name a new file.")
    if (suffix := _format(path)) in _OTHER_FORMATS:
        raise ValueError(
            f"pacjax writes no {suffix} files. End the name {path} in .csv, .csv.gz, .tsv, .xlsx "
            "or .parquet."
        )
    if os.path.exists(path) and os.path.getsize(path) and not _holds_a_table(path):
        raise ValueError(
            f"{path} is no table, and would be lost. Choose another name, or delete it."
        )


def _holds_a_table(path: Path) -> bool:
    """By its name, or else by being the CSV that is written under any other."""
    if not is_text(path) or _format(path) in (".csv", ".tsv", ".tab"):
        return True
    try:
        with (gzip.open if suffix_of(path) == ".gz" else open)(
            path, "rt", encoding="utf-8"
        ) as file:
            widths = {len(row) for row in itertools.islice(csv.reader(file), 10)}
    except (OSError, EOFError, UnicodeError, csv.Error):
        return False
    return len(widths) == 1 and widths != {1}


def is_text(path: Path) -> bool:
    """Whether a table of this name is written as delimited text."""
    return _format(path) not in (".xlsx", *PARQUET_SUFFIXES)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write atomically, in the format that the name ends in. The default is CSV."""
    if is_text(path):
        content = _delimited(frame, "\t" if _format(path) in (".tsv", ".tab") else ",")
    else:
        content = _excel(frame) if _format(path) == ".xlsx" else _parquet(frame)
    if not is_stream(path):
        packs = suffix_of(path) == ".gz"
        write_atomically(path, gzip.compress(content, 6, mtime=0) if packs else content)
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        # A notebook's output takes only text.
        sys.stdout.write(content.decode())


def _format(path: Path) -> str:
    return suffix_of(pathlib.Path(path).stem if suffix_of(path) == ".gz" else path)


def _delimited(frame: pd.DataFrame, separator: str) -> bytes:
    text = io.TextIOWrapper(content := io.BytesIO(), "utf-8", newline="", write_through=True)
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(_inert(frame.columns.to_series()))
    for block in _blocks(frame):
        writer.writerows(zip(*(_inert(column) for _, column in block.items()), strict=True))
    return content.getvalue()


def _inert(column: pd.Series) -> list[str]:
    """As text, with an apostrophe before what a spreadsheet would run as a formula."""
    if column.dtype == float:
        return [*map(spell, column.tolist())]
    texts = as_text(cells_of(column))
    found, runs = texts.to_pylist(), np.flatnonzero(matches(texts, f"(?s){FORMULA}.*"))
    for i in runs[~matches(texts.take(runs), _HARMLESS)]:
        found[i] = f"'{found[i]}"
    return found


def _parquet(frame: pd.DataFrame) -> bytes:
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"Parquet cannot hold two columns named {listed(twice)}. Rename one.")
    columns = {
        name: cells if _fits_parquet(cells) else _texts(cells) for name, cells in frame.items()
    }
    return pd.DataFrame(columns).to_parquet(index=False)


def _texts(column: pd.Series) -> pd.Series:
    return pd.Series(as_text(cells_of(column)).to_pylist(), column.index).mask(column.isna())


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
    for cells in (header, *(cells for _, cells in frame.items() if cells.dtype.kind in "OSU")):
        texts = as_text(cells_of(cells))
        too_long = as_numpy(pc.utf8_length(texts)) > MAX_EXCEL_TEXT
        not_xml = matches(texts, r"(?s).*[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}].*")
        if (bad := not_xml | too_long).any():
            raise ValueError(
                f"A sheet cannot hold {texts[bad.argmax()].as_py()[:40]!r} in column "
                f"{cells.name!r}: it has a control character or is too long. Write CSV or Parquet."
            )


def _blocks(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (frame.iloc[i : i + _ROWS_PER_BLOCK] for i in range(0, len(frame), _ROWS_PER_BLOCK))
