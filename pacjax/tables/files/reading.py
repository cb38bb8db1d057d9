"""From a file, a folder or a frame to a `Table`."""

import gzip
import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pacjax.data.wording import listed
from pacjax.tables.files import excel, frames
from pacjax.tables.files.cells import Cells, as_numpy, as_text, fold, stored_as, tidy, visible
from pacjax.tables.files.delimited import read_delimited
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.table import Sheet, Table

MAX_BYTES = 10**9
# As a file's name, it stands for standard input or output.
STREAM = "-"


class ArrowStream(Protocol):
    """An Arrow table, a Polars frame, or anything else that Arrow can read."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = pd.DataFrame | ArrowStream | str | os.PathLike[str]


def read_table(
    source: Source,
    expected: Sequence[str],
    dialect: Dialect = Dialect(),
    *,
    role: str = "table",
) -> Table:
    """Read a frame, or a file in the format that its name ends in.

    Args:
        expected: Names of columns, the task's first, by which the header and the sheet are found.
        role: What messages call a frame. A "context" may be empty. For a "query", see `Table`.
    """
    expected = [str(name) for name in expected]
    if isinstance(source, pd.DataFrame):
        sheet = frames.of_frame(source, f"The {role}")
    elif isinstance(source, str | os.PathLike):
        sheet = _of_file(source, [*map(fold, expected)], dialect)
    elif frames.is_arrow(source):
        sheet = frames.of_arrow(source, f"The {role}")
    else:
        raise TypeError(
            f"The {role} is a {type(source).__name__}. Pass a path, an Arrow table, or a DataFrame "
            "of pandas or Polars."
        )
    sheet = _without_blank_columns(sheet)
    table = Table(sheet, _filled_rows(sheet), expected, dialect, is_query=role == "query")
    if not len(table) and role != "context":
        raise ValueError(f"{table.source} has no rows under its header. Add at least one.")
    return table


def is_stream(source: object) -> bool:
    """Whether it stands for standard input or output."""
    return isinstance(source, str) and source == STREAM


def file_of(source: Source | None) -> str | None:
    """The file that a table is read from, if any."""
    if isinstance(source, str | os.PathLike) and not is_stream(source):
        return _split_sheet(os.fspath(source))[0]
    return None


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The ending that decides a file's format."""
    return Path(path).suffix.lower()


def _split_sheet(name: str) -> tuple[str, str | None]:
    for i in (i for i, character in enumerate(name) if character == "#"):
        if suffix_of(name[:i]) in excel.SUFFIXES:
            return name[:i], name[i + 1 :]
    return name, None


def _of_file(source: str | os.PathLike[str], expected: Sequence[str], dialect: Dialect) -> Sheet:
    if is_stream(source):
        name = "Standard input"
        return read_delimited(_limited(sys.stdin.buffer, name), name, expected, dialect)
    path, sheet = _split_sheet(os.fspath(source))
    if os.path.isdir(path):
        return frames.of_parquet_folder(path)
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GB. Keep fewer rows or columns.")
    with open(path, "rb") as file:
        suffix, content = _unpacked(_limited(file, path), path)
    if suffix in excel.SUFFIXES:
        return excel.read_excel(content, path, sheet, expected)
    if suffix in frames.PARQUET_SUFFIXES:
        return frames.of_parquet(content, path)
    return read_delimited(content, path, expected, dialect)


def _unpacked(content: bytes, path: str) -> tuple[str, bytes]:
    """The suffix and the bytes of the table in a file that may be compressed."""
    try:
        if suffix_of(path) == ".gz":
            return suffix_of(Path(path).stem), _limited(gzip.open(io.BytesIO(content)), path)
        if suffix_of(path) == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(content))
            name = _only_member(archive, path)
            # One block of bzip2 or LZMA is unpacked whole, however large it turns out.
            _require_small(archive.getinfo(name).file_size, path)
            return suffix_of(name), _limited(archive.open(name), path)
    except (
        OSError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise ValueError(
            f"{path} cannot be unpacked ({error}). Copy it again, or unpack it yourself."
        ) from None
    return suffix_of(path), content


def _only_member(archive: zipfile.ZipFile, path: str) -> str:
    # macOS adds hidden files to an archive.
    names = [n for n in archive.namelist() if n.rpartition("/")[2][:1] not in ("", ".")]
    if len(names) != 1:
        held = f"several files ({listed(names)})" if names else "no file"
        raise ValueError(f"{path} holds {held}. Pass the table itself, or an archive of it alone.")
    return names[0]


def _limited(file: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    content = io.BytesIO()
    while block := file.read(2**22):
        content.write(block)
        _require_small(content.tell(), name)
    return content.getvalue()


def _require_small(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{name} is over the limit of 1 GB when unpacked. Keep fewer rows or columns."
        )


def _without_blank_columns(sheet: Sheet) -> Sheet:
    """Spreadsheets leave empty columns without a name behind."""
    header = [visible(name) for name in sheet.header]
    used = [i for i, name in enumerate(header) if name or not _blank(sheet.columns[i]).all()]
    if len(used) == len(header):
        return sheet._replace(header=header)
    return sheet._replace(
        header=[header[i] for i in used],
        columns=[sheet.columns[i] for i in used],
        frame=None if sheet.frame is None else sheet.frame.iloc[:, used],
        uncomputed={
            new: sheet.uncomputed[i] for new, i in enumerate(used) if i in sheet.uncomputed
        },
    )


def _filled_rows(sheet: Sheet) -> np.ndarray:
    everyone = empty = np.arange(len(sheet.places))
    if any(stored_as(cells) == "numbers" and not cells.null_count for cells in sheet.columns):
        return everyone
    for cells in sheet.columns:
        if not len(empty := empty[_blank(cells if empty is everyone else cells.take(empty))]):
            return everyone
    return np.delete(everyone, empty)


def _blank(cells: Cells) -> np.ndarray:
    if stored_as(cells) in ("text", "categories", "objects"):
        return as_numpy(pc.binary_length(tidy(as_text(cells)))) == 0
    return as_numpy(cells.is_null())
