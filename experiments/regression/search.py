"""Choosing a published method's settings by their RMSE on validation tasks."""

import functools
import hashlib
import itertools
import json
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.report import Row
from experiments.cache import cached
from experiments.regression.grids import Grid
from experiments.regression.published import METHODS, Choice, Method
from pacjax import Shared, TaskSet
from pacjax.environments import Splits

CHOSEN = Path(__file__).parents[1] / "results" / "regression_search.json"


def candidates(grids: Sequence[Grid]) -> list[Choice]:
    """Every combination of the values in each grid, once. A lone value stands for a list of one."""
    found: list[Choice] = []
    for grid in grids:
        columns = [values if isinstance(values, tuple) else (values,) for values in grid.values()]
        choices = (dict(zip(grid, row, strict=True)) for row in itertools.product(*columns))
        found += [choice for choice in choices if choice not in found]
    return found


def search(
    setting: str, method: str, splits: Splits, grids: Sequence[Grid], cache: Path | None
) -> Row:
    """Train every candidate with the first seed, and choose the one of lowest validation RMSE.

    The row has that RMSE, the `chosen` settings, and the RMSE of all `candidates` in their order,
    with None for one that diverged.
    """
    training, validation = splits.training, splits.validation
    assert validation is not None
    choices, trials = candidates(grids), _Trials(METHODS[method], training, validation)
    errors, seconds = [], 0.0
    for choice in choices:
        name = f"regression.trial.{setting}.{method}.{digest([choice, len(validation)])}"
        (trial,) = cached(cache, name, functools.partial(trials.run, choice))
        errors.append(trial["value"])
        seconds += trial["cpu_seconds"]
    if all(error is None for error in errors):
        raise FloatingPointError(f"Every one of {choices} diverged. Add lower rates to the grid.")
    best = min(range(len(errors)), key=lambda i: math.inf if errors[i] is None else errors[i])
    where = {"setting": setting, "method": method, "metric": "validation_rmse"}
    found = {"value": errors[best], "chosen": choices[best], "candidates": errors}
    return where | found | {"cpu_seconds": round(seconds)}


def committed(setting: str, method: str) -> Choice:
    """What the search of the `cpu` preset chose."""
    rows = json.loads(CHOSEN.read_text())["rows"]
    return next(r["chosen"] for r in rows if (r["setting"], r["method"]) == (setting, method))


def digest(values: object) -> str:
    """Part of a cached file's name, which changes with these JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


class _Trials:
    """Scores candidates, and trains once for all that differ only on a new task."""

    def __init__(self, method: Method, training: TaskSet, validation: TaskSet) -> None:
        self._method, self._training, self._validation = method, training, validation
        self._trained: dict[str, Shared] = {}

    def run(self, choice: Choice) -> list[Row]:
        name, began = digest(self._method.of_training(choice)), time.process_time()
        try:
            if name not in self._trained:
                self._trained[name] = self._method.train(0, self._training, choice)
            metrics = self._method.score(0, self._trained[name], self._validation, choice)
            error = round(metrics.scores["rmse"].mean, 5)
        except FloatingPointError:
            error = None
        print(f"  {error}: {choice}", file=sys.stderr)
        return [{"value": error, "cpu_seconds": time.process_time() - began}]
