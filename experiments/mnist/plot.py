"""Guan & Lu's Figures 1 to 3, drawn from the rows."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Row
from experiments.mnist.presets import FIRST_FIGURE, OTHER_FIGURES
from experiments.mnist.tasks import NUM_TASKS, TASK_SIZE

METRICS = {
    "certificate": "certificate",
    "test_bound_estimate": '"test bound" (an estimate)',
    "error": "error of the mean network",
}
COLOURS = {"Catoni": "C0", "kl": "C1", "Amit & Meir": "C2", "Pentina & Lampert": "C3"}
STYLES = {100: "^:", 200: "o-", 300: "s--"}
# What is varied: its label, and the other quantity with the value that it keeps.
AXES = {
    "n": ("training tasks, n", "m", TASK_SIZE),
    "m": ("rows of a training task, m", "n", NUM_TASKS),
}


def plot(rows: list[Row], path: Path) -> None:
    """Save certificates and errors against the training tasks' number and size."""
    scores = [row for row in rows if "draws" in row]
    # The table of the same network gives each line its last point.
    group = scores[-1]["setting"].split("_")[0]
    scores = [row for row in scores if row["setting"].startswith(group)]
    figure = Figure(figsize=(13, 8.5), layout="constrained")
    grid = figure.subplots(len(METRICS), 4, sharex="col", sharey="row")
    columns = [(lines, varied) for lines in (FIRST_FIGURE, OTHER_FIGURES) for varied in AXES]
    for panels, (lines, varied) in zip(grid.T, columns, strict=True):
        label, other, fixed = AXES[varied]
        for axes, metric in zip(panels, METRICS, strict=True):
            for method, swaps in lines:
                wanted = {"metric": metric, "method": method, "swaps": swaps, other: fixed}
                _draw(axes, [row for row in scores if wanted.items() <= row.items()], varied)
            axes.grid(alpha=0.25)
        panels[0].set(title="200 swaps" if lines is FIRST_FIGURE else "All three environments")
        panels[-1].set(xlabel=label)
        if varied == "m" and panels[0].lines:
            panels[0].legend(fontsize="small", ncols=1 if lines is FIRST_FIGURE else 2)
    for axes, label in zip(grid[:, 0], METRICS.values(), strict=True):
        axes.set(ylabel=label, ylim=(0, None))
    figure.savefig(path, dpi=100)


def _draw(axes: Axes, line: list[Row], varied: str) -> None:
    """Means and standard errors, over the new tasks that all points of the line have."""
    if not line:
        return
    line = sorted(line, key=lambda row: row[varied])
    count = min(len(row["draws"]) for row in line)
    values = np.array([row["draws"][:count] for row in line])
    method, swaps = line[0]["method"], line[0]["swaps"]
    axes.errorbar(
        [row[varied] for row in line],
        values.mean(axis=1),
        values.std(axis=1, ddof=1) / count**0.5,
        fmt=STYLES[swaps],
        color=COLOURS[method],
        label=f"{method}, {swaps}",
        capsize=2,
        markersize=4,
    )
