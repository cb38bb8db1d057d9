"""`pacjax fit --method NAME` with no further flag: its error, and what its intervals cover."""

import functools
import itertools
import logging
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.regression.settings import SETTINGS
from experiments.runner import Experiment
from pacjax import TaskSet
from pacjax.tables.model.methods import METHODS

# A setting, a method and its number of seeds.
Cell = tuple[str, str, int]

_REAL = list(itertools.product(("physionet_hct", "berkeley"), METHODS))
PRESETS: dict[str, list[Cell]] = {
    "quick": [("sleepstudy", "maml", 1)],
    "cpu": [
        *((setting, method, 1) for setting, method in _REAL),
        *(("sleepstudy", method, 5) for method in ("maml", "plain-bnn")),
    ],
    "paper": [
        (setting, method, 5)
        for setting in ("physionet_hct", "berkeley", "sleepstudy")
        for method in METHODS
    ],
}


def frames(tasks: TaskSet) -> list[pd.DataFrame]:
    """A table of the tasks' rows, and one of their queries if they have any."""
    return [
        pd.DataFrame(np.asarray(part.x, float))
        .add_prefix("x")
        .assign(task=np.asarray(part.owners), y=np.asarray(part.y, float))
        for part in tasks.parts
    ]


def run(data: Path, name: str, method: str, seed: int, validation: bool) -> list[Row]:
    """One fit on the training tasks' table, scored with every new task counted once."""
    setting = SETTINGS[name]
    splits = setting.search_splits(data) if validation else setting.splits(data, seed)
    new = splits.validation if validation else splits.test
    assert new is not None
    (training,), (context, query) = frames(splits.training), frames(new)
    began = time.process_time()
    model = pacjax.tables.fit(training, task="task", target="y", method=method, seed=seed)
    seconds = time.process_time() - began
    found = model.predict(query.drop(columns="y"), context=context)
    errors = ((found["mean"] - query["y"]) ** 2).groupby(query["task"]).mean() ** 0.5
    inside = query["y"].between(found["lower"], found["upper"]).groupby(query["task"]).mean()
    return [{"rmse": errors.mean(), "coverage": inside.mean(), "cpu_seconds": seconds}]


def rows_of(name: str, method: str, runs: list[Row]) -> list[Row]:
    """The mean of each score, and its deviation if there are several seeds."""
    decimals = {"rmse": 4 if runs[0]["rmse"] < 1 else 2, "coverage": 3}
    rows = []
    for metric, places in decimals.items():
        values = [one[metric] for one in runs]
        spread = {"spread": round(np.std(values, ddof=1), 5)} if len(runs) > 1 else {}
        row = {"setting": name, "method": method, "metric": metric}
        rows.append(row | {"value": round(np.mean(values), 5), **spread, "decimals": places})
    return rows


def main() -> None:
    parser = Experiment("named", __doc__, PRESETS, data="the real panels")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="default: all")
    parser.add_argument("--validation", action="store_true", help="score the validation tasks")
    args, rows = parser.parse_args(), list[Row]()
    cells = [cell for cell in PRESETS[args.preset] if cell[1] in (args.methods or METHODS)]
    for path in {args.data / (SETTINGS[name].file or "") for name, _, _ in cells}:
        if not path.exists():
            parser.error(f"{path} is missing; docs/results.md says where to get it.")
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    for name, method, seeds in cells:
        runs = []
        for seed in range(seeds):
            kept = f"named.{name}.{method}.{seed}" + ".validation" * args.validation
            fit = functools.partial(run, args.data, name, method, seed, args.validation)
            runs += cached(args.cache, kept, fit)
        print(f"{name}: {method}: {runs}", file=sys.stderr)
        rows += rows_of(name, method, runs)
    shown = ["--validation"] * args.validation
    shown += ["--methods", *args.methods] if args.methods else []
    parser.report(args, rows, *shown)


if __name__ == "__main__":
    main()
