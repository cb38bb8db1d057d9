"""From a file or a DataFrame to a `Table`."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from pacjax.tables.files import excel
from pacjax.tables.files.delimited import read_delimited
from pacjax.tables.files.table import Table, as_text, require_size, spell, visible

MAX_BYTES = 10**9
PARQUET_SUFFIXES = ".parquet", ".pq"

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_table(
    source: Source, expected: Sequence[str], *, role: str = "table", may_be_empty: bool = False
) -> Table:
    """Read a frame, or a file in the format that its name ends in.

    Args:
        expected: Names of columns, by which the header, and the sheet, are recognised.
        role: What messages call a frame.
    """
    if isinstance(source, pd.DataFrame):
        table = _of_frame(source, f"The {role}")
    elif isinstance(source, str | os.PathLike):
        table = _of_file(os.fspath(source), [str(name) for name in expected])
    else:
        raise TypeError(f"The {role} is a {type(source).__name__}. Pass a DataFrame or a path.")
    require_size(table.source, *table.cells.shape)
    table = _without_blanks(table)
    if not (len(table) or may_be_empty):
        raise ValueError(f"{table.source} has no rows under its header. Add at least one.")
    return table


def file_of(source: Source | None) -> str | None:
    """The file that a table is read from, if any."""
    return _split_sheet(os.fspath(source))[0] if isinstance(source, str | os.PathLike) else None


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The ending that decides a file's format."""
    return Path(path).suffix.lower()


def _split_sheet(name: str) -> tuple[str, str | None]:
    for i in (i for i, character in enumerate(name) if character == "#"):
        if suffix_of(name[:i]) in excel.SUFFIXES:
            return name[:i], name[i + 1 :]
    return name, None


def _of_file(name: str, expected: Sequence[str]) -> Table:
    path, sheet = _split_sheet(name)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GB. Keep fewer rows or columns.")
    if suffix_of(path) in excel.SUFFIXES:
        return excel.read_excel(path, sheet, expected)
    if suffix_of(path) in PARQUET_SUFFIXES:
        return _of_parquet(path)
    return read_delimited(path, expected)


def _of_parquet(path: str) -> Table:
    with open(path, "rb") as file:
        try:
            metadata = pyarrow.parquet.read_metadata(file)
            require_size(path, metadata.num_rows, metadata.num_columns)
            # Nullable types, or else one gap would turn a column of long ids into rounded floats.
            frame = pd.read_parquet(file, dtype_backend="numpy_nullable")
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(
                f"{path} cannot be read as Parquet ({cause}). Copy it again."
            ) from None
    return _of_frame(frame, path)


def _of_frame(frame: pd.DataFrame, source: str) -> Table:
    """A named index counts as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    cells = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return Table(source, cells.set_axis([*map(spell, cells.columns)], axis=1), "position")


def _without_blanks(table: Table) -> Table:
    """Spreadsheets leave empty rows, and empty columns without a name, behind."""
    header = [visible(name) for name in table.cells.columns]
    columns = [column for _, column in table.cells.items()]
    used = [bool(name) or not _blank(c).all() for name, c in zip(header, columns, strict=True)]
    empty = np.ones(len(table), bool)
    for column in columns:
        empty[empty] = _blank(column[empty])
    cells = table.cells.set_axis(header, axis=1).loc[:, used]
    return dataclasses.replace(table, cells=cells).keep(~empty)


def _blank(cells: pd.Series) -> np.ndarray:
    blank = cells.isna() if cells.dtype.kind != "O" else as_text(cells).str.strip() == ""
    return blank.to_numpy(bool)
