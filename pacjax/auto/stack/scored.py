"""The predicted rows of training tasks that a combination is fitted to, and their weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.optimize` on first use, which predictions never make.

from pacjax.auto import settings
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray


class Context(NamedTuple):
    """What a combination knows of a task's context, besides the members' predictions.

    Attributes:
        size: Its number of rows.
        last, average: Its latest and its mean target.
        unrest: The mean change from row to row, with most weight on the latest.
        lowest, highest: Of its targets.
    """

    size: AnyArray
    last: AnyArray
    average: AnyArray
    unrest: AnyArray
    lowest: AnyArray
    highest: AnyArray

    @classmethod
    def of(cls, y: AnyArray, mask: AnyArray) -> "Context":
        """Of `[..., rows]` targets. Each field keeps a last axis of length one."""
        xp = namespace(y, mask)
        order = xp.argsort(mask, axis=-1, stable=True)
        y, mask = (xp.take_along_axis(a, order, axis=-1)[..., ::-1] for a in (y * mask, mask))
        size = mask.sum(axis=-1, keepdims=True)
        weights = mask[..., 1:] * settings.MEMORY ** xp.arange(y.shape[-1] - 1)
        unrest = (weights * xp.abs(xp.diff(y))).sum(axis=-1, keepdims=True)
        unrest /= xp.maximum(weights.sum(axis=-1, keepdims=True), 1)
        average = y.sum(axis=-1, keepdims=True) / xp.maximum(size, 1)
        ends = (end(xp.where(mask, y, average), axis=-1, keepdims=True) for end in (xp.min, xp.max))
        return cls(size, y[..., :1], average, unrest, *ends)

    @property
    def length(self) -> AnyArray:
        """The size on a logarithmic scale, about zero for a few rows."""
        return namespace(self).log1p(self.size.clip(max=settings.LONGEST_LENGTH)) - 1.5


class Scored(NamedTuple):
    """An entry for each predicted row.

    Attributes:
        repeats: How many of the context's targets equal this one.
        task, episode: Numbered from 0. An episode is one context of one task.
        weights: They sum to one. Each size of context has its number of tasks' share, and the empty
            context less, since few users predict from it.
    """

    y: np.ndarray
    context: Context
    repeats: np.ndarray
    task: np.ndarray
    episode: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        context: Context,
        repeats: np.ndarray,
        task: np.ndarray,
        episode: np.ndarray,
    ) -> "Scored":
        """With the weights."""
        weights = np.zeros(len(y))
        for size in np.unique(context.size):
            rows = context.size == size
            share = len(np.unique(task[rows])) * (1 if size else settings.EMPTY_CONTEXT_WEIGHT)
            weights[rows] = share / rows.sum()
        return cls(y, context, repeats, task, episode, weights / weights.sum())

    @property
    def worth(self) -> float:
        """How many independent rows these count as: between their tasks and their number."""
        num_tasks = len(np.unique(self.task))
        return float(np.sqrt(num_tasks * np.sum(self.context.size == 0)))


def likeliest(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, worth: float
) -> np.ndarray:
    """The minimiser of `worth` times a loss, given with its gradient, under a normal prior."""

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(vector)
        return worth * value + vector @ vector / 2, worth * gradient + vector

    return scipy.optimize.minimize(
        objective, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": 80}
    ).x
