"""What a statistician would try first. Each is fitted on the training tasks, in NumPy."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.linalg

import pacjax
from experiments.regression.settings import Setting
from pacjax import Data, Metrics, Task, TaskSet

# (context, x) -> a mean for each row of x; a predictor gives the standard deviations too
Guess = Callable[[Data, np.ndarray], np.ndarray]
Predictor = Callable[[Data, np.ndarray], tuple[np.ndarray, np.ndarray]]


def context_mean(setting: Setting, training: TaskSet) -> Predictor:
    """The mean of the new task's targets."""
    return _with_spread(lambda context, x: np.full(len(x), context.y.mean()), setting, training)


def last_value(setting: Setting, training: TaskSet) -> Predictor:
    """The target's latest known value: an input if the rows hold lags, else the context's last."""

    def guess(context: Data, x: np.ndarray) -> np.ndarray:
        return x[:, setting.lags - 1] if setting.lags else np.full(len(x), context.y[-1])

    return _with_spread(guess, setting, training)


def linear_differences(setting: Setting, training: TaskSet) -> Predictor:
    """One least-squares fit for all tasks, of the next change on the changes between the lags."""

    def changes(x: np.ndarray) -> np.ndarray:
        return np.diff(x[:, : setting.lags], axis=1)

    x, y = _floats(training.data)
    latest = setting.lags - 1
    weights = np.linalg.lstsq(changes(x), y - x[:, latest])[0]
    return _with_spread(lambda context, x: x[:, latest] + changes(x) @ weights, setting, training)


def mixed_lm(setting: Setting, training: TaskSet) -> Predictor:
    """statsmodels' linear mixed model, by REML, conditioned exactly on the new task's rows.

    Every column has a fixed effect. The intercept and `setting.slopes` have correlated random ones.
    """
    from statsmodels.regression.mixed_linear_model import MixedLM

    x, y = _floats(training.data)
    centre, scale = x.mean(axis=0), x.std(axis=0)

    def design(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(x)), (x - centre) / np.where(scale > 0, scale, 1)])

    # One-hot columns add up to the intercept, and MixedLM needs independent ones.
    basis = scipy.linalg.orth(design(x).T, rcond=1e-9)
    random = [0, *(column + 1 for column in setting.slopes)]
    model = MixedLM(y, design(x) @ basis, training.data.owners, design(x)[:, random])
    with warnings.catch_warnings():
        # It warns whenever a variance is near zero, or it moves on to the next optimiser.
        warnings.simplefilter("ignore")
        fit = model.fit(method=["bfgs", "powell"])
    fixed, covariance = basis @ fit.fe_params, np.asarray(fit.cov_re)

    def predict(context: Data, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        old, new = design(context.x), design(x)
        cross = old[:, random] @ covariance
        gain = np.linalg.solve(cross @ old[:, random].T + fit.scale * np.eye(len(old)), cross).T
        mean = new @ fixed + new[:, random] @ gain @ (context.y - old @ fixed)
        variance = np.sum(new[:, random] @ (covariance - gain @ cross) * new[:, random], axis=1)
        return mean, np.sqrt(variance + fit.scale)

    return predict


BASELINES = {
    "context-mean": context_mean,
    "last-value": last_value,
    "linear-differences": linear_differences,
    "mixed-lm": mixed_lm,
}


def applies(name: str, setting: Setting) -> bool:
    """Whether this baseline has a meaning in the setting."""
    if name == "last-value":
        return setting.is_series
    return name != "linear-differences" or setting.lags > 0


def score(predictor: Predictor, tasks: TaskSet) -> Metrics:
    """Score Gaussian predictions with `pacjax.evaluate`, so that all methods share its metrics."""

    def as_inputs(task: Task) -> Task:
        x, y = _floats(task.query)
        moments = np.column_stack(predictor(Data(*_floats(task.data)), x))
        return Task(Data(moments[:1], y[:1]), Data(moments, y))

    relayed = pacjax.stack_tasks(map(as_inputs, tasks))
    return pacjax.evaluate(jax.random.key(0), _RELAY, pacjax.Shared({}, {}), relayed)


# It reads each row's mean and standard deviation from the row's two inputs.
_RELAY = pacjax.marginal_likelihood()._replace(
    adapt=lambda key, shared, data: None,
    predict=lambda posterior, x: pacjax.Regression(x[:, :1], x[:, 1:]),
)


def _with_spread(guess: Guess, setting: Setting, training: TaskSet) -> Predictor:
    """Add one deviation for all rows: that of the guess's errors on the training tasks."""
    errors = []
    for task in setting.episodes(training):
        x, y = _floats(task.query)
        errors.append(guess(Data(*_floats(task.data)), x) - y)
    spread = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    return lambda context, x: (guess(context, x), np.full(len(x), spread))


def _floats(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(rows.x, float), np.asarray(rows.y, float)
