"""Plots as files."""

import contextlib
import io
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from pacjax import plots
from pacjax.data import Task, TaskSet
from pacjax.data.wording import counted
from pacjax.storage.atomic import Path, write_atomically
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.reading import suffix_of
from pacjax.tables.files.writing import require_beside

if TYPE_CHECKING:
    from pacjax.tables.model.explanation import Explanation

_FORMATS = ".png", ".pdf", ".svg", ".jpg"
_MOST_PANELS, _MOST_BARS, _HISTORY_SHOWN = 6, 60, 42
# Matplotlib's fonts are not safe from several threads.
_ONE_AT_A_TIME = threading.Lock()


def require_plot(path: Path, *others: Path | None) -> None:
    """`require_beside` for a picture. The `others` may be files yet to be written."""
    require_beside(path, *others, is_model=False)
    if suffix_of(path) not in _FORMATS:
        raise ValueError(f"The plot's name, {path}, must end in one of {', '.join(_FORMATS)}.")
    if os.path.realpath(path) in (os.path.realpath(other) for other in others if other):
        raise ValueError(f"{path} is named for two outputs. Choose another name for the plot.")


def new_figure(rows: int, columns: int, *, sharey: bool = False) -> tuple[Figure, Any]:
    """With one axes or a grid of them."""
    figure = Figure(figsize=(2 + 3.6 * columns, 1 + 3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, sharey=sharey)


def as_bytes(figure: Figure, kind: str, dpi: int = 120) -> bytes:
    """The picture in a format such as "png"."""
    with _ONE_AT_A_TIME:
        # A dollar sign in a user's name starts no formula.
        for text in figure.findobj(Text):
            text.set_parse_math(False)
        figure.savefig(picture := io.BytesIO(), format=kind, dpi=dpi)
    return picture.getvalue()


@contextlib.contextmanager
def plotting(
    path: Path | io.BytesIO, rows: int = 1, columns: int = 1, *, sharey: bool = True
) -> Iterator[Any]:
    """Give one axes or a grid of them, and save the figure afterwards. A buffer gets a PNG."""
    figure, panels = new_figure(rows, columns, sharey=sharey)
    yield panels
    if isinstance(path, io.BytesIO):
        path.write(as_bytes(figure, "png"))
    else:
        write_atomically(path, as_bytes(figure, suffix_of(path)[1:]))


def plot_explanation(path: Path, explanation: "Explanation") -> None:
    """The importances, the parts of the variance, the cycles, and the largest effects."""
    names = list(explanation.effects)[: _MOST_PANELS + 1 - len(explanation.cycles)]
    with _panels(path, 2 + len(explanation.cycles) + len(names)) as (first, second, *others):
        plots.plot_importance(first, explanation)
        shares = explanation.variance / (explanation.variance.sum() or 1)
        bars = second.barh(shares.index, shares, color=["C0", "C1", "grey"])
        second.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3)
        second.set(title="How the variance divides", xlim=(0, 1.15), xticks=[])
        second.yaxis.set_inverted(True)
        for name, cycle in explanation.cycles.items():
            axes, x = others.pop(0), cycle["value"]
            for _, rows in cycle.groupby("label") if "label" in cycle else [("", cycle)]:
                axes.fill_between(rows["value"], rows["lower"], rows["upper"], alpha=0.25)
                axes.plot(rows["value"], rows["effect"], ".-", label=f" {rows.iloc[0, -1]}")
            axes.set(title=f"Cycle of a {name}", ylabel=f"change in {explanation.outcome}"[:40])
            axes.set_xticks(x.unique()[:: x.nunique() // 8 + 1])
            if "label" in cycle:
                axes.legend()
        for axes, name in zip(others, names, strict=True):
            plots.plot_effect(axes, explanation, name)


def plot_tasks(
    path: Path | io.BytesIO,
    schema: Schema,
    names: np.ndarray,
    tasks: TaskSet,
    added: dict[str, np.ndarray],
    level: float,
    has_targets: bool = False,
) -> None:
    """The first tasks' predictions, each on its own scale.

    Args:
        added: The columns that `predict` writes, in the order of the tasks' query rows.
        has_targets: Whether those of the query are known, to be drawn too.
    """
    assert tasks.query is not None
    count, offsets = min(len(tasks), _MOST_PANELS), tasks.query.offsets
    with _panels(path, count) as panels:
        for i, axes in enumerate(panels):
            own = {name: values[offsets[i] : offsets[i + 1]] for name, values in added.items()}
            _plot_task(axes, schema, tasks[i], own, level, has_targets)
            axes.set_title(f"{schema.task} {names[i]}"[:40])
        labelled = {
            a: b for axes in panels for b, a in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        figure: Any = panels[0].figure
        figure.legend(
            labelled.values(), labelled, loc="outside lower center", ncols=4, frameon=False
        )
        which = f"the first {count} of {counted(len(tasks), 'task')}" if count < len(tasks) else ""
        figure.suptitle(", ".join(filter(None, [f"Predicted {schema.target.name}", which])))


@contextlib.contextmanager
def _panels(path: Path | io.BytesIO, count: int) -> Iterator[list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    with plotting(path, -(-count // columns), columns, sharey=False) as grid:
        for spare in np.ravel(grid)[count:]:
            spare.remove()
        yield list(np.ravel(grid)[:count])


def _plot_task(
    axes: Axes,
    schema: Schema,
    task: Task,
    own: dict[str, np.ndarray],
    level: float,
    has_targets: bool,
) -> None:
    if schema.num_classes:
        values = np.stack([own[f"prob_{name}"] for name in schema.target.categories], axis=1)
    else:
        values = own["mean"][:, None]
    x, seen, is_curve = _horizontal(axes, schema, task, values)
    order, y = np.argsort(x, kind="stable"), np.asarray(task.data.y)
    style: dict[str, Any] = {"linestyle": "-" if is_curve else ""}
    style |= {"marker": "o" if len(x) <= _MOST_BARS or not is_curve else "", "markersize": 4}
    if schema.num_classes:
        for i, name in enumerate(schema.target.categories):
            # A legend skips a label that starts with an underscore.
            axes.plot(x[order], values[order, i], color=f"C{i}", label=f" {name}", **style)
        if len(y):
            axes.scatter(seen, np.full(len(y), 1.06), c=[f"C{i}" for i in y], marker="v", s=30)
            axes.scatter([], [], color="black", marker="v", label="labels in the context")
        axes.set(ylabel="probability", ylim=(-0.03, 1.12))
        return
    ends, name = (own["lower"][order], own["upper"][order]), f"{100 * level:g}% interval"
    if is_curve:
        axes.fill_between(x[order], *ends, color="C0", alpha=0.25, linewidth=0, label=name)
    else:
        axes.vlines(x[order], *ends, alpha=0.35, linewidth=4 if len(x) <= 20 else 1, label=name)
    axes.plot(x[order], values[order, 0], color="C0", label="prediction", **style)
    if schema.roles.time is not None and is_curve and len(y) > 1 and seen.max() < x.min():
        # A long history would leave no room for its forecast.
        shown = slice(-max(2 * len(x), _HISTORY_SHOWN), None)
        axes.plot(seen[shown], y[shown] + schema.origin, "k.-", linewidth=0.8, label="history")
    elif len(y):
        axes.scatter(seen, y + schema.origin, color="black", s=18, zorder=3, label="context")
    if has_targets:
        truth = np.asarray(task.query.y) + schema.origin  # type: ignore[union-attr]
        axes.plot(x, truth, ".", color="C1", label="what happened")
    axes.set_ylabel(schema.target.name)


def _horizontal(
    axes: Axes, schema: Schema, task: Task, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Label the axis. Give the query's and the context's places on it, and if they make a curve.

    It is the time, or else the number that the task's rows follow most, of those that vary in it.
    """
    assert task.query is not None
    known, x = len(task.data.y), np.concatenate([task.data.x, task.query.x]).astype(float)
    x = x[:, : schema.width]
    if not schema.num_classes:
        values = np.concatenate([np.asarray(task.data.y)[:, None] + schema.origin, values])
    centred = x[-len(values) :] - x[-len(values) :].mean(axis=0)
    strengths = np.abs(centred.T @ values).max(axis=1) / (centred.std(axis=0) + 1e-300)
    pairs = zip(schema.features, schema.starts, strict=True)
    choices = [(c, i) for c, i in pairs if c.kind != "text" and np.ptp(x[:, i])]
    if not choices:
        axes.set(xlabel="row", xlim=(0, len(x) + 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return np.arange(known, len(x)) + 1, np.arange(known) + 1, False
    column, i = max(choices, key=lambda pair: (schema.is_time(pair[0]), strengths[pair[1]]))
    # A line between rows is true only if time orders them, or nothing else changes.
    varies, distinct = np.ptp(x[known:], axis=0) > 0, len(np.unique(x[known:, i]))
    is_curve = varies.sum() == 1 or (schema.is_time(column) and distinct == len(x) - known)
    along = x[:, i] + column.centre
    axes.set_xlabel(column.name)
    if column.kind == "date":
        along = from_days(along)
        plots.label_dates(axes)
    return along[known:], along[:known], bool(is_curve and distinct > 1)
