"""The default's bias and coverage on made-up tables, by family and by how new tasks differ.

`python -m experiments.stress --preset quick|cpu|paper --out F.json`

A model is fitted to ordinary tasks, and predicts new ones that have each of the `CHANGES`. Every
query row's target is drawn many times, so the scores have little noise from that. A slice's figures
pool all of its seeds and sizes of training table.
"""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.runner import Experiment

# The number of seeds, and each training table's tasks and rows of a task.
PRESETS = {
    "quick": (1, [(60, 8)]),
    "cpu": (2, [(25, 20), (150, 6)]),
    "paper": (10, [(25, 20), (150, 6), (400, 10)]),
}
# Three training tasks are a small sample, whose coverage shows only over many.
FEW_TASKS, SEEDS_OF_FEW = (3, 12), 12
_NUM_NEW, _NUM_QUERIES, _NUM_DRAWS, _NUM_ITEMS = 150, 4, 50, 15

Generator = np.random.Generator
# Each takes a generator, a linear predictor of about unit variance, and standard noise.
FAMILIES: dict[str, Callable[[Generator, np.ndarray, np.ndarray], np.ndarray]] = {
    "normal": lambda rng, line, noise: 60 + 10 * line + 3 * noise,
    "outliers": lambda rng, line, noise: line + noise / rng.chisquare(3, noise.shape) ** 0.5 / 2,
    "amounts": lambda rng, line, noise: 20 * np.exp(0.6 * line + 0.2 * noise),
    "skewed amounts": lambda rng, line, noise: np.exp(0.5 * line + 1.5 * noise),
    "mostly zeros": lambda rng, line, noise: (
        100 * np.exp(0.4 * line + noise) * (rng.random(noise.shape) < expit(0.7 * line - 1.2))
    ),
    "rare counts": lambda rng, line, noise: rng.poisson(0.1 * np.exp(0.3 * line) + 0 * noise),
    "counts": lambda rng, line, noise: rng.poisson(np.exp(1.5 + 0.7 * line + 0.3 * noise)),
    "large counts": lambda rng, line, noise: rng.poisson(np.exp(11 + 0.5 * line) + 0 * noise),
    "shares": lambda rng, line, noise: expit(1.2 * line + 0.5 * noise),
    "middling shares": lambda rng, line, noise: 0.67 + 0.06 * line + 0.02 * noise,
    "ratings": lambda rng, line, noise: np.clip(np.round(3.4 + 0.8 * line + 0.7 * noise), 1, 5),
}
DISCRETE = "mostly zeros", "rare counts", "counts", "ratings"
_CONTINUOUS = "normal", "outliers", "amounts", "middling shares"


class Change(NamedTuple):
    """How new tasks differ from the training tasks, and the families that are tried with it."""

    shots: int = 5
    new_items: bool = False
    missing: float | None = None
    shift: float = 0.0
    scale: float = 1.0
    noise: float = 1.0
    slipped: bool = False
    families: tuple[str, ...] = tuple(FAMILIES)


CHANGES = {
    "none, no context": Change(shots=0),
    "none, 1 row": Change(shots=1),
    "none": Change(),
    "unseen levels": Change(new_items=True),
    "an empty feature": Change(missing=np.nan),
    "-999 for a feature": Change(missing=-999, families=_CONTINUOUS),
    # In deviations of the training targets.
    "far above": Change(shift=12, families=("normal", "outliers", "middling shares")),
    "below zero": Change(shift=-12, families=("normal", "outliers", "middling shares")),
    "a tenth of the scale": Change(scale=0.1, families=_CONTINUOUS),
    "ten times the scale": Change(scale=10, families=_CONTINUOUS),
    "twice the noise": Change(noise=2, families=(*_CONTINUOUS, "shares", "counts")),
    "a slipped decimal point": Change(slipped=True, families=("normal", "amounts", "large counts")),
}


def _tasks(
    rng: Generator, items: np.ndarray, shape: tuple[int, int], prefix: str, item_prefix: str = "i"
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table without targets, and its linear predictor."""
    task = np.repeat(np.arange(shape[0]), shape[1])
    (x, z), item = rng.uniform(-1.7, 1.7, (2, len(task))), rng.integers(len(items), size=len(task))
    level, slope = rng.normal(size=(2, shape[0]))[:, task]
    line = (0.6 + 0.1 * slope) * x + 0.3 * np.sin(2 * z) + items[item] + 0.5 * level
    names = {"task": np.char.add(prefix, task.astype(str))}
    names["item"] = np.char.add(item_prefix, item.astype(str))
    return pd.DataFrame(names | {"x": x + 5, "z": z}), line


def run(family: str, shape: tuple[int, int], seed: int, changes: list[str]) -> list[Row]:
    """One fit, and for each change the sums from which its scores follow."""
    rng = np.random.default_rng([seed, *shape, *family.encode()])
    items, target = 0.5 * rng.normal(size=_NUM_ITEMS), functools.partial(FAMILIES[family], rng)
    table, line = _tasks(rng, items, shape, "old")
    table["y"] = target(line, rng.normal(size=len(line)))
    stated = "count" if family == "large counts" else "auto"
    model = pacjax.tables.fit(table, task="task", target="y", family=stated, seed=seed)
    threshold, found = float(np.median(table["y"])), []
    for name in changes:
        if family not in (change := CHANGES[name]).families:
            continue
        size = _NUM_NEW, change.shots + _NUM_QUERIES
        if change.new_items:
            new, line = _tasks(rng, 0.5 * rng.normal(size=300), size, "new", "other")
        else:
            new, line = _tasks(rng, items, size, "new")
        draws = target(line, change.noise * rng.normal(size=(_NUM_DRAWS, len(line))))
        draws = change.scale * draws + change.shift * table["y"].std()
        place = new.groupby("task").cumcount().to_numpy()
        new["y"] = draws[0] * np.where(change.slipped & (place == 2), 10, 1)
        is_query = place >= change.shots
        query, draws = new[is_query].drop(columns="y"), draws[:, is_query]
        query = query if change.missing is None else query.assign(x=change.missing)
        rows = model.predict(query, new[~is_query] if change.shots else None, above=threshold)
        lower, upper = rows["lower"].to_numpy(), rows["upper"].to_numpy()
        misses = np.maximum(lower - draws, 0) + np.maximum(draws - upper, 0)
        sums = {
            "predicted": rows["mean"].mean(),
            "actual": draws.mean(),
            "spread": draws.std(),
            "squared_error": np.mean((rows["mean"] - draws.mean(axis=0)) ** 2),
            "coverage": np.mean(misses == 0),
            "interval_score": np.mean(upper - lower + 40 * misses),
            "probability_gap": rows["prob_above"].mean() - np.mean(draws > threshold),
        }
        label = "three training tasks, " * (shape == FEW_TASKS) + name
        found.append({"family": family, "change": label} | {k: float(v) for k, v in sums.items()})
    return found


def scores(runs: list[Row]) -> pd.DataFrame:
    """By family and change. Errors are in deviations of the targets."""
    means = pd.DataFrame(runs).groupby(["family", "change"], sort=False).mean()
    has_total = means.index.get_level_values("family") != "outliers"
    return means[["coverage", "probability_gap"]].assign(
        total_ratio=(means["predicted"] / means["actual"]).where(has_total),
        bias=(means["predicted"] - means["actual"]) / means["spread"],
        error_from_truth=means["squared_error"] ** 0.5 / means["spread"],
        interval_score=means["interval_score"] / means["spread"],
    )


def summary_rows(table: pd.DataFrame) -> list[Row]:
    """For each change, the worst of the families."""
    rows = []
    for change, part in table.groupby("change", sort=False):
        coverage = part["coverage"].droplevel("change")
        figures = {
            "least_coverage": coverage.min(),
            "most_coverage": coverage.drop(list(DISCRETE), errors="ignore").max(),
            "least_total_ratio": part["total_ratio"].min(),
            "most_total_ratio": part["total_ratio"].max(),
            "largest_probability_gap": part["probability_gap"].abs().max(),
        }
        about = {"setting": change, "method": "all families", "decimals": 3}
        rows += [about | {"metric": name, "value": float(v)} for name, v in figures.items()]
    return rows


def main() -> None:
    """Run, print and write the report."""
    parser = Experiment("stress", __doc__, PRESETS, preset="quick")
    parser.add_argument("--first-seed", type=int, default=100, help="lower ones set the defaults")
    args, runs = parser.parse_args(), list[Row]()
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    (num_seeds, shapes), seed = PRESETS[args.preset], args.first_seed
    cases = [
        (f, s, seed + i, [*CHANGES]) for f in FAMILIES for s in shapes for i in range(num_seeds)
    ]
    if args.preset != "quick":
        few = range(seed, seed + SEEDS_OF_FEW * num_seeds)
        ordinary = [name for name in CHANGES if name.startswith("none")]
        cases += [(f, FEW_TASKS, i, ordinary) for f in ("normal", "amounts") for i in few]
    for case in cases:
        runs += cached(args.cache, "stress.{}.{}.{}".format(*case), functools.partial(run, *case))
    table = scores(runs)
    rows = [
        {"setting": change, "method": family, "metric": metric, "value": value, "decimals": 3}
        for (family, change, metric), value in table.stack().dropna().items()
    ]
    parser.report(args, rows + summary_rows(table))


if __name__ == "__main__":
    main()
