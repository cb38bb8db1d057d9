"""A query's rows with their predictions, as a DataFrame."""

import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd

from pacjax.certificates import Calibration, Intervals, LabelSets
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.table import Table

# Of the intervals of a model that is not calibrated.
LEVEL = 0.95


def as_columns(
    schema: Schema, prediction: Any, order: np.ndarray, calibration: Calibration | None
) -> dict[str, np.ndarray]:
    """What `predict` adds to the query, by name, in the targets' units."""
    if schema.num_classes:
        classes = list(schema.target.categories)
        probs = np.exp(np.asarray(prediction.log_probs, np.float64))[order]
        probs /= probs.sum(axis=1, keepdims=True)
        named = {f"prob_{name}": column for name, column in zip(classes, probs.T, strict=True)}
        if calibration:
            named["label_set"] = _as_text(classes, calibration.sets(prediction)[0][order])
        return {"label": _as_labels(classes)[probs.argmax(axis=1)], **named}
    mean, std = (np.asarray(a, np.float64)[order] for a in (prediction.mean, prediction.std))
    lower, upper = (end[order] for end in written(schema, sets_of(prediction, calibration)))
    return {"mean": mean + schema.origin, "std": std, "lower": lower, "upper": upper}


def sets_of(prediction: Any, calibration: Calibration | None) -> Intervals | LabelSets:
    """The calibrated intervals or label sets, or else the prediction's own intervals."""
    if calibration:
        return calibration.sets(prediction)
    return Intervals(*(np.asarray(end, np.float64) for end in prediction.interval(LEVEL)))


def written(schema: Schema, ends: tuple[np.ndarray, ...]) -> Intervals:
    """The ends of intervals in the user's units."""
    return Intervals(*(schema.range.exact(e) if schema.range else e + schema.origin for e in ends))


def typed_cells(schema: Schema, table: Table) -> pd.DataFrame:
    """The table's cells. Of a text file, the model's numbers and dates get their types."""
    if not table.separator:
        return table.cells
    cells = table.cells.mask(table.cells == "")
    for column in (*schema.features, schema.target):
        # A query need not have a readable target.
        with contextlib.suppress(ValueError):
            if column.kind != "text":
                values = column.values(table)
                cells[table.find(column.name)] = (
                    from_days(values) if column.kind == "date" else values
                )
    return cells


def joined(cells: pd.DataFrame, added: dict[str, np.ndarray]) -> pd.DataFrame:
    """The cells with more columns. One that has the name of a new one gets the suffix `_input`."""
    taken, names = {*cells.columns, *added}, {}
    for name in added.keys() & set(cells.columns):
        names[name] = name
        while names[name] in taken:
            names[name] += "_input"
    return cells.rename(columns=names).assign(**added)


def _as_text(classes: list[str], members: np.ndarray) -> np.ndarray:
    """Each row's classes, with a bar between them. A bar within a name gets a backslash."""
    names = np.array([re.sub(r"([|\\])", r"\\\1", name) for name in classes], object)
    distinct, index = np.unique(members, axis=0, return_inverse=True)
    return np.array(["|".join(names[row]) for row in distinct], object)[index.ravel()]


def _as_labels(classes: list[str]) -> np.ndarray:
    """Booleans or whole numbers if all classes are spelled so, and otherwise text."""
    if classes == ["False", "True"]:
        return np.array([False, True])
    if all(re.fullmatch("0|-?[1-9][0-9]{0,14}", name) for name in classes):
        return np.array([*map(int, classes)])
    return np.array(classes, object)
