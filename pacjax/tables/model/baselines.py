"""The baselines that learn from other tasks: their mean, and two linear or logistic regressions.

One ignores tasks. The other has a random intercept, whose variance comes from the moments of the
tasks' residuals. Inputs are standardised, and their weights have a ridge penalty of one. Where
rows have an exposure or trials, all are fitted to the target over those.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy

from pacjax.data import TaskSet
from pacjax.data.naming import stored_fields
from pacjax.data.task_set import Rows
from pacjax.evaluation.baselines import from_context
from pacjax.evaluation.metrics import Estimate, scores_of
from pacjax.tables.columns.schema import Schema

# Of a larger table they see evenly spaced tasks, and of those evenly spaced rows.
_MOST_ROWS = 20_000


@stored_fields(pooled="pooled", mean="mean", mixed="mixed", shrinkage="shrinkage")
class Baselines(NamedTuple):
    """An older model file lacks some or all.

    Attributes:
        pooled, mixed: `[1 + inputs, outputs]` weights of the inputs as they are, after the
            intercepts.
        mean: `[outputs]`, the mean target or the classes' shares.
        shrinkage: `[outputs]`, the noise's variance over the intercepts'.
    """

    pooled: np.ndarray | None = None
    mean: np.ndarray | None = None
    mixed: np.ndarray | None = None
    shrinkage: np.ndarray | None = None

    @classmethod
    def fit(cls, rows: Rows, schema: Schema) -> "Baselines":
        """To the features' inputs."""
        width, num_classes, rows = schema.width, schema.num_classes, _as_rates(rows, schema)
        mean = _targets(rows.y, num_classes).sum(axis=0) + bool(num_classes)
        mean = mean / (mean.sum() if num_classes else len(rows.y))
        step = min(len(rows.y) // _MOST_ROWS + 1, len(rows.sizes) // 100 + 1)
        rows = rows.take(np.flatnonzero(rows.sizes)[::step])
        rows = rows.keep(rows.positions % (len(rows.y) // _MOST_ROWS + 1) == 0)
        x, y = rows.x[:, :width].astype(float), _targets(rows.y, num_classes)
        centre, spread = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
        x = np.column_stack([np.ones(len(x)), (x - centre) / spread])
        pooled = mixed = _logistic(x, y > 0) if num_classes else _ridge(x, y)
        for _ in range(1 if num_classes else 3):
            shrinkage = _shrinkage(_outputs(x @ mixed), y, rows)
            if not num_classes:
                # Generalised least squares takes a share of each task's means out of its rows.
                share = (1 - np.sqrt(shrinkage / (shrinkage + rows.sizes))) / rows.sizes
                mixed = _ridge(
                    *(a - (share[:, None] * _sums(a, rows))[rows.owners] for a in (x, y))
                )

        def unscaled(found: np.ndarray) -> np.ndarray:
            weights = found[1:] / spread[:, None]
            return np.vstack([found[0] - centre @ weights, weights])

        return cls(unscaled(pooled), mean, unscaled(mixed), shrinkage)

    def predict(self, context: Rows, query: Rows, schema: Schema) -> dict[str, np.ndarray]:
        """By name, each query row's number or probabilities."""
        context, sizes = _as_rates(context, schema), schema.sizes(query.x)
        found = (
            {} if self.pooled is None else {"pooled_model": _outputs(_linear(self.pooled, query))}
        )
        if self.mixed is not None and self.mean is not None:
            known, count = _outputs(_linear(self.mixed, context)), len(self.mean)
            residuals = _targets(context.y, count * (count > 1)) - known
            levels = _sums(residuals, context) / (
                _sums(_variances(known), context) + self.shrinkage
            )
            found["training_mean"] = np.broadcast_to(self.mean, (len(query.y), count))
            found["random_intercept"] = _outputs(_linear(self.mixed, query) + levels[query.owners])
        return {
            name: sizes * guess[:, 0] if guess.shape[1] == 1 else guess
            for name, guess in found.items()
        }

    def scores(
        self, tasks: TaskSet, schema: Schema, ordered: bool
    ) -> dict[str, dict[str, Estimate]]:
        """For `Metrics.baselines`."""
        (context, query), classes = tasks.parts, tasks.num_classes
        found = of_context(context, query, schema, ordered) | self.predict(context, query, schema)
        return {name: scores_of(a, query, classes, schema.origin) for name, a in found.items()}


def of_context(context: Rows, query: Rows, schema: Schema, ordered: bool) -> dict[str, np.ndarray]:
    """`from_context`, in proportion to the rows' sizes."""
    found = from_context(context, query.owners, schema.num_classes, ordered)
    if schema.size is None:
        return found
    sizes = dataclasses.replace(context, y=schema.sizes(context.x))
    extents = from_context(sizes, query.owners, None, ordered)
    return {name: guess / extents[name] * schema.sizes(query.x) for name, guess in found.items()}


def _as_rates(rows: Rows, schema: Schema) -> Rows:
    return dataclasses.replace(rows, y=rows.y / schema.sizes(rows.x)) if schema.size else rows


def _targets(y: np.ndarray, num_classes: int | None) -> np.ndarray:
    return (y[:, None] == np.arange(num_classes) if num_classes else y[:, None]).astype(float)


def _linear(weights: np.ndarray, rows: Rows) -> np.ndarray:
    return weights[0] + np.asarray(rows.x)[:, : len(weights) - 1] @ weights[1:]


def _outputs(linear: np.ndarray) -> np.ndarray:
    return linear if linear.shape[1] == 1 else scipy.special.softmax(linear, axis=1)


def _variances(outputs: np.ndarray) -> np.ndarray:
    """Of targets, in units of a number's noise. Of two classes both levels move, so it is twice."""
    count = outputs.shape[1]
    return np.ones_like(outputs) if count == 1 else outputs * (1 - outputs) * count / (count - 1)


def _sums(values: np.ndarray, rows: Rows) -> np.ndarray:
    owners, count = rows.owners, len(rows.sizes)
    return np.stack([np.bincount(owners, column, count) for column in values.T], axis=1)


def _shrinkage(outputs: np.ndarray, y: np.ndarray, rows: Rows) -> np.ndarray:
    """The products of different rows' residuals within a task show the intercepts' variance."""

    def pairs(values: np.ndarray) -> np.ndarray:
        return np.sum(_sums(values, rows) ** 2 - _sums(values**2, rows), axis=0)

    between = np.maximum(pairs(y - outputs), 0) / (pairs(_variances(outputs)) + 1e-300)
    if y.shape[1] > 1:
        return 1 / (between + 1e-9)
    within = (y - outputs) - (_sums(y - outputs, rows) / rows.sizes[:, None])[rows.owners]
    noise = np.sum(within**2) / max(len(y) - len(rows.sizes), 1)
    return np.where(between > 0, np.clip(noise / (between + 1e-300), 1e-6, 1e9), 1e9)


def _ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(x.T @ x + np.diag(np.arange(x.shape[1]) > 0), x.T @ y)


def _logistic(x: np.ndarray, is_label: np.ndarray) -> np.ndarray:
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
