"""Finished searches, their folds, and the regret of replaying one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

NUM_FOLDS, HISTORY_ROWS, NUM_TRIALS = 5, 500, 20


class Search(NamedTuple):
    """One task: its settings as given and with categories one-hot, and their losses."""

    name: str
    settings: pd.DataFrame
    x: np.ndarray
    loss: np.ndarray

    def rows(self, places: np.ndarray) -> "Search":
        """Only these."""
        return Search(self.name, self.settings.iloc[places], self.x[places], self.loss[places])


# `(places of the tried rows, their losses) ->` the place of the row to try next.
Policy = Callable[[list[int], np.ndarray], int]


def searches_of(table: pd.DataFrame) -> list[Search]:
    """Of a table with `task`, `loss` and the settings, sorted by name."""
    settings = table.drop(columns=["task", "loss"])
    x, loss = pd.get_dummies(settings).to_numpy(float), table["loss"].to_numpy(float)
    places = sorted(table.groupby("task").indices.items())
    return [Search(str(name), settings.iloc[i], x[i], loss[i]) for name, i in places]


def folds(searches: list[Search], drawing: int) -> Iterator[tuple[list[Search], list[Search]]]:
    """Each fold's history and new tasks. Drawing 0 keeps the order of tasks and of rows.

    The others shuffle both. Tasks of one size get the same shuffle, so that those which share their
    settings still do so in the history, as the portfolio needs.
    """

    def order(size: int) -> np.ndarray:
        shuffled = np.random.default_rng([drawing, size]).permutation(size)
        return shuffled if drawing else np.arange(size)

    tasks = [searches[i] for i in order(len(searches))]
    for fold in range(NUM_FOLDS):
        others = (task for i, task in enumerate(tasks) if i % NUM_FOLDS != fold)
        history = [task.rows(order(len(task.loss))[:HISTORY_ROWS]) for task in others]
        yield history, tasks[fold::NUM_FOLDS]


def scrambled(history: list[Search], generator: np.random.Generator) -> list[Search]:
    """With the numeric columns exchanged and some mirrored, and the categories' levels renamed."""
    settings = history[0].settings
    count = settings.select_dtypes("number").shape[1]
    x = np.concatenate([task.x for task in history])
    shares = scipy.stats.rankdata(x[:, :count], axis=0) / (len(x) + 1)
    shares = np.where(generator.random(count) < 0.5, shares, 1 - shares)
    columns = [*map(np.quantile, x.T, shares.T[generator.permutation(count)])]
    # A category's indicators end where each row has had its one.
    totals = np.cumsum(x[:, count:].sum(axis=0)) / len(x)
    for levels in np.split(x[:, count:].T, np.flatnonzero(np.isclose(totals, totals.round())) + 1):
        columns += [*generator.permutation(levels)]
    parts = np.split(np.transpose(columns), np.cumsum([len(task.x) for task in history])[:-1])
    return [task._replace(x=part) for task, part in zip(history, parts, strict=True)]


def replay(policy: Policy, task: Search) -> np.ndarray:
    """The regret after each trial, in per cent of the task's range."""
    tried: list[int] = []
    for _ in range(min(NUM_TRIALS, len(task.loss))):
        if (chosen := policy(tried, task.loss[tried])) in tried:
            raise RuntimeError(f"Row {chosen} of {task.name} was tried twice.")
        tried.append(chosen)
    return regret(np.minimum.accumulate(task.loss[tried]), task.loss)


def regret(found: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """In per cent of the range of the `losses`."""
    return 100 * (found - losses.min()) / np.ptp(losses)
