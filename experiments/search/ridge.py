"""A fifth set of finished searches: kernel ridge regression, tuned on each of some real tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
from scipy.spatial.distance import cdist

NUM_SETTINGS, MOST_ROWS = 300, 300
KERNELS = {
    "gaussian": lambda distances: np.exp(-(distances**2) / 2),
    "exponential": lambda distances: np.exp(-distances),
    "cauchy": lambda distances: 1 / (1 + distances**2),
}


def searches(folder: Path) -> pd.DataFrame:
    """With a task for each table of `folder` that has a numeric target, and its own settings."""
    tables = json.loads((folder / "tables.json").read_text())
    names = sorted(name for name, about in tables.items() if about["kind"] != "label")
    found = [_search(pd.read_csv(folder / f"{name}.csv"), seed) for seed, name in enumerate(names)]
    return pd.concat([rows.assign(task=name) for name, rows in zip(names, found, strict=True)])


def _search(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The loss is the squared error on one half of some rows, after a fit to the other."""
    generator = np.random.default_rng(seed)
    table = table.dropna(subset="target").sample(frac=1, random_state=seed).head(MOST_ROWS)
    features = pd.get_dummies(table.drop(columns=["task", "role", "target"])).astype(float)
    features = features.fillna(features.median()).loc[:, features.std() > 0]
    views = {"standard": features, "ranks": features.rank()}
    distances = {name: cdist(*[scipy.stats.zscore(x)] * 2) for name, x in views.items()}
    y, half = table["target"].to_numpy(float), len(table) // 2
    y = y - y[:half].mean()

    def loss(inputs: str, kernel: str, length: float, penalty: float, linear: float) -> float:
        gram = KERNELS[kernel](distances[inputs][:, :half] / length) + linear * products[:, :half]
        weights = scipy.linalg.solve(gram[:half] + penalty * np.eye(half), y[:half], assume_a="pos")
        return np.mean((gram[half:] @ weights - y[half:]) ** 2)

    products = np.inner(*[scipy.stats.zscore(features)] * 2)
    # The numbers are logarithms to base ten.
    settings = pd.DataFrame(
        {
            "inputs": generator.choice(list(views), NUM_SETTINGS),
            "kernel": generator.choice(list(KERNELS), NUM_SETTINGS),
            "length": generator.uniform(-1, 2, NUM_SETTINGS),
            "penalty": generator.uniform(-6, 2, NUM_SETTINGS),
            "linear": generator.uniform(-6, 0, NUM_SETTINGS),
        }
    )
    rows = settings.itertuples(index=False)
    return settings.assign(loss=[loss(*row[:2], *10 ** np.array(row[2:])) for row in rows])
