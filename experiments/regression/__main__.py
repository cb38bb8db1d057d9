"""RMSE, log-likelihood and calibration of every method in every regression setting.

With --settings or --methods, only those rows of an existing --out file are replaced.
"""

import argparse
import functools
import itertools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.report import Row
from experiments.cache import cached
from experiments.parts import merged
from experiments.regression import baselines, default, grids, published, search
from experiments.regression.published import PUBLISHED_RMSE, Choice
from experiments.regression.settings import REFERENCE_PATIENTS, SETTINGS
from experiments.runner import Experiment
from pacjax import Metrics
from pacjax.environments import Splits

METHODS = ("auto", *baselines.BASELINES, *published.METHODS)
METRICS = "rmse", "log_likelihood", "coverage", "calibration_error"
# The papers take it within each task.
SCORES = {"calibration_error": "task_calibration_error"}
DECIMALS = {"log_likelihood": 2, "seconds": 0, "steps": 0}


class Preset(NamedTuple):
    """What is run, and how often.

    Attributes:
        grids: The candidates of each setting and published method that is run.
        validation_tasks: The most that score a candidate.
        is_committed: Whether what its searches chose is in `search.CHOSEN`.
        default_settings, default_options: Where the default runs, and its arguments.
    """

    seeds: int
    grids: Mapping[tuple[str, str], Sequence[grids.Grid]]
    validation_tasks: int
    is_committed: bool = False
    default_settings: tuple[str, ...] = tuple(SETTINGS)
    default_options: tuple[tuple[str, int], ...] = ()


PRESETS = {
    "quick": Preset(
        seeds=1,
        grids={("sinusoid", "marginal-likelihood-gp"): [{"steps": 100}]},
        validation_tasks=20,
        default_settings=("sleepstudy",),
        default_options=(("num_steps", 20),),
    ),
    "cpu": Preset(5, grids.CPU, validation_tasks=100, is_committed=True),
    "paper": Preset(5, grids.PAPER, validation_tasks=500),
}


def is_run(preset: Preset, setting: str, method: str) -> bool:
    """Whether the preset has this cell of the table."""
    if method == "auto":
        return setting in preset.default_settings
    if method in baselines.BASELINES:
        return baselines.applies(method, SETTINGS[setting])
    return (setting, method) in preset.grids


def searched(preset: Preset, data: Path, cache: Path | None, name: str, method: str) -> Row:
    """The search of one published method in one setting."""
    training, validation, test = SETTINGS[name].search_splits(data)
    assert validation is not None
    splits = Splits(training, validation[: preset.validation_tasks], test)
    return search.search(name, method, splits, preset.grids[name, method], cache)


def cell(preset: Preset, data: Path, name: str, method: str, choice: Choice) -> list[Row]:
    """The rows of one method in one setting. A published method runs with the settings `choice`."""
    setting = SETTINGS[name]
    splits = [setting.splits(data, seed) for seed in range(preset.seeds)]

    def row(metric: str, value: float, **more: Any) -> Row:
        return {"setting": name, "method": method, "metric": metric, "value": value, **more}

    def summary(metric: str, of_seeds: list[float]) -> Row:
        values = np.array(of_seeds)
        spread = {"spread": round(values.std(ddof=1), 5)} if len(set(values)) > 1 else {}
        return row(metric, round(values.mean(), 5), **spread, seeds=values.round(5).tolist())

    results: list[Metrics]
    if method == "auto":
        results, seconds = default.run(splits, setting.ordered, dict(preset.default_options))
        extra = [row("seconds", round(seconds, 1))]
    elif method in baselines.BASELINES:
        fit, extra = baselines.BASELINES[method], []
        results = [baselines.score(fit(setting, s.training), s.test) for s in splits]
    else:
        runner = published.METHODS[method]
        results = [
            runner.score(seed, runner.train(seed, s.training, choice), s.test, choice)
            for seed, s in enumerate(splits)
        ]
        extra = [row("steps", (published.TRAINING | choice)["steps"], chosen=choice)]
    rows = [summary(m, [r.scores[SCORES.get(m, m)].mean for r in results]) for m in METRICS]
    if (name, method) in PUBLISHED_RMSE:
        rows.insert(1, row("published_rmse", PUBLISHED_RMSE[name, method]))
    if name.startswith("physionet") and method != "auto":
        firsts = [
            np.mean(r.scores["rmse"].per_task[:REFERENCE_PATIENTS], dtype=float) for r in results
        ]
        rows.append(summary("rmse_30_tasks", firsts))
    return rows + extra


def rows_of(preset: Preset, args: argparse.Namespace, name: str, method: str) -> list[Row]:
    """A cell's rows, or with --search the row of its search."""
    print(f"{name}: {method}", file=sys.stderr)
    choice, kept = {}, f"regression.{args.preset}.{name}.{method}"
    if method in published.METHODS:
        find = functools.partial(searched, preset, args.data, args.cache, name, method)
        choice, *others = search.candidates(preset.grids[name, method])
        if args.search:
            return [find()] if others else []
        if others:
            choice = search.committed(name, method) if preset.is_committed else find()["chosen"]
        kept += f".{search.digest(choice)}"
    return cached(
        args.cache, kept, functools.partial(cell, preset, args.data, name, method, choice)
    )


def main() -> None:
    parser = Experiment("regression", __doc__, PRESETS, data="the downloads")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, help="default: all with data")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: all")
    parser.add_argument(
        "--search", action="store_true", help="choose the published methods' settings; test nothing"
    )
    args = parser.parse_args()
    preset, flags = PRESETS[args.preset], ["--search"] * args.search

    earlier = parser.earlier_rows(args, *flags) if args.settings or args.methods else []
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
    methods = [m for m in args.methods or METHODS if m in published.METHODS or not args.search]
    cells = [(n, m) for n in names for m in methods if is_run(preset, n, m)]
    if not cells:
        parser.error(f"The {args.preset} preset runs none of those. The paper preset has the most.")

    rows = []
    with parser.running(args):
        for name, method in cells:
            rows += rows_of(preset, args, name, method)
    for row in rows:
        is_small = (
            "rmse" in row["metric"] and row["metric"] != "published_rmse" and row["value"] < 0.1
        )
        row["decimals"] = 4 if is_small else DECIMALS.get(row["metric"], 3)
    rows = merged(earlier, rows, list(itertools.product(SETTINGS, METHODS)))
    parser.report(args, rows, *flags)


if __name__ == "__main__":
    main()
