"""From a delimited text file, as people save it, to a table of text cells."""

import contextlib
import csv
import io
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from pacjax.data.wording import counted
from pacjax.tables.files.table import MAX_TITLE_ROWS, TEXT, Table, header_score, require_size

SEPARATORS = ",;\t|"
# Python's strings are large, so only this many cells are held as such at a time.
_CELLS_PER_BLOCK = 100_000

log = logging.getLogger(__name__)


def read_delimited(source: str, expected: Sequence[str]) -> Table:
    """Read UTF-8 text. Its header is the line that best holds the `expected` column names."""
    content = Path(source).read_bytes()
    num_lines = max(content.count(b"\n"), content.count(b"\r"))
    try:
        with io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="") as file:
            return _parse(file, source, expected, num_lines)
    except UnicodeDecodeError:
        raise ValueError(
            f'{source} is not UTF-8 text. Save it as "CSV UTF-8" or, if it is an Excel or Parquet '
            "file, end its name in .xlsx or .parquet."
        ) from None


def _parse(file: Iterator[str], source: str, expected: Sequence[str], num_lines: int) -> Table:
    top = list(itertools.islice(file, MAX_TITLE_ROWS))
    if not "".join(top).strip():
        raise ValueError(f"{source} is empty. It needs a header and at least one row.")
    skipped, separator = _find_header(top, expected)
    records = _records(itertools.chain(top[skipped:], file), separator, source, skipped)
    _, header = next(records)
    width = len(header)
    require_size(source, num_lines - skipped - 1, width)
    named = max((i + 1 for i, name in enumerate(header) if name.strip()), default=0)
    blocks, cells, lines, short = [], list[str](), [], []
    for line, row in records:
        if not "".join(row).strip():
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"{source}, line {line}: {len(row)} cells under a header of {width}. "
                    f"Put quotes around any cell that contains {separator!r}."
                )
            short += [line] if len(row) < named else []
            row = row[:width] + [""] * (width - len(row))
        cells += row
        lines.append(line)
        if len(cells) >= _CELLS_PER_BLOCK:
            blocks.append(_columns(cells, width))
            cells = []
    blocks.append(_columns(cells, width))
    if short:
        log.warning(
            f"{source}: {counted(len(short), 'row')} with fewer cells than the header, first on "
            f"line {short[0]}. The last cells count as empty, so check that no others are lost."
        )
    columns = (pd.array(pa.chunked_array(parts), TEXT) for parts in zip(*blocks, strict=True))
    frame = pd.DataFrame(dict(enumerate(columns)), index=pd.Index(lines, dtype=int))
    return Table(source, frame.set_axis(header, axis=1), "line", separator)


def _records(
    lines: Iterator[str], separator: str, source: str, skipped: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{source}, line {line}: {error}. Check its quotation marks.") from None


def _columns(cells: list[str], width: int) -> list[pa.Array]:
    return [pa.array(cells[i::width], pa.large_string()) for i in range(width)]


def _find_header(lines: list[str], expected: Sequence[str]) -> tuple[int, str]:
    def score(choice: tuple[int, str]) -> tuple[int, int, int]:
        reader, row = csv.reader(lines[choice[0] :], delimiter=choice[1], skipinitialspace=True), []
        with contextlib.suppress(csv.Error):
            row = next(reader)
        return header_score(row, expected)

    return max(itertools.product(range(len(lines)), SEPARATORS), key=score)
