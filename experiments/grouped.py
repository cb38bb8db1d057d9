"""The default on tables with a task column, beside the best of lme4, GPBoost and LightGBM.

`python -m experiments.grouped --preset quick|cpu|paper --data DIR --out F.json`

Each folder has CSV files with the columns `task`, `role` and `target`, a `tables.json` that gives
each one's kind of target and time column, and a `peers.json` of other models' scores. The default
is fitted to the rows with the role `train`, and predicts `query` from `context`. A ratio is to the
table's best peer, chosen with hindsight for each score.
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

SEEDS = {"quick": 1, "cpu": 5, "paper": 10}
QUICK_TABLES = "dialyzer", "outliers"
Scores = dict[str, float]


def scores(rows: pd.DataFrame) -> Scores:
    """Over all rows that `predict` returned: the RMSE or log loss, and a 95% interval's scores."""
    y = rows["target"]
    if "label" in rows:
        probs = [rows[f"prob_{label}"].iloc[i] for i, label in enumerate(y)]
        return {"error": float(-np.mean(np.log(probs)))}
    misses = np.maximum(rows["lower"] - y, 0) + np.maximum(y - rows["upper"], 0)
    return {
        "error": float(np.sqrt(np.mean((rows["mean"] - y) ** 2))),
        "interval_score": float(np.mean(rows["upper"] - rows["lower"] + 40 * misses)),
        "coverage": float(np.mean(misses == 0)),
    }


def run(file: Path, time_column: str | None, seed: int) -> dict[str, Any]:
    """The scores of one fit, its wall time, and the family that it chose."""
    table = pd.read_csv(file)
    training, context, query = (
        table[table["role"] == role].drop(columns="role") for role in ("train", "context", "query")
    )
    began = time.perf_counter()
    model = pacjax.tables.fit(
        training, task="task", target="target", order_by=time_column, seed=seed
    )
    seconds = time.perf_counter() - began
    assert model.outlook is not None
    found = scores(model.predict(query, context)) | {"fit_s": seconds}
    print(f"{file.stem}, seed {seed}: {found}", file=sys.stderr, flush=True)
    return found | {"family": model.outlook.family}


def table_rows(name: str, runs: list[dict[str, Any]], peers: dict[str, Scores]) -> list[Row]:
    """One table's figures, as means over the seeds."""
    family = max((one["family"] for one in runs), key=[one["family"] for one in runs].count)

    def row(metric: str, values: Any, decimals: int = 2, **more: Any) -> Row:
        figures = {"value": float(np.mean(values)), "seeds": np.round(values, 4).tolist()}
        return (
            {"setting": name, "method": family, "metric": metric, "decimals": decimals}
            | figures
            | more
        )

    rows = []
    for score in ("error", "interval_score"):
        if score in runs[0]:
            best = min(
                (peer for peer in peers if score in peers[peer]), key=lambda p: peers[p][score]
            )
            ratios = [one[score] / peers[best][score] for one in runs]
            rows.append(row(f"{score}_ratio", ratios, best_peer=best))
    errors = [one["error"] for one in runs]
    rows += [row("coverage", [one["coverage"] for one in runs])] if "coverage" in runs[0] else []
    rows.append(row("seed_range", np.ptp(errors) / np.mean(errors), 3))
    return [*rows, row("fit_s", [one["fit_s"] for one in runs], 1)]


def summary_rows(folder: str, rows: list[Row]) -> list[Row]:
    """Geometric means and extremes over a folder's tables, for numbers and for labels."""
    frame, found = pd.DataFrame(rows), []
    for target, part in frame.groupby(np.where(frame["method"] == "labels", "labels", "numbers")):
        of = {metric: values["value"].to_numpy() for metric, values in part.groupby("metric")}
        figures = {
            "tables": len(of["error_ratio"]),
            "mean_error_ratio": np.exp(np.log(of["error_ratio"]).mean()),
            "tables_lost": np.sum(of["error_ratio"] > 1),
            "worst_error_ratio": of["error_ratio"].max(),
        }
        if "coverage" in of:
            figures["mean_interval_score_ratio"] = np.exp(np.log(of["interval_score_ratio"]).mean())
            figures["least_coverage"] = of["coverage"].min()
        for metric, value in figures.items():
            row = {"setting": folder, "method": target, "metric": metric, "value": float(value)}
            found.append(row | {"decimals": 0 if metric.startswith("tables") else 2})
    return sorted(found, key=lambda row: row["method"] == "labels")


def main() -> None:
    """Run, print and write the report."""
    parser = Experiment("grouped", __doc__, SEEDS, data="the --folders", preset="quick")
    parser.add_argument(
        "--folders", nargs="+", default=["grouped", "awkward"], help="within --data"
    )
    args, rows = parser.parse_args(), list[Row]()
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    for folder in (args.data / name for name in args.folders):
        if not (folder / "tables.json").exists():
            parser.error(f"{folder} has no tables.json; docs/grouped.md says what goes there.")
        tables, peers = (
            json.loads((folder / f"{n}.json").read_text()) for n in ("tables", "peers")
        )
        own = []
        for name in tables if args.preset != "quick" else tables.keys() & QUICK_TABLES:
            fit = functools.partial(run, folder / f"{name}.csv", tables[name]["time"])
            runs = [
                cached(args.cache, f"grouped.{name}.{seed}", lambda: [fit(seed)])[0]  # noqa: B023
                for seed in range(SEEDS[args.preset])
            ]
            own += [row | {"folder": folder.name} for row in table_rows(name, runs, peers[name])]
        rows += own + summary_rows(folder.name, own)
    parser.report(args, rows, *(["--folders", *args.folders] if "--folders" in sys.argv else []))


if __name__ == "__main__":
    main()
