"""From a delimited text file, as people save it, to columns of text."""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pacjax.tables.files.cells import TEXT, fold
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.table import (
    MAX_TITLE_ROWS,
    Sheet,
    header_score,
    require_size,
    without_padding,
)

SEPARATORS = ",;\t|"
# How a cell starts that is guarded by one more apostrophe, lest a spreadsheet run it as a formula.
FORMULA = r"'*[\s\pZ]*[-+=@]"
# Python's strings are large, so only this many cells are held as such at a time.
_CELLS_PER_BLOCK = 100_000


def read_delimited(content: bytes, name: str, expected: Sequence[str], dialect: Dialect) -> Sheet:
    """Its header is the line that best holds the `expected` column names, which are folded."""
    try:
        with io.TextIOWrapper(io.BytesIO(content), dialect.encoding or "utf-8", newline="") as file:
            return _parse(content, file, name, expected, dialect)
    except UnicodeError:
        raise ValueError(
            f"{name} is not {dialect.encoding or 'UTF-8'} text. Pass its `encoding`, such as "
            'cp1252 or utf-16, or save it as "CSV UTF-8". If it is an Excel, Parquet or compressed '
            "file, end its name in .xlsx, .parquet, .gz or .zip."
        ) from None


def _parse(
    content: bytes, file: Iterator[str], name: str, expected: Sequence[str], dialect: Dialect
) -> Sheet:
    top = [line.removeprefix("\ufeff") for line in itertools.islice(file, 1)]
    top += itertools.islice(file, MAX_TITLE_ROWS - 1)
    if not "".join(top).strip():
        raise ValueError(f"{name} is empty. It needs a header and at least one row.")
    # Without its byte-order mark, UTF-16 can be valid UTF-8.
    if "\0" in top[0]:
        raise UnicodeError
    skipped, separator = _find_header(top, expected, dialect.separator or SEPARATORS)
    records = _records(itertools.chain(top[skipped:], file), separator, name, skipped)
    _, header = next(records)
    used = without_padding(header)
    num_lines = content.count(b"\n") + (content[-1] not in b"\r\n")
    if b"\r" in content and not dialect.encoding:
        num_lines += content.count(b"\r") - content.count(b"\r\n")
    require_size(name, num_lines - skipped - 1, len(used))
    lines, columns = np.arange(skipped + 1, num_lines) + 1, None
    if not dialect.encoding and not {"\r", "\n"} & set("".join(header)):
        columns = _regular_columns(content, skipped + 1, separator, len(header), used)
    if not columns or len(columns[0]) != len(lines):
        lines, columns = _any_columns(records, name, separator, header, used)
    if b"'" in content:
        texts = pa.array(header, TEXT), *columns
        names, *columns = (pc.replace_substring_regex(t, f"^'({FORMULA})", r"\1") for t in texts)
        header = names.to_pylist()
    return Sheet(name, [header[i] for i in used], columns, lines, "line", separator)


def _regular_columns(
    content: bytes, skipped: int, separator: str, width: int, used: list[int]
) -> list[pa.Array] | None:
    """By Arrow, which is far faster, but takes no ragged rows and no spaces before quotes."""
    if not separator.isascii() or f"{separator} ".encode() in content or content.count(b'"') % 2:
        return None
    names = [*map(str, range(width))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**25, skip_rows=skipped, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT), include_columns=[names[i] for i in used]
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def _any_columns(
    records: Iterator[tuple[int, list[str]]],
    name: str,
    separator: str,
    header: list[str],
    used: list[int],
) -> tuple[np.ndarray, list[pa.Array]]:
    """The line on which each row starts, and the columns."""
    width = len(header)
    named = max((i + 1 for i, label in enumerate(header) if label.strip()), default=0)
    blocks, cells, lines = [], list[str](), []
    for line, row in records:
        if not any(map(str.strip, row)):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"{name}, line {line}: {len(row)} cells under a header of {width}. Put quotes "
                    f"around any cell that contains {separator!r}, or pass another `separator`."
                )
            # A line without a separator is a note, such as the table's source.
            if 1 < len(row) < named:
                raise ValueError(
                    f"{name}, line {line}: {len(row)} cells under a header of {named}, and there "
                    f"is no telling which are missing. Write a {separator!r} for each empty cell "
                    "too, or remove the line if it is a note."
                )
            row = row[:width] + [""] * (width - len(row))
        cells += row if len(used) == width else [row[i] for i in used]
        lines.append(line)
        if len(cells) >= _CELLS_PER_BLOCK:
            blocks.append(_columns(cells, len(used)))
            cells = []
    blocks.append(_columns(cells, len(used)))
    return np.array(lines), [pa.concat_arrays(parts) for parts in zip(*blocks, strict=True)]


def _records(
    lines: Iterator[str], separator: str, name: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{name}, line {line}: {error}. Check its quotation marks.") from None


def _columns(cells: list[str], width: int) -> list[pa.Array]:
    height = len(cells) // max(width, 1)
    by_column = pa.array(cells, TEXT).take(np.arange(len(cells)).reshape(height, width).T.ravel())
    return [by_column.slice(i * height, height) for i in range(width)]


def _find_header(lines: list[str], expected: Sequence[str], separators: str) -> tuple[int, str]:
    """The number of lines above it, and the separator."""

    def row(skipped: int, separator: str) -> list[str]:
        with contextlib.suppress(csv.Error):
            return next(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))
        return []

    # Scoring every line of a wide table would take longer than reading it.
    for separator in separators:
        if expected and set(expected) <= set(map(fold, row(0, separator))):
            return 0, separator
    choices = itertools.product(range(len(lines)), separators)
    return max(choices, key=lambda choice: header_score(row(*choice), expected))
