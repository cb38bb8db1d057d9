"""Every method's regret curve on every task, as rows of `method`, `task` and `regrets`."""

import functools

import numpy as np

import pacjax
from benchmarks.report import Row
from experiments.search import baselines, samplers
from experiments.search.protocol import Search, folds, replay, scrambled

RANDOM, TREES, TREES_GP, PORTFOLIO = "random", "trees", "trees and GP", "portfolio"
OURS, REVERSED, SCRAMBLED = (
    "pacjax",
    "pacjax with history reversed",
    "pacjax with history scrambled",
)
MISLED = REVERSED, SCRAMBLED


def of_random_search(searches: list[Search]) -> list[Row]:
    """Its exact expectation."""
    return [_row(RANDOM, task, baselines.random_search(task).tolist()) for task in searches]


def of_sampler(name: str, searches: list[Search], seed: int) -> list[Row]:
    """One of Optuna's, from scratch. Each task has a seed of its own."""
    return [
        _row(name, task, replay(samplers.from_scratch(name, task.settings, own), task).tolist())
        for own, task in enumerate(searches, 1000 * seed)
    ]


def of_baselines(searches: list[Search], drawing: int) -> list[Row]:
    """Those that learn from the history."""
    rows = []
    for history, new in folds(searches, drawing):
        trees, portfolio = baselines.fit_trees(history), baselines.portfolio(history)
        for task in new:
            prior = trees.predict(task.x)
            policies = {TREES: baselines.in_order(prior)}
            policies[TREES_GP] = baselines.about_a_mean(prior, task.x)
            policies |= {PORTFOLIO: portfolio(task.x)} if portfolio else {}
            rows += [_row(name, task, replay(p, task).tolist()) for name, p in policies.items()]
    return rows


def of_ours(method: str, searches: list[Search], drawing: int) -> list[Row]:
    """From the true history, or from one that makes every new task unlike all earlier ones.

    A reversed history has its best and worst exchanged. In a scrambled one, all tasks agree on a
    function of the wrong settings.
    """
    rows = []
    for fold, (history, new) in enumerate(folds(searches, drawing)):
        if method == SCRAMBLED:
            history = scrambled(history, np.random.default_rng([drawing, fold]))
        sign = -1 if method == REVERSED else 1
        prior = pacjax.search.fit([(task.x, sign * task.loss) for task in history], goal="minimize")
        for task in new:
            policy = functools.partial(_next, prior, task.x)
            rows.append(_row(method, task, replay(policy, task).tolist()))
    return rows


def _next(prior: pacjax.search.Prior, x: np.ndarray, tried: list[int], losses: np.ndarray) -> int:
    return int(pacjax.search.suggest(prior, x, (x[tried], losses))[0])


def _row(method: str, task: Search, regrets: list[float]) -> Row:
    return {"method": method, "task": task.name, "regrets": regrets}
