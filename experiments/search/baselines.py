"""Random search, and three ways to use earlier searches."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor

from experiments.search.protocol import NUM_TRIALS, Policy, Search, regret

# Of the GP about the trees: length scales over the root of the columns' number, and variances.
_GRID = list(itertools.product((0.5, 1.0, 2.0), (0.3, 1.0), (0.03, 0.3)))


def random_search(task: Search) -> np.ndarray:
    """The exact expected regret after each trial, drawing without replacement."""
    losses, size = np.sort(task.loss), len(task.loss)
    trials = np.arange(1, min(NUM_TRIALS, size) + 1)[:, None]
    none_among_best = scipy.stats.hypergeom.pmf(0, size, np.arange(size + 1), trials)
    return regret(-np.diff(none_among_best) @ losses, losses)


def fit_trees(history: list[Search]) -> HistGradientBoostingRegressor:
    """Boosted trees, on all tasks' normal scores at once."""
    scores = np.concatenate([_scores(task.loss) for task in history])
    trees = HistGradientBoostingRegressor(max_iter=200, early_stopping=False)
    return trees.fit(np.concatenate([task.x for task in history]), scores)


def in_order(values: np.ndarray) -> Policy:
    """Least first."""
    order = np.argsort(values, kind="stable")
    return lambda tried, losses: int(order[len(tried)])


def about_a_mean(prior: np.ndarray, x: np.ndarray) -> Policy:
    """Expected improvement under a GP of the tried rows' normal scores, less the `prior`.

    Its kernel is Matérn's 5/2 plus a constant, with the likeliest settings of a grid.
    """
    is_indicator = np.isin(x, (0, 1)).all(axis=0)
    x = x / np.where(is_indicator, 1, x.std(axis=0) + 1e-12)
    x = x / np.sqrt(x.var(axis=0).sum())

    def policy(tried: list[int], losses: np.ndarray) -> int:
        if not tried:
            return int(prior.argmin())
        scores, distances = _scores(losses), np.sqrt(5) * cdist(x[tried], x)
        residual = scores - prior[tried]

        def kernel(distances: np.ndarray, length: float, size: float) -> np.ndarray:
            r = distances / length
            return 1 + size * (1 + r + r**2 / 3) * np.exp(-r)

        def gram(length: float, size: float, noise: float) -> np.ndarray:
            return kernel(distances[:, tried], length, size) + noise * np.eye(len(tried))

        def misfit(setting: tuple[float, float, float]) -> float:
            matrix = gram(*setting)
            return residual @ np.linalg.solve(matrix, residual) + np.linalg.slogdet(matrix)[1]

        length, size, noise = min(_GRID, key=misfit)
        cross = kernel(distances, length, size)
        weights = np.linalg.inv(gram(length, size, noise)) @ cross
        mean, std = prior + residual @ weights, np.sqrt(1 + size - np.sum(weights * cross, axis=0))
        z = (mean[tried].min() - mean) / std
        improvement = std * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z))
        improvement[tried] = -np.inf
        return int(improvement.argmax())

    return policy


def portfolio(history: list[Search]) -> Callable[[np.ndarray], Policy] | None:
    """Greedily, the settings that most lower the earlier tasks' mean regret.

    Returns None unless the tasks share their settings. One that a task lacks counts as its worst.
    """
    columns = [
        pd.Series(regret(task.loss, task.loss), [row.tobytes() for row in task.x])
        for task in history
    ]
    regrets = pd.concat([c[~c.index.duplicated()] for c in columns], axis=1)
    if regrets.isna().to_numpy().mean() > 0.5:
        return None

    def among(x: np.ndarray) -> Policy:
        table = regrets.reindex([row.tobytes() for row in x]).fillna(100).to_numpy()

        def policy(tried: list[int], losses: np.ndarray) -> int:
            reached = table[tried].min(axis=0, initial=100)
            # Once nothing helps any earlier task, the best on average come next.
            costs = np.minimum(table, reached).mean(axis=1) + 1e-9 * table.mean(axis=1)
            costs[tried] = np.inf
            return int(costs.argmin())

        return policy

    return among


def _scores(losses: np.ndarray) -> np.ndarray:
    return scipy.stats.norm.ppf((scipy.stats.rankdata(losses) - 0.5) / len(losses))
