"""The study's figure, drawn from its rows."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import Row

METHODS = {
    "pacoh": ("PACOH, same β/m", "C0", "o-"),
    "pacoh-same-beta": ("PACOH, same β", "C9", "o--"),
    "pacmaml": ("PACMAML", "C1", "s-"),
    "reptile": ("Reptile", "C2", "^-"),
    "maml": ("MAML", "C4", "v-"),
}
TERMS = {
    "W": ("W", "C0", "o-"),
    "hyper": ("hyper-prior penalty", "C2", "^-"),
    "shift": ("shift", "C3", "v-"),
    "sum": ("their sum (no guarantee)", "k", "s-"),
    "gibbs_risk": ("Gibbs risk on new tasks", "0.5", "d:"),
}


def plot(rows: list[Row], path: Path) -> None:
    """Save the errors, and the terms of PACOH's and PACMAML's formulas, against the size."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    errors, *panels = figure.subplots(1, 3)
    sizes = sorted({row["setting"] for row in rows})

    def draw(axes: Axes, method: str, metric: str, label: str, colour: str, style: str) -> None:
        line = [row for row in rows if (row["method"], row["metric"]) == (method, metric)]
        if line:
            x, y = ([row[name] for row in line] for name in ("setting", "value"))
            bars = [row.get("spread", 0) / len(row["draws"]) ** 0.5 for row in line]
            axes.errorbar(x, y, bars, fmt=style, color=colour, label=label, capsize=2, markersize=4)

    for method, look in METHODS.items():
        draw(errors, method, "rmse", *look)
    errors.set(title="New tasks of 5 rows", ylabel="RMSE")
    for axes, method in zip(panels, ("pacoh", "pacmaml"), strict=True):
        for term, look in TERMS.items():
            draw(axes, method, term, *look)
        axes.set(
            title=f"Terms of {method.upper()}'s formula", ylabel="squared error, standard units"
        )
    panels[1].sharey(panels[0])
    for axes in figure.axes:
        axes.set(xscale="log", xlabel="rows of an observed task, m")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    errors.margins(y=0.25)
    errors.legend(fontsize="small", ncols=2, loc="upper right")
    panels[1].legend(fontsize="small")
    figure.savefig(path, dpi=110)
