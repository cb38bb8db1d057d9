"""`validate` on the training tasks of real tables, beside the error on their held-out tasks.

`python -m experiments.validation --preset quick|cpu --data DIR --out F.json`

DIR is where `experiments.comparison` cut its set `grouped`. `gap` is the estimate less the held-out
error, in standard errors of that difference, and `cost` is `validate`'s CPU time over one `fit`'s.
"""

import argparse
import json
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pacjax
from benchmarks.report import Row, write_report

QUICK_TABLES = ("dialyzer",)
DECIMALS = {"gap": 1, "cost": 1}


def held_out_error(rows: pd.DataFrame) -> tuple[float, float]:
    """The RMSE or log loss over all predicted rows, and its jackknife standard error over tasks."""
    if "label" in rows:
        probs = [rows[f"prob_{label}"].iloc[i] for i, label in enumerate(rows["target"])]
        losses, power = pd.Series(-np.log(probs), rows.index), 1.0
    else:
        losses, power = (rows["mean"] - rows["target"]) ** 2, 0.5
    tasks = losses.groupby(rows["task"])
    without = ((losses.sum() - tasks.sum()) / (len(losses) - tasks.size())) ** power
    return losses.mean() ** power, without.std(ddof=0) * np.sqrt(len(without) - 1)


def run(file: Path, shots: int, time_column: str | None) -> dict[str, float]:
    """One table's figures."""
    table = pd.read_csv(file)
    training, context, query = (
        table[table["role"] == role].drop(columns="role") for role in ("train", "context", "query")
    )
    roles: dict[str, Any] = {"task": "task", "target": "target", "order_by": time_column}
    # About as many sizes as it tries by itself.
    half = training["task"].value_counts().median()
    sizes = [shots, *(size for size in (0, 1, 2, 3, 5, 8, 12, 20, 32) if size < half)]
    began = time.process_time()
    model = pacjax.tables.fit(training, **roles)
    fitted = time.process_time()
    found = pacjax.tables.validate(training, shots=sizes, **roles)
    cost = (time.process_time() - fitted) / (fitted - began)
    scores = found.to_frame().set_index(["method", "shots", "metric"])
    estimate, error = scores.loc["model", shots, found.metric]
    held_out, held_out_se = held_out_error(model.predict(query, context))
    figures = {
        "estimate": estimate,
        "standard_error": error,
        "held_out": held_out,
        "held_out_standard_error": held_out_se,
        "gap": (estimate - held_out) / np.hypot(error, held_out_se),
        "cost": cost,
    }
    print(f"{file.stem}: {figures}", file=sys.stderr, flush=True)
    return figures


def main() -> None:
    """Run, print and write the report."""
    parser = argparse.ArgumentParser("python -m experiments.validation", description=__doc__)
    parser.add_argument("--preset", choices=("quick", "cpu", "paper"), default="quick")
    parser.add_argument("--data", type=Path, default=os.environ.get("PACJAX_DATA", "data"))
    parser.add_argument("--out", help="the JSON report")
    args, rows = parser.parse_args(), list[Row]()
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    if not (folder := args.data / "grouped").joinpath("tables.json").exists():
        parser.error(f"{folder} has no tables.json; docs/grouped.md says what goes there.")
    tables = json.loads((folder / "tables.json").read_text())
    for name in QUICK_TABLES if args.preset == "quick" else tables:
        figures = run(folder / f"{name}.csv", tables[name]["shots"], tables[name]["time"])
        method = "log loss" if tables[name]["kind"] == "label" else "RMSE"
        for metric, value in figures.items():
            row: Row = {"setting": name, "method": method, "metric": metric, "value": float(value)}
            rows.append(row | ({"decimals": DECIMALS[metric]} if metric in DECIMALS else {}))
    write_report("experiments.validation", rows, args.out, ["--preset", args.preset])


if __name__ == "__main__":
    main()
