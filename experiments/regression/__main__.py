"""RMSE, log-likelihood and calibration of every method in every regression setting.

With --settings or --methods, only those rows of an existing --out file are replaced.
"""

import argparse
import functools
import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.report import Row, write_report
from experiments.cache import cached
from experiments.regression import baselines, default, published
from experiments.regression.published import PUBLISHED_RMSE, Budget
from experiments.regression.settings import SETTINGS, with_validation
from pacjax import Metrics

METHODS = ("auto", *baselines.BASELINES, *published.METHODS)
METRICS = "rmse", "log_likelihood", "coverage", "calibration_error"
# The papers take it within each task.
SCORES = {"calibration_error": "task_calibration_error"}
DECIMALS = {"log_likelihood": 2, "seconds": 0, "cpu_seconds": 0}


class Preset(NamedTuple):
    """What is run, and how often.

    Attributes:
        seeds: Of the default and the baselines.
        default_settings, default_options: Where the default runs, and its arguments.
        budgets: For each setting and published method that is run.
    """

    seeds: int
    budgets: dict[tuple[str, str], Budget]
    default_settings: tuple[str, ...] = tuple(SETTINGS)
    default_options: tuple[tuple[str, int], ...] = ()


_CPU = Budget(1, "short", steps=1500, max_rows=24, validation_tasks=50, light=True)
_PAPER = Budget(5, "full", steps=20_000, max_rows=128, validation_tasks=500)
PRESETS = {
    "quick": Preset(
        seeds=1,
        budgets={("sinusoid", "marginal-likelihood-gp"): _CPU._replace(steps=100)},
        default_settings=("sleepstudy",),
        default_options=(("num_steps", 20),),
    ),
    "cpu": Preset(
        seeds=5,
        budgets=dict.fromkeys(PUBLISHED_RMSE, _CPU)
        | {
            ("cauchy", m): _CPU._replace(seeds=5, light=m == "plain-bnn") for m in published.METHODS
        },
    ),
    "paper": Preset(5, dict.fromkeys(itertools.product(SETTINGS, published.METHODS), _PAPER)),
}


def is_run(preset: Preset, setting: str, method: str) -> bool:
    """Whether the preset has this cell of the table."""
    if method == "auto":
        return setting in preset.default_settings
    if method in baselines.BASELINES:
        return baselines.applies(method, SETTINGS[setting])
    return (setting, method) in preset.budgets


def cell(preset: Preset, data: Path, name: str, method: str) -> list[Row]:
    """The rows of one method in one setting."""
    setting, started = SETTINGS[name], time.process_time()
    splits, seeds = functools.partial(setting.splits, data), range(preset.seeds)
    print(f"{name}: {method}", file=sys.stderr)

    def row(metric: str, value: float, **more: Any) -> Row:
        return {"setting": name, "method": method, "metric": metric, "value": value, **more}

    results: list[Metrics]
    if method == "auto":
        options = dict(preset.default_options)
        results, seconds = default.run([splits(seed) for seed in seeds], setting.ordered, options)
        extra = [row("seconds", round(seconds, 1))]
    elif method in baselines.BASELINES:
        fit, extra = baselines.BASELINES[method], []
        results = [baselines.score(fit(setting, s.training), s.test) for s in map(splits, seeds)]
    else:
        results, choice = published.run(
            published.METHODS[method],
            lambda seed: with_validation(setting, splits(seed)),
            preset.budgets[name, method],
        )
        extra = [row("cpu_seconds", round(time.process_time() - started), chosen=choice)]
    rows = []
    for metric in METRICS:
        values = np.array([result.scores[SCORES.get(metric, metric)].mean for result in results])
        spread = {"spread": round(values.std(ddof=1), 5)} if len(set(values)) > 1 else {}
        rows.append(row(metric, round(values.mean(), 5), **spread, seeds=values.round(5).tolist()))
    if (name, method) in PUBLISHED_RMSE:
        rows.insert(1, row("published_rmse", PUBLISHED_RMSE[name, method]))
    return rows + extra


def merged(earlier: list[Row], rows: list[Row]) -> list[Row]:
    """The new rows and the earlier ones of other cells, in the order of the table."""

    def place(row: Row) -> tuple[int, int]:
        return list(SETTINGS).index(row["setting"]), METHODS.index(row["method"])

    replaced = set(map(place, rows))
    return sorted([row for row in earlier if place(row) not in replaced] + rows, key=place)


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.regression", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("PACJAX_DATA", "data"),
        help="the folder of downloads (default: $PACJAX_DATA, or data)",
    )
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, help="default: all with data")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: all")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished cell")
    args = parser.parse_args()
    preset, arguments = PRESETS[args.preset], ["--preset", args.preset]

    earlier = []
    if (args.settings or args.methods) and args.out and Path(args.out).exists():
        report = json.loads(Path(args.out).read_text())
        if report["command"].split()[-2:] != arguments:
            parser.error(
                f"{args.out} is from `{report['command']}`. Use that preset, or another file."
            )
        earlier = report["rows"]
    names = []
    for name in args.settings or SETTINGS:
        file = SETTINGS[name].file
        if file is None or (args.data / file).exists():
            names.append(name)
            continue
        message = f"{name} needs {args.data / file}; docs/results.md says where to get it."
        if args.settings:
            parser.error(message)
        print(f"Left out: {message}", file=sys.stderr)
    cells = [(n, m) for n in names for m in args.methods or METHODS if is_run(preset, n, m)]
    if not cells:
        parser.error(f"The {args.preset} preset runs none of those. The paper preset has the most.")

    if args.preset == "quick":
        # It is nearly all compilation.
        jax.config.update("jax_disable_most_optimizations", True)
    rows = []
    with threadpool_limits(1, "blas"):
        for name, method in cells:
            compute = functools.partial(cell, preset, args.data, name, method)
            rows += cached(args.cache, f"regression.{args.preset}.{name}.{method}", compute)
    for row in rows:
        is_small = row["metric"] == "rmse" and row["value"] < 0.1
        row["decimals"] = 4 if is_small else DECIMALS.get(row["metric"], 3)
    write_report("experiments.regression", merged(earlier, rows), args.out, arguments)


if __name__ == "__main__":
    main()
