"""Plots as files."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from pacjax import plots
from pacjax.certificates import Calibration
from pacjax.data import Data, TaskSet
from pacjax.storage.atomic import Path, require_output, write_atomically
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.reading import suffix_of

_FORMATS = ".png", ".pdf", ".svg", ".jpg"
_MAX_TASKS = 4


class _Band(NamedTuple):
    """Calibrated intervals, drawn in place of a prediction's own."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self.lower, self.upper


def require_plot(path: Path, *others: Path | None) -> None:
    """`require_output` for a picture. The `others` may be files yet to be written."""
    require_output(path, *others)
    if suffix_of(path) not in _FORMATS:
        raise ValueError(f"The plot's name, {path}, must end in one of {', '.join(_FORMATS)}.")
    if os.path.realpath(path) in (os.path.realpath(other) for other in others if other):
        raise ValueError(f"{path} is named for two outputs. Choose another name for the plot.")


@contextlib.contextmanager
def plotting(path: Path, rows: int = 1, columns: int = 1) -> Iterator[Any]:
    """Give one axes or a grid of them, and save the figure afterwards."""
    import matplotlib.figure

    # A dollar sign in a user's name starts no formula.
    with matplotlib.rc_context({"text.parse_math": False}):
        size = 2 + 3.3 * columns, 1 + 3 * rows
        figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
        yield figure.subplots(rows, columns, sharey=True)
        figure.savefig(picture := io.BytesIO(), format=suffix_of(path)[1:], dpi=120)
    write_atomically(path, picture.getvalue())


def plot_tasks(
    path: Path,
    schema: Schema,
    names: np.ndarray,
    tasks: TaskSet,
    prediction: Any,
    calibration: Calibration | None,
) -> None:
    """The first tasks' predictions along one feature."""
    assert tasks.query is not None
    count, offsets = min(len(tasks), _MAX_TASKS), tasks.query.offsets
    feature = _main_feature(schema, tasks.query.x, prediction)
    with plotting(path, columns=count) as panels:
        for i, axes in enumerate(panels := np.atleast_1d(panels)):
            own = jax.tree.map(lambda a, i=i: a[offsets[i] : offsets[i + 1]], prediction)
            label, x, seen = _along(schema, feature, tasks[i].data, tasks[i].query)
            if schema.num_classes:
                plots.plot_prediction(axes, x, own)
                style = "-" if len(schema.features) == 1 or schema.order_by else ""
                for line, name in zip(axes.lines, schema.target.categories, strict=True):
                    # A legend skips a label that starts with an underscore.
                    line.set(label=f" {name}", marker=".", linestyle=style)
            elif calibration:
                ends = (end + schema.origin for end in calibration.sets(own))
                band = _Band(own.mean.astype(float) + schema.origin, *ends)
                plots.plot_prediction(axes, x, band, seen, level=calibration.level)  # type: ignore[arg-type]
            else:
                plots.plot_prediction(axes, x, _moved(own, schema.origin), seen)
            axes.set(title=f"{schema.task} {names[i]}", xlabel=label)
            axes.tick_params("x", labelrotation=30 * (x.dtype.kind == "M"))
        panels[0].set_ylabel(f"{'probability of ' * bool(schema.num_classes)}{schema.target.name}")
        panels[0].legend()


def _moved(prediction: Any, origin: float) -> Any:
    """Only normal predictions, clipped or not, have an origin other than zero."""
    places = {"means", "locations", "lows", "highs"}.intersection(prediction._fields)
    return prediction._replace(**{n: getattr(prediction, n).astype(float) + origin for n in places})


def _main_feature(schema: Schema, x: np.ndarray, prediction: Any) -> tuple[Column, int] | None:
    """The time, or else the number that the predictions follow most, and its place in `x`."""
    values = np.asarray(prediction.probs if schema.num_classes else prediction.mean[:, None])
    values = values - values.mean(axis=0)

    def rank(choice: tuple[Column, int]) -> tuple[bool, float]:
        along = x[:, choice[1]].astype(float)
        strength = np.abs(along @ values).max() / along.std() if along.std() else 0.0
        return schema.is_time(choice[0]), strength

    choices = [(c, i) for c, i in zip(schema.features, schema.starts, strict=True) if c.spread]
    return max(choices, key=rank, default=None)


def _along(
    schema: Schema, feature: tuple[Column, int] | None, context: Data, query: Any
) -> tuple[str, np.ndarray, Data | None]:
    """The name of the horizontal axis, and the query's and the context's places on it."""
    if feature is None:
        return "row of the query", np.arange(1, len(query.y) + 1), None
    column, i = feature
    x, seen = (rows.x[:, i].astype(float) + column.centre for rows in (query, context))
    x, seen = (from_days(x), from_days(seen)) if column.kind == "date" else (x, seen)
    return column.name, x, Data(seen, context.y + schema.origin)
