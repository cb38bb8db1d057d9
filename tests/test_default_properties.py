"""The default on mixed models of random shape: it never diverges, and its intervals cover."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pacjax

# Each takes a generator, a standard linear predictor and standard noise.
TARGETS = {
    "normal": lambda rng, line, noise: line + noise,
    "outliers": lambda rng, line, noise: line + noise / np.sqrt(rng.chisquare(3, len(line)) / 3),
    "amounts": lambda rng, line, noise: np.exp(0.7 * (line + noise)),
    "amounts with zeros": lambda rng, line, noise: np.maximum(line + noise + 0.5, 0) ** 1.5,
    "counts": lambda rng, line, noise: rng.poisson(
        np.exp(rng.uniform(-1, 3) + 0.7 * (line + noise))
    ),
    "shares": lambda rng, line, noise: expit(1.5 * (line + noise) - 1),
    "ratings": lambda rng, line, noise: np.clip(np.round(3 + line + noise), 1, 5),
}
NUM_NEW = 150


def draw(seed):
    """A table whose last tasks are new, and its kind of target."""
    rng, kind = np.random.default_rng(seed), list(TARGETS)[seed % len(TARGETS)]
    num_tasks, typical = [(12, 20), (30, 10), (90, 5)][rng.integers(3)]
    sizes = np.r_[rng.integers(1, 2 * typical, num_tasks), np.full(NUM_NEW, typical + 3)]
    task = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(task), rng.choice([1, 4, 40])))
    slopes = rng.normal(size=x.shape[1]) * (np.arange(x.shape[1]) < 5)
    level = rng.integers(rng.choice([2, 10, 120]), size=len(task))
    own = rng.normal(size=(len(sizes), 2))[task] * rng.uniform(0, 1, 2)
    line = x @ slopes + rng.normal(size=120)[level] + own[:, 0] + own[:, 1] * x[:, 0] / 2
    noise = rng.uniform(0.1, 0.8) * np.exp(rng.uniform(0, 0.5) * rng.normal(size=len(sizes)))[task]
    y = TARGETS[kind](rng, (line - line.mean()) / line.std(), noise * rng.normal(size=len(task)))
    unit = 10.0 ** rng.integers(-6, 7) if kind.startswith(("normal", "outliers", "amounts")) else 1
    table = pd.DataFrame((x + rng.normal()) * 10.0 ** rng.integers(-4, 5, x.shape[1])).add_prefix(
        "x"
    )
    table = table.assign(task=task, level=[f"level {i}" for i in level], y=y * unit)
    return table[task < num_tasks], table[task >= num_tasks], kind


@pytest.mark.parametrize("seed", range(len(TARGETS)))
def test_it_beats_the_context_mean_and_covers_within_the_targets_range(seed):
    training, new, kind = draw(seed)
    context = new.groupby("task").head(3)
    model = pacjax.tables.fit(training, task="task", target="y", seed=seed)
    rows = model.predict(new.drop(context.index), context)
    baseline = rows["task"].map(context.groupby("task")["y"].mean())
    assert np.mean((rows["mean"] - rows["y"]) ** 2) < np.mean((baseline - rows["y"]) ** 2)
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.87
    ends = rows[["lower", "upper"]].to_numpy()
    assert ends.min() >= 0 or kind in ("normal", "outliers")
    assert ends.max() <= {"shares": 1, "ratings": 5}.get(kind, np.inf)
    assert (ends % 1 == 0).all() or kind != "counts"
