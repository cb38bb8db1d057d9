"""From the tasks' regret curves to the report's rows."""

import numpy as np
import pandas as pd

from benchmarks.report import Row
from experiments.search.study import MISLED, OURS

TRIALS = 5, 20
# A regret of zero would otherwise make a geometric mean zero, whatever the other cells hold.
LEAST_RATIO = 0.25
FIXED, AFRESH = "fixed", "afresh"


def regrets(name: str, drawings: list[list[Row]], from_scratch: list[Row]) -> list[Row]:
    """Each method's mean regret on one data set, in the fixed folds and over the other drawings."""
    rows = []
    for folds, chosen in ((FIXED, drawings[:1]), (AFRESH, drawings[1:])):
        curves = [*from_scratch, *(row for drawing in chosen for row in drawing)] if chosen else []
        for method, curve in _means(curves).items():
            common = {"setting": name, "method": method, "folds": folds}
            rows += [common | {"metric": f"regret_{n}", "value": curve[n - 1]} for n in TRIALS]
            rows[-1]["curve"] = " ".join(f"{value:.4g}" for value in curve)
    return rows


def ratios(found: dict[str, tuple[list[list[Row]], list[Row]]]) -> list[Row]:
    """Our regret over that of each cell's best baseline: the geometric mean over all cells.

    Args:
        found: By data set, the arguments of `regrets`.
    """
    count = len(next(iter(found.values()))[0])
    groups = {"fixed folds": [0]} | {f"drawing {i}": [i] for i in range(1, count)}
    groups |= {f"drawings 1 to {count - 1} together": list(range(1, count))} if count > 2 else {}
    rows = []
    for label, chosen in groups.items():
        cells = []
        for drawings, from_scratch in found.values():
            means = _means([*from_scratch, *(row for i in chosen for row in drawings[i])])
            others = [curve for method, curve in means.items() if method not in (OURS, *MISLED)]
            at = np.subtract(TRIALS, 1)
            ours, best = means[OURS][at] + 1e-12, np.min(others, axis=0)[at] + 1e-12
            cells.append(np.log(np.maximum(ours / best, LEAST_RATIO)))
        values = {f"ratio_{n}": value for n, value in zip(TRIALS, np.mean(cells, 0), strict=True)}
        for metric, value in (values | {"ratio": np.mean(cells)}).items():
            rows.append(
                {"setting": label, "method": OURS, "metric": metric, "value": np.exp(value)}
            )
    return [row | {"decimals": 2} for row in rows]


def _means(rows: list[Row]) -> dict[str, np.ndarray]:
    curves = pd.DataFrame([row["regrets"] for row in rows], [row["method"] for row in rows])
    return {
        str(name): np.mean(own.to_numpy(), 0) for name, own in curves.groupby(level=0, sort=False)
    }
