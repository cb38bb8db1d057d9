"""Tasks posed as new ones: some rows are the context, and others are to be predicted.

The stack is fitted to such episodes, and `validate` scores them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.auto import settings
from pacjax.auto import sizes as row_sizes
from pacjax.auto.roles import Roles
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
        is_extra, is_new_parent: See `Scored`.
    """

    size: int
    tasks: np.ndarray
    context: np.ndarray
    query: np.ndarray
    scored: np.ndarray
    is_extra: bool = False
    is_new_parent: bool = False

    @property
    def mask(self) -> np.ndarray:
        """Of the contexts. An empty one has one row of padding."""
        return np.full(self.context.shape, self.size > 0)


class Batch(NamedTuple):
    """The episodes of one fold's tasks in one group.

    Attributes:
        group, tasks: The group's position, and the tasks' places in it.
        places: `[tasks, rows]`, among all rows.
        mask: Which of those a sibling may know.
        numbers: The tasks', as in a `Group`.
        origin: For a backtest, the time after which nothing may be known.
    """

    fold: int
    group: int
    tasks: np.ndarray
    places: np.ndarray
    mask: np.ndarray
    numbers: np.ndarray
    episodes: list[Episodes]
    origin: float | None = None

    def in_new_parents_too(self) -> "Batch":
        """With each episode once more."""
        more = [one._replace(is_new_parent=True) for one in self.episodes if not one.is_extra]
        return self._replace(episodes=self.episodes + more)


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
    likely_times: np.ndarray | None = None,
    num_rows: int = settings.SCORED_ROWS,
) -> list[Batch]:
    """Contexts of each size, fold after fold: first rows if `ordered`, and else random ones.

    About `num_rows` are predicted for each size. Few tasks each give several random contexts.

    Args:
        likely_times: Of all rows. They add forecasts from the `usual_size`, as extra episodes.
    """
    batches = [
        Batch(fold, i, tasks, group.places[tasks], group.mask[tasks], group.tasks[tasks], [])
        for fold in range(num_folds)
        for i, group in enumerate(groups)
        if len(tasks := np.flatnonzero(group.tasks % num_folds == fold))
    ]
    lengths = np.concatenate([group.mask.sum(axis=1) for group in groups])

    def add(size: int, in_order: bool, times: np.ndarray | None = None) -> None:
        count = np.sum(lengths > size)
        repeats = 1 if in_order or not size else int(np.clip(100 // count, 1, 5))
        width = math.ceil(num_rows / (count * repeats))
        for batch in batches:
            mask = groups[batch.group].mask[batch.tasks]
            if len(tasks := np.flatnonzero(mask.sum(axis=1) > size).repeat(repeats)):
                turns = generator.random(mask[tasks].shape) + 2 * ~mask[tasks]
                if in_order:
                    keys = (batch.places if times is None else times[batch.places])[tasks]
                    ranks = np.where(mask[tasks], keys, np.inf).argsort(1, stable=True).argsort(1)
                    turns = np.where(ranks < size, ranks - size, turns)
                order, tasks = np.argsort(turns, axis=1), tasks[:, None]
                context, query = order[:, : max(size, 1)], order[:, size : size + width]
                parts = tasks, context, query, mask[tasks, query], times is not None
                batch.episodes.append(Episodes(size, *parts))

    for size in sizes:
        add(size, ordered)
    if likely_times is not None and (size := usual_size(sizes, lengths)):
        add(size, True, likely_times)
    return [batch for batch in batches if batch.episodes]


def usual_size(sizes: Sequence[int], lengths: np.ndarray) -> int:
    """The size of context to speak of: a few rows, which half of the tasks have and to spare."""
    common = (
        size for size in sizes if size <= settings.USUAL_SIZE and np.mean(lengths > size) >= 0.5
    )
    return max(common, default=min(sizes))


def scored_rows(rows: Rows, batches: list[Batch], roles: Roles) -> Scored:
    """The predicted rows, batch after batch."""
    parts, y, owners = [], rows.y.astype(float), rows.owners
    times = np.arange(len(y)) if roles.time is None else rows.x[:, roles.time].astype(float)
    size = row_sizes.of(roles.named, rows.x).astype(float)
    # A task that is far larger than the others says no more of a new one than a large task does.
    most = 2 * np.quantile(rows.sizes, 0.9, method="lower")
    for batch in batches:
        for one in batch.episodes:
            known, new = (batch.places[one.tasks, places] for places in (one.context, one.query))
            context = Context.of(y[known], size[known], times[known], one.mask)
            context = context.before(times[new], size[new])
            context = Context(*(field[one.scored] for field in context))
            own, new = np.nonzero(one.scored)[0], new[one.scored]
            repeats = np.sum((y[known][own] == y[new, None]) & one.mask[own], axis=1)
            sizes = np.minimum(rows.sizes[owners[new]], max(most, one.size + 1))
            shares = (sizes - one.size) / one.scored.sum(axis=1)[own]
            marks = (np.full(len(new), mark) for mark in (one.is_extra, one.is_new_parent))
            parts.append(Scored(y[new], context, repeats, owners[new], shares, times[new], *marks))
    return trees.map(lambda *leaves: np.concatenate(leaves), *parts)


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
