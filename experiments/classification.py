"""The default classifier on new tasks, beside logistic regressions and the context's majority.

`python -m experiments.classification --preset quick|cpu|paper --data DIR --out F.json`

Each seed holds out a third of a table's tasks. A held-out task gives some rows as its context, and
is scored on the rest. `--first-seed 100` gives the splits on which the default's settings were
chosen. The logistic regressions choose their penalties on each split's training tasks.
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.runner import Experiment
from pacjax import TaskSet

# On the intercept, and on the slopes.
PENALTIES = list(itertools.combinations_with_replacement((0.3, 2.0, 10.0, 100.0), 2))
PRESETS = {"quick": (1, 10), "cpu": (3, 40), "paper": (10, 40)}  # seeds, and steps
BINS = 10

Penalty = tuple[float, float]
Pairs = list[tuple[np.ndarray, np.ndarray]]
# `(training tasks, penalty) -> (x, y, new x) ->` log probabilities.
Baseline = Callable[[TaskSet, Penalty], Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]]


class Setting(NamedTuple):
    """`load(data folder, seed)` gives the training and the new tasks."""

    load: Callable[[Path, int], tuple[Pairs, Pairs]]
    shots: int


def _table(
    file: str, task: str, target: str, cuts: list[float], shots: int, inputs: str
) -> Setting:
    def load(data: Path, seed: int) -> tuple[Pairs, Pairs]:
        frame = pd.read_csv(data / file)
        x = pd.get_dummies(frame[inputs.split()]).to_numpy(float)
        y = np.digitize(frame[target], cuts)
        pairs = [(x[i], y[i]) for i in frame.groupby(task).indices.values()]
        pairs = [pairs[i] for i in np.random.default_rng(seed).permutation(len(pairs))]
        return pairs[len(pairs) // 3 :], pairs[: len(pairs) // 3]

    return Setting(load, shots)


def _rings(data: Path, seed: int) -> tuple[Pairs, Pairs]:
    """Three noisy rings about a centre that moves from task to task, and two useless inputs."""
    rng = np.random.default_rng(seed)

    def task() -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(40, 4))
        radius = np.linalg.norm(x[:, :2] - 0.3 * rng.normal(size=2), axis=1)
        return x, np.digitize(radius + 0.2 * rng.normal() + 0.1 * rng.logistic(size=40), [0.9, 1.6])

    return [task() for _ in range(40)], [task() for _ in range(100)]


_EXAM = "standLRT sex intake schgend schavg"
_SURVEY = (
    "hot_line ram screen_size cpu_speed hard_disk cd_rom cache color availability warranty "
    "software guarantee price"
)
SETTINGS = {
    "exam": _table("london_exam/exam.csv", "school", "normexam", [0], 10, _EXAM),
    "survey": _table(
        "computer_survey/computer_survey.csv", "respondent", "rating", [3.5, 6.5], 10, _SURVEY
    ),
    # The action level of 4 pCi/l.
    "radon": _table("radon/radon.csv", "county", "log.radon", [np.log(4)], 2, "basement uranium"),
    "sleep": _table("sleepstudy/sleepstudy.csv", "Subject", "Reaction", [300], 3, "Days"),
    "rings": Setting(_rings, 10),
}


def logistic(x: np.ndarray, y: np.ndarray, centre: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Softmax weights that minimise the summed loss plus `penalty / 2 |weights - centre|^2`."""
    width, classes = centre.shape
    ridge = np.repeat(np.repeat(penalty, [1, width - 1]), classes)
    weights = centre.copy()
    for _ in range(100):
        probs = softmax(x @ weights, axis=1)
        slope = (x.T @ (probs - np.eye(classes)[y])).ravel() + ridge * (weights - centre).ravel()
        spread = (x[:, :, None] * probs[:, None]).reshape(len(x), centre.size)
        hessian = np.kron(np.ones((width, width)), np.eye(classes)) * (
            spread.T @ np.repeat(x, classes, axis=1)
        )
        change = np.linalg.solve(hessian - spread.T @ spread + np.diag(ridge), slope)
        reach = np.abs(x @ change.reshape(centre.shape)).max(initial=0)
        weights -= change.reshape(centre.shape) / (1 + reach / 2)
        if reach < 1e-4:
            break
    return weights


def _regressions(pools: bool, adapts: bool, tasks: TaskSet, penalty: Penalty) -> Callable:
    """Fitted to all training rows, to the context, or to the context about the pooled weights."""
    rows = tasks.data
    mean, std = rows.x.mean(axis=0), np.where(rows.x.std(axis=0) > 0, rows.x.std(axis=0), 1)

    def design(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(x)), (x - mean) / std])

    centre = np.zeros((1 + len(mean), tasks.num_classes or 0))
    if pools:
        centre = logistic(design(rows.x), rows.y, centre, (1.0, 1.0) if adapts else penalty)

    def predict(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
        weights = logistic(design(x), y, centre, penalty) if adapts else centre
        return log_softmax(design(new) @ weights, axis=1)

    return predict


def _majority(tasks: TaskSet, penalty: Penalty) -> Callable:
    """The context's class counts, plus one row shared out as in training, which settles ties."""
    count = functools.partial(np.bincount, minlength=tasks.num_classes or 0)
    prior = count(tasks.data.y) / len(tasks.data.y)
    return lambda x, y, new: np.tile(np.log((count(y) + prior) / (len(y) + 1)), (len(new), 1))


BASELINES: dict[str, Baseline] = {
    "pooled then adapted": functools.partial(_regressions, True, True),
    "pooled": functools.partial(_regressions, True, False),
    "per task": functools.partial(_regressions, False, True),
    "majority": _majority,
}


def scores(log_probs: np.ndarray, episodes: TaskSet) -> dict[str, float]:
    """Accuracy and log loss count each task once. The calibration gap pools all rows."""
    query = episodes.query
    assert query is not None
    weights = 1 / query.sizes[query.owners] / len(episodes)
    correct, confidence = log_probs.argmax(axis=1) == query.y, np.exp(log_probs.max(axis=1))
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return {
        "accuracy": float(weights @ correct),
        "log_loss": float(-weights @ log_probs[np.arange(len(query.y)), query.y]),
        "calibration_gap": float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(bins)),
    }


def _baseline(name: str, training: TaskSet, episodes: TaskSet, shots: int) -> np.ndarray:
    """With the penalty of least log loss over three folds of the training tasks."""

    def predict(tasks: TaskSet, penalty: Penalty, new: TaskSet) -> np.ndarray:
        of_task = BASELINES[name](tasks, penalty)
        return np.concatenate([of_task(t.data.x, t.data.y, t.query.x) for t in new if t.query])

    folds = [np.arange(len(training)) % 3 == fold for fold in range(3)]
    held = [pacjax.split_tasks(jax.random.key(0), training[fold], shots) for fold in folds]

    def loss(penalty: Penalty) -> float:
        pairs = zip(folds, held, strict=True)
        return sum(scores(predict(training[~f], penalty, h), h)["log_loss"] for f, h in pairs)

    return predict(training, min(PENALTIES, key=loss), episodes)


def run(setting: Setting, data: Path, seed: int, num_steps: int) -> dict[str, dict[str, float]]:
    """Every method's scores on one split."""
    training, new = (pacjax.stack_tasks(pairs) for pairs in setting.load(data, seed))
    key, began = jax.random.key(seed), time.process_time()
    learner, state = pacjax.fit_auto(key, training, kind="classification", num_steps=num_steps)
    seconds = time.process_time() - began
    training, episodes = jax.device_get((training, pacjax.split_tasks(key, new, setting.shots)))
    prediction = pacjax.predict_tasks(key, learner, state.shared, episodes)
    found = {"default": scores(prediction.log_probs, episodes) | {"fit_cpu_s": seconds}}
    for name in BASELINES:
        found[name] = scores(_baseline(name, training, episodes, setting.shots), episodes)
    return found


def main() -> None:
    """Run, print and write the report."""
    parser = Experiment("classification", __doc__, PRESETS, data="the data sets", preset="quick")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    (num_seeds, num_steps), rows = PRESETS[arguments.preset], list[Row]()
    seeds = range(arguments.first_seed, arguments.first_seed + num_seeds)
    for name in arguments.settings or (["rings"] if arguments.preset == "quick" else SETTINGS):

        def measure(name: str = name) -> list[Row]:
            return [run(SETTINGS[name], arguments.data, seed, num_steps) for seed in seeds]

        runs = cached(
            arguments.cache, f"classification.{arguments.preset}.{name}.{seeds[0]}", measure
        )
        print(f"{name}: {runs[0]['default']}", file=sys.stderr, flush=True)
        for method, first in runs[0].items():
            for metric in first:
                values = [found[method][metric] for found in runs]
                row = {"setting": name, "method": method, "metric": metric, "per_seed": values}
                decimals = 0 if metric == "fit_cpu_s" else 3
                rows.append(row | {"value": float(np.mean(values)), "decimals": decimals})
    flags = ["--settings", *arguments.settings] if arguments.settings else []
    parser.report(arguments, rows, *flags, *[f"--first-seed={seeds[0]}"] * bool(seeds[0]))


if __name__ == "__main__":
    main()
