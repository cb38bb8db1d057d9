"""Running part of an experiment, and keeping the other rows of its results file."""

import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.report import Row


def earlier_rows(out: str | None, arguments: list[str]) -> list[Row]:
    """The rows that `out` holds, if it exists. It must be from a run with the same `arguments`."""
    if not (out and Path(out).exists()):
        return []
    report = json.loads(Path(out).read_text())
    if report["command"].split()[3:] != arguments:
        raise ValueError(f"{out} is from `{report['command']}`. Use that preset, or another file.")
    return report["rows"]


def merged(earlier: list[Row], rows: list[Row], order: Sequence[tuple[str, str]] = ()) -> list[Row]:
    """The new rows and the earlier ones of other cells, in any `order` of settings and methods."""

    def cell(row: Row) -> tuple[str, str]:
        return row["setting"], row["method"]

    fresh = set(map(cell, rows))
    kept = [row for row in earlier if cell(row) not in fresh]
    return sorted(kept + rows, key=lambda row: order.index(cell(row)) if order else 0)
