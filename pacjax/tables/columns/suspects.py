"""Rows and training columns that can be read, but may not mean what was intended."""

import collections
import itertools
import logging
import re
from collections.abc import Iterator

import numpy as np

from pacjax.data.wording import counted, listed
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.dates import LIKE_A_DATE
from pacjax.tables.columns.identifiers import ID_NAME
from pacjax.tables.columns.kinds import LIKE_A_NUMBER, WITH_UNIT, is_banded
from pacjax.tables.columns.notation import CENSORED, GAPS, IF_CENSORED
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.cells import fold, matches, stored_as
from pacjax.tables.files.table import Table

_TOTALS = "total", "totals", "grand total", "subtotal", "sum", "mean", "average"

log = logging.getLogger(__name__)


def without_totals(table: Table, task: str) -> Table:
    """Leave out a spreadsheet's sums: single rows of a task like "Total", or "A Total" after A."""
    codes, names = table.levels(task)
    sizes = dict(zip(names, np.bincount(codes).tolist(), strict=True))

    def is_total(name: str) -> bool:
        is_subtotal = name.lower().endswith(" total") and sizes.get(name[: -len(" total")], 0) > 1
        return sizes[name] == 1 and (is_subtotal or name.lower().removesuffix(":") in _TOTALS)

    marked = np.array([*map(is_total, names)], bool)[codes]
    if totals := [names[code] for code in codes[marked]]:
        log.warning(
            f"{table.source}: {counted(len(totals), 'row')} taken for a sum of others and left out "
            f"({listed(totals)}; first at {table.first(marked)}). If it is a task, rename it."
        )
    return table.keep(~marked)


def in_table(table: Table, schema: Schema, declared: set[str]) -> Iterator[str]:
    """The warnings. `declared` are the columns whose kind the user has stated."""
    owners, names = table.levels(schema.task)
    if totals := [name for name in names if fold(name) in _TOTALS]:
        yield (
            f"{table.source} has a task named {listed(totals)}, at "
            f"{table.first(owners == names.index(totals[0]))}. If it sums up others, remove it."
        )
    for column in (schema.target, *schema.features):
        if column.kind == "text":
            yield from _in_text(table, column, column.name in declared)
            continue
        values = column.values(table)
        yield from _extremes(table, column, values)
        if column is schema.target:
            yield from _classes_as_numbers(column, values) if column.name not in declared else ()
        elif not (schema.is_time(column) or column.kind == "date" or column.is_constant):
            yield from _codes(column, values[~np.isnan(values)])


def _in_text(table: Table, column: Column, declared: bool) -> Iterator[str]:
    name, texts = column.name, list(column.categories)
    yield from _near_twins(name, texts)
    if gaps := [text for text in texts if text.lower() in GAPS]:
        yield f"Column {name!r} has {listed(gaps)} as a category. If it marks gaps, empty them."
    if (
        declared
        or stored_as(table.all_cells(name)) == "categories"
        or not re.search(r"\d", "".join(texts))
    ):
        return
    with_unit = matches(texts, WITH_UNIT)
    numeric = matches(texts, f"{LIKE_A_NUMBER}|{LIKE_A_DATE}") | with_unit & (with_unit.sum() > 8)
    if numeric.any() and not is_banded(table, name):
        numbers, others = ([*itertools.compress(texts, marks)] for marks in (numeric, ~numeric))
        words = f" among words such as {listed(others, 3)}" if others else ""
        cure = "If it should be numeric, remove the words."
        if (censored := matches(texts, CENSORED)).any():
            cure = f"{texts[censored.argmax()]!r} {IF_CENSORED}"
        yield (
            f"Column {name!r} is read as categories, but has numbers or dates "
            f"({listed(numbers, 3)}){words}. {cure}"
        )


def _near_twins(name: str, texts: list[str]) -> Iterator[str]:
    spellings = collections.defaultdict(list)
    for text in texts:
        spellings[fold(text).rstrip(".")].append(text)
    if twins := [alike for alike in spellings.values() if len(alike) > 1]:
        more = f", and {counted(len(twins) - 1, 'more such pair')}" if len(twins) > 1 else ""
        yield f"Column {name!r} has both {twins[0][0]!r} and {twins[0][1]!r}{more}, kept apart."


def _extremes(table: Table, column: Column, values: np.ndarray) -> Iterator[str]:
    if not column.spread:
        return
    low, high = np.quantile(values[~np.isnan(values)], [0.05, 0.95])
    if low < high and (far := np.abs(values - column.centre) > 20 * (high - low)).any():
        yield (
            f"Column {column.name!r} has {counted(far.sum(), 'extreme value')}, first "
            f"{table.keep(far).text(column.name)[0].as_py()!r} at {table.first(far)}. They are "
            "used as they are: if they mark gaps, empty them."
        )


def _classes_as_numbers(target: Column, values: np.ndarray) -> Iterator[str]:
    if target.kind == "number" and len(distinct := np.unique(values)) <= 5 < len(values) / 4:
        shown = ", ".join(map(target.describe, distinct))
        yield (
            f"The target {target.name!r} takes only the values {shown}. It is predicted as a "
            "number: if these are classes, pass `kind='classification'`."
        )


def _codes(column: Column, values: np.ndarray) -> Iterator[str]:
    if re.search(ID_NAME, column.name) and (values == np.round(values)).all():
        yield (
            f"Column {column.name!r} is named like an id, but is used as a number. If it holds "
            "codes, name it in `categorical`, or else in `exclude`."
        )
