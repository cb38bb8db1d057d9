"""Tasks posed as new ones: some rows are the context, and others are to be predicted.

The stack is fitted to such episodes, and `validate` scores them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from pacjax.auto import settings
from pacjax.auto.samples import Group
from pacjax.auto.stack.context import Context
from pacjax.auto.stack.scored import Scored
from pacjax.data.task_set import Rows


class Episodes(NamedTuple):
    """Contexts of one size, and the rows to predict from each.

    Attributes:
        tasks: `[episodes, 1]`, places among a batch's tasks.
        context, query: `[episodes, rows]`, places in the task.
        scored: Which of the query's places are real rows.
    """

    size: int
    tasks: np.ndarray
    context: np.ndarray
    query: np.ndarray
    scored: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        """Of the contexts. An empty one has one row of padding."""
        return np.full(self.context.shape, self.size > 0)


class Batch(NamedTuple):
    """The episodes of one fold's tasks in one group.

    Attributes:
        group, tasks: The group's position, and the tasks' places in it.
        places: `[tasks, rows]`, among all rows.
    """

    fold: int
    group: int
    tasks: np.ndarray
    places: np.ndarray
    episodes: list[Episodes]


def usual_sizes(groups: list[Group]) -> list[int]:
    """Those of context that a fifth of the tasks exceed. Fewer would not speak for the others."""
    sizes = np.concatenate([group.mask.sum(axis=1) for group in groups])
    least = max(len(sizes) / 5, min(len(sizes), 3))
    return [size for size in settings.CONTEXT_SIZES if np.sum(sizes > size) >= least]


def draw(
    generator: np.random.Generator,
    groups: list[Group],
    num_folds: int,
    sizes: Sequence[int],
    ordered: bool,
    num_rows: int = settings.SCORED_ROWS,
) -> list[Batch]:
    """Contexts of each size, fold after fold: first rows if `ordered`, and else random ones.

    About `num_rows` are predicted for each size. Few tasks each give several random contexts.
    """
    batches = [
        Batch(fold, i, tasks, group.places[tasks], [])
        for fold in range(num_folds)
        for i, group in enumerate(groups)
        if len(tasks := np.flatnonzero(group.tasks % num_folds == fold))
    ]
    for size in sizes:
        count = sum(np.sum(group.mask.sum(axis=1) > size) for group in groups)
        repeats = 1 if ordered or not size else int(np.clip(100 // count, 1, 5))
        width = math.ceil(num_rows / (count * repeats))
        for batch in batches:
            mask = groups[batch.group].mask[batch.tasks]
            if len(tasks := np.flatnonzero(mask.sum(axis=1) > size).repeat(repeats)):
                turns = generator.random(mask[tasks].shape) + 2 * ~mask[tasks]
                turns[:, : size * ordered] = np.arange(-size * ordered, 0)
                order, tasks = np.argsort(turns, axis=1), tasks[:, None]
                context, query = order[:, : max(size, 1)], order[:, size : size + width]
                batch.episodes.append(Episodes(size, tasks, context, query, mask[tasks, query]))
    return [batch for batch in batches if batch.episodes]


def scored_rows(rows: Rows, batches: list[Batch]) -> Scored:
    """The predicted rows, batch after batch."""
    parts, num_episodes, y, owners = [], 0, rows.y.astype(float), rows.owners
    for batch in batches:
        for one in batch.episodes:
            known, own = y[batch.places[one.tasks, one.context]], np.nonzero(one.scored)[0]
            places = batch.places[one.tasks, one.query][one.scored]
            context = Context(*(field[own, 0] for field in Context.of(known, one.mask)))
            repeats = np.sum((known[own] == y[places, None]) & one.mask[own], axis=1)
            parts.append(Scored(y[places], context, repeats, owners[places], num_episodes + own))
            num_episodes += len(known)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def as_rows(rows: Rows, batches: list[Batch]) -> tuple[Rows, Rows]:
    """The contexts and the queries, with a task for each episode, in the order of `scored_rows`."""
    pairs = [(batch.places, one) for batch in batches for one in batch.episodes]

    def joined(parts: list[tuple[np.ndarray, np.ndarray]]) -> Rows:
        places = np.concatenate([places[mask] for places, mask in parts])
        sizes = np.concatenate([mask.sum(axis=1) for _, mask in parts])
        return Rows.from_sizes(rows.x[places], rows.y[places], sizes)

    contexts = [(places[one.tasks, one.context], one.mask) for places, one in pairs]
    queries = [(places[one.tasks, one.query], one.scored) for places, one in pairs]
    return joined(contexts), joined(queries)
