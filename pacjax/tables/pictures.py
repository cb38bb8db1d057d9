"""Plots as files."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from pacjax import plots
from pacjax.data import Data, TaskSet
from pacjax.storage.atomic import Path, require_output, write_atomically
from pacjax.tables.dates import from_days
from pacjax.tables.reading import suffix_of
from pacjax.tables.schema import Schema

_FORMATS = ".png", ".pdf", ".svg", ".jpg"
_MAX_TASKS = 4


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
    path: Path, schema: Schema, names: np.ndarray, tasks: TaskSet, prediction: Any
) -> None:
    """The first tasks' predictions along one feature."""
    assert tasks.query is not None
    count, offsets = min(len(tasks), _MAX_TASKS), tasks.query.offsets
    with plotting(path, columns=count) as panels:
        for i, axes in enumerate(panels := np.atleast_1d(panels)):
            own = jax.tree.map(lambda a, i=i: a[offsets[i] : offsets[i + 1]], prediction)
            label, x, seen = _along(schema, tasks[i].data, tasks[i].query)
            if schema.num_classes:
                plots.plot_prediction(axes, x, own)
                for line, name in zip(axes.lines, schema.target.categories, strict=True):
                    # A legend skips a label that starts with an underscore.
                    line.set(label=f" {name}", marker=".")
            else:
                own = own._replace(means=own.means.astype(float) + schema.target.centre)
                plots.plot_prediction(axes, x, own, seen)
            axes.set(title=f"{schema.task} {names[i]}", xlabel=label)
            axes.tick_params("x", labelrotation=30 * (x.dtype.kind == "M"))
        panels[0].set_ylabel(f"{'probability of ' * bool(schema.num_classes)}{schema.target.name}")
        panels[0].legend()


def _along(schema: Schema, context: Data, query: Any) -> tuple[str, np.ndarray, Data | None]:
    """The time, or the number with most values in the query, and the rows along it."""
    starts = np.cumsum([0, *(column.width for column in schema.features)])
    choices = [(c, int(i)) for c, i in zip(schema.features, starts, strict=False) if c.spread]
    if not choices:
        return "row of the query", np.arange(1, len(query.y) + 1), None
    column, i = max(
        choices, key=lambda c: (c[0].name == schema.order_by, len(np.unique(query.x[:, c[1]])))
    )
    x, seen = (rows.x[:, i].astype(float) + column.centre for rows in (query, context))
    x, seen = (from_days(x), from_days(seen)) if column.kind == "date" else (x, seen)
    return column.name, x, Data(seen, context.y + schema.target.centre)
