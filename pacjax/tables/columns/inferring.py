"""Deciding what role each column of a training table has, and how to read it."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from pacjax.auto.settings import MAX_CLASSES
from pacjax.data.wording import listed
from pacjax.tables.columns import suspects
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.dates import COMPACT_DATE
from pacjax.tables.columns.identifiers import identifies, without_private
from pacjax.tables.columns.kinds import guess_kind
from pacjax.tables.columns.schema import Schema
from pacjax.tables.columns.sizes import Size
from pacjax.tables.files.cells import fold, matches
from pacjax.tables.files.table import Table

log = logging.getLogger(__name__)


def infer_schema(
    table: Table,
    task: str,
    target: str,
    features: Sequence[str] | None = None,
    *,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    order_by: str | None = None,
    kind: str | None = None,
    keep_rare: bool = True,
    size: tuple[str, str] | None = None,
    family: str = "auto",
) -> Schema:
    """As `fit` says, and `without_private` unless `keep_rare`. Rows that it omits play no part.

    Args:
        size: A keyword of `Size`, and its column.
    """
    task, target = table.find(task), table.find(target)
    as_text = {table.find(name) for name in categorical}
    within, sized = (name and table.find(name) for name in (table.within, size and size[1]))
    further = [name for name in (within, sized) if name]
    excluded = {*map(table.find, exclude), *(further if features is None else ())}
    names = _feature_names(table, features, excluded, task, target)
    if len({task, target, *further}) < len({task, target}) + len(further) or within in names:
        raise ValueError(f"Of {listed(further)}, one has another role too. Give each column one.")
    if task == target or {task, target} & set(names):
        raise ValueError(
            f"The task column {task!r} and the target {target!r} must differ from each other "
            "and from the features. Give each column one role."
        )
    if not names and not further:
        raise ValueError(f"{table.source} has no feature columns. Add at least one.")
    target_kind = _target_kind(table, target, kind, target in as_text)
    schema = Schema(task, _learn_target(table, target, target_kind), ())
    schema = schema if order_by is None else schema.ordered_by(table, order_by)
    table = table.keep(~np.any(list(schema.gaps(table).values()), axis=0))
    kinds = {name: "text" if name in as_text else guess_kind(table, name) for name in names}
    if features is None:
        kinds = _without_ids(
            table, kinds, task, as_text | {order_by and table.find(order_by)}, bool(further)
        )
    columns = tuple(Column.learn(table, *pair) for pair in kinds.items())
    schema = Schema(
        task, _learn_target(table, target, target_kind), columns, schema.order_by, within=within
    )
    if size and sized:
        learned = Size.learn(table, size[0], sized, schema.target, family)
        schema = dataclasses.replace(schema, size=learned)
    declared = as_text | ({target} if kind or size else set())
    for warning in suspects.in_table(table, schema, declared):
        log.warning(warning)
    if features is not None or keep_rare:
        return schema
    columns = tuple(c if c.name in as_text else without_private(table, c, task) for c in columns)
    return dataclasses.replace(schema, features=columns)


def _feature_names(
    table: Table, features: Sequence[str] | None, excluded: set[str], task: str, target: str
) -> list[str]:
    if features is None:
        features = [name for name in table.whole.header if name not in (task, target, "")]
        if "" in table.whole.header:
            log.warning(f"{table.source}: a column without a name, such as a row id, is left out.")
    # Sorted, so that the order of a file's columns does not matter.
    names = {table.find(name) for name in features} - excluded
    return sorted(names, key=lambda name: (fold(name), name))


def _without_ids(
    table: Table, kinds: dict[str, str], task: str, asked_for: set[str | None], needs_none: bool
) -> dict[str, str]:
    kept, reasons = {}, []
    for name, kind in kinds.items():
        if name not in asked_for and (reason := identifies(table, name, kind, task)):
            reasons.append(f"Column {name!r} {reason}, and is left out.")
        else:
            kept[name] = kind
    if not kept and not needs_none:
        raise ValueError(
            f"{table.source} has no feature columns. {' '.join(reasons)} Add a feature, or name "
            "the columns to use in `features`."
        )
    for reason in reasons:
        log.warning(f"{reason} To use it, name it among the `features`.")
    return kept


def _target_kind(table: Table, target: str, kind: str | None, as_text: bool) -> str:
    if kind is not None:
        return "text" if kind == "classification" else "number"
    guess = "text" if as_text else guess_kind(table, target)
    if guess == "date" and not matches(table.text(target), COMPACT_DATE).any():
        raise ValueError(
            f"The target {target!r} holds dates. Make it a number, such as the days from a start, "
            "or pass `kind='classification'`."
        )
    return "text" if guess == "text" else "number"


def _learn_target(table: Table, name: str, kind: str) -> Column:
    if kind == "text":
        labels = [label for label in table.levels(name).texts if label]
        if (count := len(labels)) > MAX_CLASSES:
            raise ValueError(
                f"The target {name!r} has {count:,} different labels ({listed(labels, 3)}), over "
                f"the limit of {MAX_CLASSES} classes. Merge some, or check `target` and `kind`."
            )
    column = Column.learn(table, name, kind)
    if column.missing(table).all():
        raise ValueError(f"No row of {table.source} has a value for the target {name!r}. Add some.")
    if len(column.categories) == 1:
        raise ValueError(
            f"The target {name!r} is {listed(column.categories)} in every row, and a classifier "
            "needs two classes or more. Check `target`."
        )
    return column
