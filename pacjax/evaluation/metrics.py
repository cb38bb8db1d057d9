"""Scores of a trained learner on new tasks. They are estimates; `certify` gives guarantees."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification, outlyingness, ranks, share_below
from pacjax.data import TaskSet, split_tasks
from pacjax.data.checks import require_probability
from pacjax.data.keys import fold_in
from pacjax.data.task_set import Rows
from pacjax.data.wording import aligned
from pacjax.deferred import jax
from pacjax.evaluation.baselines import DESCRIPTIONS, from_context
from pacjax.evaluation.pooling import pooled_auc, pooled_mean, pooled_ratio, root
from pacjax.evaluation.predicting import predict_tasks

CALIBRATION_LEVELS = np.linspace(0.05, 0.95, 20)
CONFIDENCE_BINS = 10
_LABELS = {
    "rmse": "RMSE, mean of the tasks' own",
    "overall_rmse": "RMSE over all rows",
    "mae": "MAE",
    "bias": "bias, predicted less actual",
    "total_ratio": "predicted total over actual",
    "accuracy": "accuracy",
    "auc": "AUC over all rows",
    "log_likelihood": "log-likelihood",
    "coverage": "{level:g}% interval coverage",
    "calibration_error": "calibration error",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """One score for each task. `float(estimate)` is their mean, with every task counted once.

    Where a score pools the tasks, each entry is that score plus the task's influence on it.
    """

    per_task: np.ndarray

    @property
    def mean(self) -> float:
        """The mean over tasks."""
        return float(self.per_task.mean())

    @property
    def standard_error(self) -> float | None:
        """Of the mean, for independent tasks. None for a single task or an infinite score."""
        if len(self.per_task) < 2 or not np.isfinite(self.mean):
            return None
        return float(self.per_task.std(ddof=1) / np.sqrt(len(self.per_task)))

    def __float__(self) -> float:
        return self.mean

    def __format__(self, spec: str) -> str:
        return format(self.mean, spec) if spec else repr(self)

    def __repr__(self) -> str:
        error = self.standard_error
        return f"{self.mean:.4g}" + ("" if error is None else f" +/- {error:.2g}")


@dataclasses.dataclass(frozen=True, eq=False)
class Metrics:
    """The result of `evaluate`. Scores that do not apply to the kind of target are None.

    Attributes:
        num_tasks, num_left_out: The tasks scored, and those too small to be.
        level: The nominal probability of the intervals.
        calibration_curve: `[points, 2]`, predicted against observed frequency over all tasks.
        log_likelihood: The mean log density, or log probability, of a target value.
        calibration_error: For numbers, the root mean square gap between 20 levels from 0.05 to
            0.95 and the share of targets below those quantiles. For labels, the expected gap
            between confidence and accuracy, in 10 bins. The tasks are pooled, with equal weights.
        task_calibration_error: The same within each task, as the papers report it. With few query
            rows it stays far above zero even for perfect calibration.
        rmse: The mean of the tasks' own, in the targets' units.
        overall_rmse: Over all rows together. Large tasks and large errors weigh more in it.
        mae: The mean absolute error.
        bias: The mean of prediction minus target, over all rows together.
        total_ratio: The predicted total over the actual one, if no target is negative and their
            total is positive.
        coverage: The share of targets inside their central interval.
        accuracy: The share of correct labels.
        auc: For two classes, the area under the ROC curve of all rows together.
        baselines: The scores of simple predictors on the same rows: "context_mean", "last_value"
            for a forecast, and for a model of a table "pooled_model", "training_mean" and
            "random_intercept".
        forecast: If contexts were random rows of a table with a time column, the `Metrics` of
            predicting each task's later rows from its first ones.
        outputs: With several outputs, the `Metrics` of each, in its own units. The scores here
            then pool them, which suits only outputs in one unit, and there is no `bias` or
            `total_ratio`.
    """

    num_tasks: int
    num_left_out: int
    level: float
    calibration_curve: np.ndarray = dataclasses.field(repr=False)
    log_likelihood: Estimate
    calibration_error: Estimate
    rmse: Estimate | None = None
    coverage: Estimate | None = None
    accuracy: Estimate | None = None
    overall_rmse: Estimate | None = None
    mae: Estimate | None = None
    auc: Estimate | None = None
    task_calibration_error: Estimate | None = None
    baselines: dict[str, dict[str, Estimate]] = dataclasses.field(default_factory=dict)
    bias: Estimate | None = None
    total_ratio: Estimate | None = None
    outputs: tuple[Metrics, ...] = ()
    forecast: Metrics | None = None

    @property
    def scores(self) -> dict[str, Estimate]:
        """The scores that apply, by name."""
        names = *_LABELS, "task_calibration_error"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def to_dict(self) -> dict[str, Any]:
        """Plain values: each score's mean by name, and its `<name>_standard_error`.

        A baseline's have its name in front, as in `context_mean_rmse`. Several outputs each have
        such a dict in the list `outputs`.
        """
        scores = self.scores | {
            f"{baseline}_{name}": score
            for baseline, own in self.baselines.items()
            for name, score in own.items()
        }
        result: dict[str, Any] = {name: score.mean for name, score in scores.items()}
        result |= {f"{name}_standard_error": s.standard_error for name, s in scores.items()}
        if self.outputs:
            result["outputs"] = [output.to_dict() for output in self.outputs]
        if self.forecast:
            result["forecast"] = self.forecast.to_dict()
        return result | {k: getattr(self, k) for k in ("level", "num_tasks", "num_left_out")}

    def __str__(self) -> str:
        left_out = f" ({self.num_left_out} left out as too small)" if self.num_left_out else ""
        tables = [f"Output {i}:\n{own._table()}" for i, own in enumerate(self.outputs)]
        title = f"Mean +/- standard error over {self.num_tasks} tasks{left_out}:"
        if self.forecast:
            tables = [f"Filling gaps, from rows picked at random:\n{self._table()}"]
            tables += [f"Forecasting later rows from the first ones:\n{self.forecast._table()}"]
        return "\n".join([title, *(tables or [self._table()])])

    def _table(self) -> str:
        rows = [["", "the model", *map(DESCRIPTIONS.__getitem__, self.baselines)]] * bool(
            self.baselines
        )
        for name in filter(self.scores.__contains__, _LABELS):
            scores = (str(own.get(name, "")) for own in (self.scores, *self.baselines.values()))
            rows.append([_LABELS[name].format(level=100 * self.level), *scores])
        return aligned(rows)


def evaluate(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    shots: int | None = None,
    *,
    ordered: bool = False,
    level: float = 0.95,
    mesh: jax.sharding.Mesh | None = None,
    origin: float = 0.0,
) -> Metrics:
    """Adapt to `shots` rows of each task and score the rest; see `split_tasks`.

    Args:
        level: The probability of the intervals whose coverage is measured.
        mesh: Devices to spread the tasks over; see `predict_tasks`.
        origin: What was subtracted from the targets, if anything. Totals count from their zero.
    """
    require_probability(level=level)
    episodes = split_tasks(key, tasks, shots, ordered=ordered)
    query = episodes.query
    assert query is not None
    prediction = predict_tasks(fold_in(key, 1), learner, shared, episodes, mesh=mesh)
    num_classes = prediction.log_probs.shape[-1] if isinstance(prediction, Classification) else None
    guesses = from_context(episodes.data, query.owners, num_classes, ordered)
    result = functools.partial(Metrics, len(episodes), len(tasks) - len(episodes), level)
    if num_classes:
        baselines = {name: scores_of(guess, query, num_classes) for name, guess in guesses.items()}
        return result(**_label_scores(prediction, query), baselines=baselines)
    y = np.asarray(query.y)
    of_targets = prediction.mean, prediction.log_prob(y), *ranks(prediction, y)

    def of_outputs(chosen: int | slice) -> Metrics:
        def columns(values: Any) -> np.ndarray:
            return np.asarray(values, np.float64).reshape(len(y), -1)[:, chosen]

        rows = dataclasses.replace(query, y=y.reshape(len(y), -1)[:, chosen])
        mean, log_probs, under, at_most = map(columns, of_targets)
        scores = _interval_scores(under, at_most, rows, level)
        scores |= scores_of(mean, rows, None, origin)
        return result(
            **scores,
            log_likelihood=Estimate(per_task(log_probs, rows)),
            baselines={k: scores_of(columns(v), rows, None, origin) for k, v in guesses.items()},
        )

    outputs = tuple(map(of_outputs, range(y[0].size))) if y[0].size > 1 else ()
    return dataclasses.replace(of_outputs(slice(None)), outputs=outputs)


def scores_of(
    guess: np.ndarray, query: Rows, num_classes: int | None, origin: float = 0.0
) -> dict[str, Estimate]:
    """Of a number for each target, or else of `[rows, classes]` probabilities."""
    y = np.asarray(query.y)
    if not num_classes:
        errors = (guess - y).reshape(len(y), -1)
        scores = {
            "rmse": Estimate(np.sqrt(per_task(errors**2, query))),
            "overall_rmse": Estimate(root(pooled_mean(np.mean(errors**2, axis=1), query.owners))),
            "mae": Estimate(per_task(np.abs(errors), query)),
        }
        if errors.shape[1] > 1:
            return scores
        scores["bias"] = Estimate(pooled_mean(errors[:, 0], query.owners))
        # Zero is rounded as the targets were.
        actual = y.ravel().astype(float) - np.asarray(-origin, np.result_type(y, np.float32))
        if actual.min() >= 0 and actual.sum() > 0:
            scores["total_ratio"] = Estimate(1 + pooled_ratio(errors[:, 0], actual, query.owners))
        return scores
    with np.errstate(divide="ignore"):
        prediction = Classification(np.log(guess))  # type: ignore[arg-type]
    scores = {
        "accuracy": Estimate(per_task(prediction.label == y, query)),
        "log_likelihood": log_likelihood(prediction, query),
    }
    auc = pooled_auc(guess[:, 1], y == 1, query.owners) if num_classes == 2 else None
    return scores if auc is None else scores | {"auc": Estimate(auc)}


def per_task(values: Any, query: Rows) -> np.ndarray:
    """Each task's mean of values given for every query row, in float64."""
    of_row = np.asarray(values, np.float64).reshape(len(query.y), -1).mean(axis=1)
    return np.bincount(query.owners, of_row) / query.sizes


def log_likelihood(prediction: Any, query: Rows) -> Estimate:
    """The mean log density of each task's query targets."""
    return Estimate(per_task(prediction.log_prob(np.asarray(query.y)), query))


def _interval_scores(
    under: np.ndarray, at_most: np.ndarray, query: Rows, level: float
) -> dict[str, Any]:
    shares = (share_below(under, at_most, level) for level in CALIBRATION_LEVELS)
    below = np.stack([per_task(share, query) for share in shares], axis=1)
    gaps = below - CALIBRATION_LEVELS
    pooled = gaps.mean(axis=0)
    return {
        "coverage": Estimate(per_task(outlyingness(under, at_most) <= level / 2, query)),
        "calibration_error": Estimate(root(np.mean(pooled * (2 * gaps - pooled), axis=1))),
        "task_calibration_error": Estimate(np.sqrt(np.mean(gaps**2, axis=1))),
        "calibration_curve": np.stack([CALIBRATION_LEVELS, below.mean(axis=0)], axis=1),
    }


def _label_scores(prediction: Classification, query: Rows) -> dict[str, Any]:
    correct = np.asarray(prediction.label) == query.y
    confidence = np.exp(np.asarray(prediction.log_probs).max(axis=-1))
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    members = [bins == b for b in np.unique(bins)]
    gaps = np.array([per_task((correct - confidence) * inside, query) for inside in members])
    probs = np.exp(np.asarray(prediction.log_probs, np.float64))
    return scores_of(probs, query, probs.shape[-1]) | {
        "log_likelihood": log_likelihood(prediction, query),
        "calibration_error": Estimate(np.sign(gaps.mean(axis=1)) @ gaps),
        "task_calibration_error": Estimate(np.abs(gaps).sum(axis=0)),
        "calibration_curve": np.array([(confidence[m].mean(), correct[m].mean()) for m in members]),
    }
