"""The predicted rows of episodes, to which the stack is fitted."""

from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.auto.stack.context import Context

# Few users predict from an empty context.
_WEIGHT_OF_EMPTY = 0.3
MOST_ZEROS = 0.2


class Scored(NamedTuple):
    """An entry for each predicted row.

    Attributes:
        repeats: How many of the context's targets equal this one.
        task: Its number.
        shares: How many of its task's rows it stands for.
        time: That of its row.
        is_extra: Whether it is only reported, and nothing is fitted to it.
        is_new_parent: Whether its siblings have contexts like its own, and not all of their rows.
    """

    target: np.ndarray
    context: Context
    repeats: np.ndarray
    task: np.ndarray
    shares: np.ndarray
    time: np.ndarray
    is_extra: np.ndarray
    is_new_parent: np.ndarray

    @property
    def y(self) -> np.ndarray:
        """The target as a rate."""
        return self.target / self.context.row_size

    @property
    def are_amounts(self) -> bool:
        """Whether the targets are never negative and seldom zero, so a mean shows a task's size."""
        return bool(self.target.min() >= 0 and np.mean(self.target == 0) < MOST_ZEROS)

    def take(self, wanted: np.ndarray) -> "Scored":
        """The rows where `wanted` is true."""
        return trees.map(lambda leaf: leaf[wanted], self)

    def weights(self) -> np.ndarray:
        """They sum to one. Each size of context has its number of tasks' share."""
        weights = np.zeros(len(self.y))
        for size in np.unique(self.context.size):
            rows = self.context.size == size
            share = len(np.unique(self.task[rows])) * (1 if size else _WEIGHT_OF_EMPTY)
            weights[rows] = share / rows.sum()
        return weights / weights.sum()

    def effective_size(self) -> float:
        """How many independent rows these count as: between their tasks and their number."""
        return float(np.sqrt(len(np.unique(self.task)) * np.sum(self.context.size == 0)))
