"""Training one learner on one family, and scoring it beside the family's own prior."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from experiments.learners.families import FAMILIES
from experiments.learners.methods import METHODS
from pacjax.data.task_set import join_tasks

SHOTS, QUERY_ROWS, TASKS_PER_STEP, LEARNING_RATE = (1, 5, 20), 16, 8, 6e-3
DEFAULT, PRIOR, NAIVE = "fit_auto", "true-prior", "context-mean"


class Cell(NamedTuple):
    """A method's training, on so many `tasks`, for `effort` times its steps."""

    method: str
    family: str
    tasks: int
    new_tasks: int
    effort: float = 1


def run(cell: Cell) -> list[Row]:
    """A row for each number of shots, with each output's error and the coverage."""
    family, key = FAMILIES[cell.family], jax.random.key(cell.tasks)
    new = _new_tasks(cell.family, cell.new_tasks)
    assert new.query is not None
    y, labels = new.query.y, family.noise is None
    prediction: Any = None
    if cell.method == PRIOR:
        guess = np.concatenate([family.best(task) for task in new])
    elif cell.method == NAIVE:
        guess = _context_means(new, labels * (new.num_classes or 0))
    else:
        x, targets = family.draw(np.random.default_rng(cell.tasks), cell.tasks, family.rows)
        tasks = pacjax.stack_tasks(list(zip(x, targets, strict=True)))
        learner, state = _trained(key, cell, tasks, labels)
        prediction = pacjax.predict_tasks(key, learner, state.shared, new)
        guess = prediction.probs if labels else prediction.mean
    errors, rows = _errors(np.asarray(guess), y, labels), []
    for i, shots in enumerate(SHOTS):
        row = {"setting": cell.family, "method": cell.method, "tasks": cell.tasks, "shots": shots}
        row |= {"metric": "error_ratio", "error": errors[i].round(4).tolist()}
        if prediction is not None:
            row["kept_step"] = int(state.step)
            row |= {name: round(float(a[i]), 4) for name, a in _honesty(prediction, y).items()}
        rows.append(row)
    return rows


def with_ratios(rows: list[Row]) -> list[Row]:
    """Each with its error over the true prior's, averaged over outputs, as its value."""
    best = {(row["setting"], row["shots"]): row["error"] for row in rows if row["method"] == PRIOR}
    ratios = (np.divide(row["error"], best[row["setting"], row["shots"]]).mean() for row in rows)
    return [row | {"value": round(a, 3)} for row, a in zip(rows, ratios, strict=True)]


def _trained(
    key: jax.Array, cell: Cell, tasks: pacjax.TaskSet, labels: bool
) -> tuple[pacjax.MetaLearner, pacjax.State]:
    if cell.method == DEFAULT:
        return pacjax.fit_auto(key, tasks, kind="classification" if labels else "regression")
    steps = round(METHODS[cell.method].steps * cell.effort)
    learner, optimizer = _learner(cell.method, labels), _optimizer(steps)
    with warnings.catch_warnings(action="ignore", category=pacjax.FewDrawsWarning):
        state, _ = pacjax.fit(key, learner, tasks, optimizer, steps, tasks_per_step=TASKS_PER_STEP)
    return learner, state


# Cached, so that cells of one shape share their compiled programs.
@functools.cache
def _learner(method: str, labels: bool) -> pacjax.MetaLearner:
    return METHODS[method].learner(labels)


@functools.cache
def _optimizer(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, max(steps, 1)))


@functools.cache
def _new_tasks(name: str, count: int) -> pacjax.TaskSet:
    """The same tasks and queries at each number of shots."""
    family, key = FAMILIES[name], jax.random.key(0)
    x, y = family.draw(np.random.default_rng(1), count, SHOTS[-1] + QUERY_ROWS)
    whole = pacjax.split_tasks(key, pacjax.stack_tasks(list(zip(x, y, strict=True))), SHOTS[-1])
    return join_tasks([pacjax.split_tasks(key, whole, shots) for shots in SHOTS])


def _context_means(tasks: pacjax.TaskSet, classes: int) -> np.ndarray:
    """For labels, the classes' shares by Laplace's rule."""
    ys = [task.data.y for task in tasks]
    if classes:
        ys = [np.eye(classes)[[*y, *range(classes)]] for y in ys]
    return np.repeat([y.mean(axis=0) for y in ys], QUERY_ROWS, axis=0)


def _errors(guess: np.ndarray, y: np.ndarray, labels: bool) -> np.ndarray:
    """`[shots, outputs]`: the RMSE, or for labels the mean negative log probability."""
    if labels:
        return -np.log(guess[np.arange(len(y)), y]).reshape(len(SHOTS), -1, 1).mean(1, dtype=float)
    shape = len(SHOTS), len(y) // len(SHOTS), -1
    return np.mean((guess.reshape(shape) - y.reshape(shape)) ** 2, axis=1, dtype=float) ** 0.5


def _honesty(prediction: Any, y: np.ndarray) -> dict[str, np.ndarray]:
    """What the 95% intervals cover, or by how much confidence exceeds accuracy."""
    if isinstance(prediction, pacjax.Classification):
        name, values = "overconfidence", prediction.probs.max(axis=1) - (prediction.label == y)
    else:
        name, values = "coverage", abs(prediction.cdf(y) - 0.5) <= 0.475
    return {name: np.reshape(values, (len(SHOTS), -1)).mean(axis=1)}
