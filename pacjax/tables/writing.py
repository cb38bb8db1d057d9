"""The table of predictions."""

import csv
import io
import os
from collections.abc import Mapping

import numpy as np

from pacjax.storage.atomic import write_atomically
from pacjax.tables.reading import Table
from pacjax.tables.values import is_number


def write_table(
    path: str | os.PathLike[str], table: Table, added: Mapping[str, np.ndarray]
) -> None:
    """Write a table's rows with more columns, atomically: CSV, or TSV if the name ends in .tsv."""
    header = [f"{name}_input" if name in added else name for name in table.cells.columns]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if os.fspath(path).endswith(".tsv") else ",")
    writer.writerow([*map(_as_text, header), *added])
    numbers = np.column_stack(list(added.values())).tolist()
    for cells, values in zip(table.cells.to_numpy(), numbers, strict=True):
        writer.writerow([*map(_as_text, cells), *(f"{value:.15g}" for value in values)])
    write_atomically(path, text.getvalue().encode())


def _as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    stripped = cell.strip()
    return f"'{cell}" if stripped.startswith(tuple("=+-@")) and not is_number(stripped) else cell
