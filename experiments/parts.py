"""Running part of an experiment, and keeping the other rows of its results file."""

from collections.abc import Sequence

from benchmarks.report import Row


def merged(earlier: list[Row], rows: list[Row], order: Sequence[tuple[str, str]] = ()) -> list[Row]:
    """The new rows and the earlier ones of other cells, in any `order` of settings and methods."""

    def cell(row: Row) -> tuple[str, str]:
        return row["setting"], row["method"]

    fresh = set(map(cell, rows))
    kept = [row for row in earlier if cell(row) not in fresh]
    return sorted(kept + rows, key=lambda row: order.index(cell(row)) if order else 0)
