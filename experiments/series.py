"""The default's forecasts of new series on real panels, beside the best of ten peers.

`python -m experiments.series --preset quick|cpu|paper --data DIR --out F.json`

The folder has CSV files with the columns `task`, `date`, `role` and `target`, a `tables.json` that
gives the rows in each one's `short` and `long` context, and a `peers.json` of other models' scores.
The default is fitted to the rows with the role `train`, and predicts `query` from the end of
`context`. A ratio is to the case's best peer, chosen with hindsight for each score.
"""

import functools
import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.runner import Experiment

SEEDS = {"quick": 1, "cpu": 3, "paper": 10}
QUICK_PANELS = ("visitor_nights",)
CONTEXTS = "short", "long"
# The size of context that `fit` prints its estimates for.
PRINTED_SIZE = 5
Scores = dict[str, float]


def scores(rows: pd.DataFrame, levels: pd.Series) -> Scores:
    """Of what `predict` returned. A series' RMSE and interval score are shares of its level."""
    y, tasks = rows["target"], rows["task"]
    if not np.isfinite(rows[["mean", "lower", "upper"]]).all(axis=None):
        raise FloatingPointError("A forecast is not finite.")
    misses = (rows["lower"] - y).clip(lower=0) + (y - rows["upper"]).clip(lower=0)
    errors = ((rows["mean"] - y) ** 2).groupby(tasks).mean() ** 0.5
    intervals = (rows["upper"] - rows["lower"] + 40 * misses).groupby(tasks).mean()
    return {
        "error": float((errors / levels).mean()),
        "interval_score": float((intervals / levels).mean()),
        "coverage": float((misses == 0).mean()),
    }


def run(file: Path, about: dict[str, Any], seed: int) -> list[Scores]:
    """One fit's scores from each of `CONTEXTS`, with the coverage it promised and its wall time."""
    table = pd.read_csv(file, parse_dates=["date"]).sort_values(["task", "date"], kind="stable")
    training, context, query = (
        table[table["role"] == role].drop(columns="role") for role in ("train", "context", "query")
    )
    began = time.perf_counter()
    model = pacjax.tables.fit(training, task="task", target="target", order_by="date", seed=seed)
    shared = {"fit_s": time.perf_counter() - began}
    outlook = model.outlook
    assert outlook is not None
    usual = np.searchsorted(outlook.sizes, PRINTED_SIZE, "right") - 1
    shared["promised_coverage"] = outlook.coverages[usual]
    contexts = {name: context.groupby("task").tail(about[name]) for name in CONTEXTS}
    levels = pd.concat([contexts["long"], query]).set_index("task")["target"].abs()
    found = [
        scores(model.predict(query, rows), levels.groupby("task").mean()) | shared
        for rows in contexts.values()
    ]
    print(f"{file.stem}, seed {seed}: {found}", file=sys.stderr, flush=True)
    return found


def case_rows(panel: str, context: str, runs: pd.DataFrame, peers: dict[str, Scores]) -> list[Row]:
    """One case's figures, as means over the seeds."""

    def row(metric: str, values: pd.Series, **more: Any) -> Row:
        figures = {"value": float(values.mean()), "seeds": values.round(4).tolist(), "decimals": 2}
        return {"setting": panel, "method": context, "metric": metric} | figures | more

    rows = []
    for score in ("error", "interval_score"):
        theirs = pd.Series({peer: found.get(score) for peer, found in peers.items()}, dtype=float)
        rows.append(row(f"{score}_ratio", runs[score] / theirs.min(), best_peer=theirs.idxmin()))
    rows += [row(name, runs[name]) for name in ("coverage", "promised_coverage")]
    return [*rows, row("fit_s", runs["fit_s"], decimals=1)]


def summary_rows(rows: list[Row]) -> list[Row]:
    """Means and extremes over the cases. The means of ratios are geometric."""
    of = pd.DataFrame(rows).pivot(index=["setting", "method"], columns="metric", values="value")
    by_panel = (of["promised_coverage"] - of["coverage"]).groupby("setting").mean()
    figures = {
        "cases": len(of),
        "mean_error_ratio": np.exp(np.log(of["error_ratio"]).mean()),
        "cases_lost": np.sum(of["error_ratio"] > 1),
        "worst_error_ratio": of["error_ratio"].max(),
        "mean_interval_score_ratio": np.exp(np.log(of["interval_score_ratio"]).mean()),
        "mean_coverage": of["coverage"].mean(),
        "least_coverage": of["coverage"].min(),
        "mean_promised_coverage": of["promised_coverage"].mean(),
        "mean_coverage_gap": by_panel.abs().mean(),
    }
    return [
        {"setting": "all", "method": "both", "metric": metric, "value": float(value)}
        | {"decimals": 0 if metric.startswith("cases") else 2}
        for metric, value in figures.items()
    ]


def main() -> None:
    """Run, print and write the report."""
    parser = Experiment("series", __doc__, SEEDS, data="series/", preset="quick")
    args, rows = parser.parse_args(), list[Row]()
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    if not ((folder := args.data / "series") / "tables.json").exists():
        parser.error(f"{folder} has no tables.json; --help says what goes there.")
    panels, peers = (json.loads((folder / f"{n}.json").read_text()) for n in ("tables", "peers"))
    for name in QUICK_PANELS if args.preset == "quick" else panels:
        fit = functools.partial(run, folder / f"{name}.csv", panels[name])
        runs = [
            cached(args.cache, f"series.{name}.{seed}", functools.partial(fit, seed))
            for seed in range(SEEDS[args.preset])
        ]
        for context, own in zip(CONTEXTS, zip(*runs, strict=True), strict=True):
            case = pd.DataFrame(list(own)), peers[f"{name}/{context}"]
            rows += [row | {"part": "cases"} for row in case_rows(name, context, *case)]
    parser.report(args, rows + summary_rows(rows))


if __name__ == "__main__":
    main()
