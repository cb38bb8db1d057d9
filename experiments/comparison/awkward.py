"""Synthetic tables of kinds that trouble mixed models, and the predictions of their true models.

A row's latent value is a linear function of its columns, plus its task's level and slope. The true
model knows all but a new task's own effects, which it infers by importance sampling.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

NEW_TASKS, QUERIES = 150, 8
PROPOSALS, DRAWS = 20_000, 2_000


class Recipe(NamedTuple):
    """`target(latent, noise)` is a SciPy distribution, where `noise` is the task's own factor."""

    target: Callable[[np.ndarray, np.ndarray], Any]
    tasks: int = 80
    rows: int = 12
    shots: int = 5
    columns: int = 3
    relevant: int = 3
    levels: int = 1
    kind: str = "number"


def _share(latent: np.ndarray, _: np.ndarray) -> Any:
    mean = special.expit(latent - 1.5).clip(0.01, 0.99)
    return stats.beta(15 * mean, 15 * (1 - mean))


RECIPES = {
    "few_rows": Recipe(lambda m, _: stats.norm(m), 100, 6, 3, 15, 15),
    "many_columns": Recipe(lambda m, _: stats.norm(m), 100, 6, 3, 150, 5),
    "many_levels": Recipe(lambda m, _: stats.norm(m, 0.5), 100, 15, 4, 1, 1, 150),
    "own_noise": Recipe(stats.norm, 100, 24, 12, 2, 2),
    "outliers": Recipe(lambda m, _: stats.t(3, m, 0.5)),
    "skewed_prices": Recipe(lambda m, _: stats.lognorm(0.3, scale=2e5 * np.exp(m / 2))),
    "rare_counts": Recipe(lambda m, _: stats.poisson(np.exp(m / 2 - 0.5)), kind="count"),
    "shares": Recipe(_share),
}


def draw(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table and its description."""
    recipe = RECIPES[name]
    about = {"kind": recipe.kind, "shots": recipe.shots, "time": None, "slope": None}
    return _draw(name)[0], about | {"recipe": name}


def true_model(name: str) -> pd.DataFrame:
    """The mean and the 95% interval of each query."""
    recipe, (rows, shared), rng = RECIPES[name], _draw(name), np.random.default_rng(0)
    proposals, found = _effects(rng, PROPOSALS), []

    def target(part: pd.DataFrame, effects: np.ndarray) -> Any:
        level, slope, noise = effects[..., None]
        return recipe.target(shared[part.index] + level + slope * part["x0"].to_numpy(), noise)

    for _, task in rows[rows["role"] != "train"].groupby("task"):
        context, query = task.iloc[: recipe.shots], task.iloc[recipe.shots :]
        seen = target(context, proposals)
        density = seen.logpmf if recipe.kind == "count" else seen.logpdf
        weights = special.softmax(density(context["target"].to_numpy()).sum(axis=1))
        ahead = target(query, rng.choice(proposals, DRAWS, p=weights, axis=1))
        ends = np.quantile(ahead.rvs(random_state=rng), [0.025, 0.975], 0, method="inverted_cdf")
        found.append(np.column_stack([ahead.mean().mean(axis=0), *ends]))
    return pd.DataFrame(np.concatenate(found), columns=["mean", "lower", "upper"])


def _effects(rng: np.random.Generator, count: int) -> np.ndarray:
    """The levels, slopes and factors of noise of some tasks."""
    return np.array(
        [rng.normal(0, 1, count), rng.normal(0, 0.3, count), rng.lognormal(0, 0.7, count)]
    )


def _draw(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and the part of each row's latent value that all tasks share."""
    recipe, rng = RECIPES[name], np.random.default_rng(zlib.crc32(name.encode()))
    roles = [["train"] * recipe.rows] * recipe.tasks
    roles += [["context"] * recipe.shots + ["query"] * QUERIES] * NEW_TASKS
    task = np.repeat(range(len(roles)), [len(own) for own in roles])
    x = rng.normal(size=(len(task), recipe.columns)).round(3)
    shared = x[:, : recipe.relevant] @ rng.normal(0, 0.6, recipe.relevant)
    columns: dict[str, Any] = {"task": [f"t{i:03}" for i in task], "role": np.concatenate(roles)}
    columns |= {f"x{i}": column for i, column in enumerate(x.T)}
    if recipe.levels > 1:
        item = rng.integers(recipe.levels, size=len(task))
        shared += rng.normal(size=recipe.levels)[item]
        columns["item"] = [f"item {i}" for i in item]
    level, slope, noise = _effects(rng, len(roles))[:, task]
    target = recipe.target(shared + level + slope * x[:, 0], noise).rvs(random_state=rng)
    return pd.DataFrame(columns | {"target": target}), shared
