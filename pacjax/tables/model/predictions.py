"""A query's rows with their predictions, as a DataFrame."""

import contextlib
import functools
import numbers
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pacjax.certificates.intervals import Intervals, LabelSets
from pacjax.data.checks import require_probability
from pacjax.storage.atomic import Path
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.reading import Source
from pacjax.tables.files.table import Table
from pacjax.tables.files.writing import is_text

if TYPE_CHECKING:
    from pacjax.certificates import Calibration

# Of the intervals of a model that is not calibrated.
LEVEL = 0.95


class Request(NamedTuple):
    """What is asked of a numeric prediction; see `TableModel.predict`."""

    level: float
    quantiles: tuple[float, ...]
    above: float | None
    calibration: "Calibration | None"

    @classmethod
    def of(
        cls,
        schema: Schema,
        calibration: "Calibration | None",
        level: float | None,
        quantiles: Sequence[float] | float | None,
        above: float | None,
    ) -> "Request":
        """After checking the arguments."""
        quantiles = () if quantiles is None else np.ravel(quantiles).tolist()
        for name, values in (("level", [level]), ("quantiles", quantiles), ("above", [above])):
            if odd := [v for v in values if v is not None and not isinstance(v, numbers.Real)]:
                raise ValueError(f"`{name}` got {odd[0]!r}, which is no number.")
        if calibration and level not in (None, calibration.level):
            raise ValueError(
                f"The model was calibrated for `level={calibration.level}`, and its guarantee "
                "holds for no other. Leave `level` out, or calibrate the model for that level."
            )
        has_level = level is not None and not calibration
        if schema.num_classes and (has_level or quantiles or above is not None):
            raise ValueError(
                f"`level`, `quantiles` and `above` are for numbers, and {schema.target.name!r} "
                "has classes. Leave them out: each class gets its probability."
            )
        level = calibration.level if calibration else LEVEL if level is None else level
        require_probability(level=level)
        for share in quantiles:
            require_probability(quantiles=share)
        if above is not None and not np.isfinite(above):
            raise ValueError(f"`{above=}` is no finite number. Pass a value of the target.")
        return cls(level, tuple(quantiles), above, calibration)


def as_columns(
    schema: Schema, prediction: Any, order: np.ndarray, request: Request
) -> dict[str, np.ndarray]:
    """What `predict` adds to the query, by name, in the targets' units."""
    level, quantiles, above, calibration = request
    if schema.num_classes:
        classes = list(schema.target.categories)
        probs = np.exp(np.asarray(prediction.log_probs, np.float64))[order]
        probs /= probs.sum(axis=1, keepdims=True)
        named = {f"prob_{name}": column for name, column in zip(classes, probs.T, strict=True)}
        if calibration:
            named["label_set"] = _as_text(classes, calibration.sets(prediction)[0][order])
        return {"label": labels(schema)[probs.argmax(axis=1)], **named}
    mean, std = (np.asarray(a, np.float64) for a in (prediction.mean, prediction.std))
    lower, upper = written(schema, sets_of(prediction, calibration, level))
    found = {"mean": mean + schema.origin, "std": std, "lower": lower, "upper": upper}
    for share in quantiles:
        found[f"q_{share}"] = _in_units(schema, np.asarray(prediction.quantile(share), np.float64))
    if above is not None:
        threshold = np.full(len(mean), np.clip(above - schema.origin, -1e30, 1e30))
        found["prob_above"] = 1 - np.asarray(prediction.cdf(threshold), np.float64).clip(0, 1)
    return {name: values[order] for name, values in found.items()}


def sets_of(
    prediction: Any, calibration: "Calibration | None", level: float = LEVEL
) -> Intervals | LabelSets:
    """The calibrated intervals or label sets, or else the prediction's own intervals."""
    if calibration:
        return calibration.sets(prediction)
    return Intervals(*(np.asarray(end, np.float64) for end in prediction.interval(level)))


def written(schema: Schema, ends: tuple[np.ndarray, ...]) -> Intervals:
    """The ends of intervals in the user's units."""
    return Intervals(*(_in_units(schema, end) for end in ends))


def copied_cells(table: Table) -> pd.DataFrame:
    """The table's cells as they were given."""
    sheet = table.whole
    if sheet.frame is not None:
        return sheet.frame.iloc[table.rows].reset_index(drop=True).set_axis(sheet.header, axis=1)
    return _frame(sheet.header, [table.kept(cells).to_pandas() for cells in sheet.columns])


def typed_cells(schema: Schema, table: Table) -> pd.DataFrame:
    """The table's cells. Of a text file, the model's numbers and dates get their types."""
    if table.whole.frame is not None:
        return copied_cells(table)
    typed = {}
    for column in (*schema.features, schema.target, *([schema.size.column] if schema.size else [])):
        # A query need not have a readable target.
        with contextlib.suppress(ValueError):
            if column.kind != "text":
                values = column.values(table)
                typed[table.position(column.name)] = (
                    from_days(values) if column.kind == "date" else values
                )
    columns = [
        typed[i] if i in typed else pd.array(pc.if_else(pc.equal(cells, ""), None, cells), "string")
        for i, cells in enumerate(map(table.kept, table.whole.columns))
    ]
    return _frame(table.whole.header, columns)


def written_cells(schema: Schema, table: Table, out: Path) -> pd.DataFrame:
    """The table's cells for a file: as they were given, unless its format has types."""
    return copied_cells(table) if is_text(out) else typed_cells(schema, table)


def returned_cells(schema: Schema, table: Table, source: Source) -> pd.DataFrame:
    """The table's cells for a caller, who gets a frame's own rows back."""
    return table.kept(source) if isinstance(source, pd.DataFrame) else typed_cells(schema, table)


def joined(cells: pd.DataFrame, added: dict[str, np.ndarray]) -> pd.DataFrame:
    """The cells with more columns. One that has the name of a new one gets the suffix `_input`."""
    present, names = set(cells.columns.tolist()), {}
    for name in added.keys() & present:
        names[name] = name
        while names[name] in present or names[name] in added:
            names[name] += "_input"
    cells = cells.rename(columns=names) if names else cells
    if all(values.dtype == float for values in added.values()):
        # As one block under a ready header, which saves a tenth of a small request.
        new = pd.DataFrame(np.array([*added.values()]).T, cells.index, _header(*added), copy=False)
    else:
        new = pd.DataFrame(added, cells.index)
    new = new if cells.columns.name is None else new.rename_axis(columns=cells.columns.name)
    return pd.concat([cells, new], axis=1)


@functools.lru_cache(maxsize=64)
def _header(*names: str) -> pd.Index:
    return pd.Index(names)


def _in_units(schema: Schema, values: np.ndarray) -> np.ndarray:
    return schema.range.exact(values) if schema.range else values + schema.origin


def _frame(header: Sequence[str], columns: list[Any]) -> pd.DataFrame:
    """Names may repeat."""
    return pd.DataFrame(dict(enumerate(columns))).set_axis(header, axis=1)


def _as_text(classes: list[str], members: np.ndarray) -> np.ndarray:
    """Each row's classes, with a bar between them. A bar within a name gets a backslash."""
    names = np.array([re.sub(r"([|\\])", r"\\\1", name) for name in classes], object)
    distinct, index = np.unique(members, axis=0, return_inverse=True)
    return np.array(["|".join(names[row]) for row in distinct], object)[index.ravel()]


def labels(schema: Schema) -> np.ndarray:
    """Booleans or whole numbers if all classes are spelled so, and otherwise text."""
    classes = list(schema.target.categories)
    if classes == ["False", "True"]:
        return np.array([False, True])
    if all(re.fullmatch("0|-?[1-9][0-9]{0,14}", name) for name in classes):
        return np.array([*map(int, classes)])
    return np.array(classes, object)
