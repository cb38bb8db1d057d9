"""Regret against trials, drawn from the report's rows."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from benchmarks.report import Row
from experiments.search.study import OURS, PORTFOLIO, RANDOM, TREES, TREES_GP

STYLES = {
    RANDOM: ("0.5", ":"),
    "TPE": ("C1", "--"),
    "Optuna's GP": ("C3", "--"),
    TREES: ("C2", "-."),
    TREES_GP: ("C9", "-."),
    PORTFOLIO: ("C4", "-."),
    OURS: ("k", "-"),
}


def plot(rows: list[Row], path: Path) -> None:
    """Save a panel for each data set, of the folds that come last in the rows."""
    curves = {(row["setting"], row["method"]): row["curve"] for row in rows if "curve" in row}
    names, lines = list(dict.fromkeys(name for name, _ in curves)), {}
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    for name, axes in zip(names, panels, strict=False):
        for method, (colour, style) in STYLES.items():
            if (name, method) in curves:
                values = np.array(curves[name, method].split(), float)
                trials, width = np.arange(1, len(values) + 1), 2.2 if method == OURS else 1.3
                (lines[method],) = axes.plot(trials, values, style, color=colour, linewidth=width)
        axes.set(title=name, xlabel="trials", ylabel="regret, %", yscale="log")
        axes.set_xticks([1, 5, 10, 15, 20])
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.grid(alpha=0.25)
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    panels[-1].legend(lines.values(), lines, loc="center", frameon=False, handlelength=3)
    figure.savefig(path, dpi=100)
