"""The baseline that ignores tasks: one linear or logistic regression on all training rows.

Inputs are standardised, and their weights have a ridge penalty of one.
"""

import numpy as np
import scipy.optimize
import scipy.special

from pacjax.data import TaskSet
from pacjax.evaluation.metrics import Estimate, scores_of

# Of a larger table it sees evenly spaced rows.
_MOST_ROWS = 20_000


def fit(x: np.ndarray, y: np.ndarray, num_classes: int | None) -> np.ndarray:
    """`[1 + inputs, outputs]` weights of the inputs as they are, after the intercepts."""
    step = -(-len(y) // _MOST_ROWS)
    x, y = x[::step].astype(float), y[::step]
    mean, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    x = (x - mean) / spread
    if num_classes:
        found = _logistic(x, y[:, None] == np.arange(num_classes))
        intercepts, weights = found[0], found[1:]
    else:
        intercepts = y.mean(keepdims=True)
        weights = np.linalg.solve(x.T @ x + np.eye(len(mean)), x.T @ (y - intercepts))[:, None]
    weights = weights / spread[:, None]
    return np.vstack([intercepts - mean @ weights, weights])


def predict(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each row's number, or its probabilities."""
    outputs = weights[0] + x @ weights[1:]
    return outputs[:, 0] if weights.shape[1] == 1 else scipy.special.softmax(outputs, axis=1)


def baseline(weights: np.ndarray | None, tasks: TaskSet) -> dict[str, dict[str, Estimate]]:
    """For `Metrics.baselines`. A model file of the first format has no such weights."""
    if weights is None or tasks.query is None:
        return {}
    guess = predict(weights, np.asarray(tasks.query.x))
    return {"pooled_model": scores_of(guess, tasks.query, tasks.num_classes)}


def _logistic(x: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    x = np.column_stack([np.ones(len(x)), x])
    shape = x.shape[1], is_label.shape[1]
    # The slight penalty keeps the intercept of a class without rows finite.
    penalties = np.where(np.arange(shape[0]) > 0, 1, 1e-2)[:, None]

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights = vector.reshape(shape)
        log_probs = scipy.special.log_softmax(x @ weights, axis=1)
        gradient = x.T @ (np.exp(log_probs) - is_label) + penalties * weights
        return np.sum(penalties * weights**2) / 2 - log_probs[is_label].sum(), gradient.ravel()

    start, options = np.zeros(shape).ravel(), {"maxiter": 100, "ftol": 1e-7}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape)
