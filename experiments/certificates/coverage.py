"""Repeated calibrations: how well a wrong model then covers, and what they cost a right one.

True coverage is measured on fresh tasks, by scores that are written here apart from the library's.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats
from tqdm import trange

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.certificates import uneven
from experiments.certificates.uneven import SHOTS, UNTRAINED

LEVEL, DELTA = 0.95, 0.05
GUARANTEES = {"on average": None, "with delta": DELTA}
# The calibration tasks of the wrong models, and of the right one.
WRONG_TASKS, RIGHT_TASKS = 100, 200
_FRESH_AT_ONCE = 2000


class Preset(NamedTuple):
    repetitions: int
    fresh_tasks: int


PRESETS = {"quick": Preset(2, 2000), "cpu": Preset(500, 100_000), "paper": Preset(5000, 200_000)}


def scores_of(key: jax.Array, kind: str, episodes: Any) -> np.ndarray:
    """For each query row, the least threshold at which the wrong model covers it."""
    found = pacjax.predict_tasks(key, uneven.WRONG[kind], UNTRAINED, episodes)
    y = episodes.query.y
    if kind == "numbers":
        return abs(y - found.mean) / found.std / stats.norm.ppf((1 + LEVEL) / 2)
    own = found.log_prob(y)
    return np.where(own == found.log_probs.max(axis=1), 0, -own)


def true_coverage(kind: str, ordered: bool, num_tasks: int) -> tuple[Callable[..., Any], float]:
    """A function from thresholds to their coverage, and that of the model's own sets."""
    generator, scores, weights, own = np.random.default_rng(0), [], [], []
    for key in jax.random.split(jax.random.key(0), num_tasks // _FRESH_AT_ONCE):
        tasks = uneven.drifting(generator, _FRESH_AT_ONCE, kind)
        episodes: Any = pacjax.split_tasks(key, tasks, SHOTS, ordered=ordered)
        scores.append(scores_of(key, kind, episodes))
        weights.append(1 / episodes.query.sizes[episodes.query.owners] / num_tasks)
        # A model's own set has the labels to which it gives at least 1 - LEVEL.
        own.append(scores[-1] <= (1 if kind == "numbers" else -math.log(1 - LEVEL)))
    score, weight = np.concatenate(scores), np.concatenate(weights)
    order = np.argsort(score)
    ordered_scores, shares = score[order], np.append(0, np.cumsum(weight[order]))

    def coverage(thresholds: list[float]) -> np.ndarray:
        return shares[np.searchsorted(ordered_scores, thresholds, side="right")]

    return coverage, float(weight @ np.concatenate(own))


def pooled_threshold(scores: np.ndarray, delta: float | None) -> float:
    """Split conformal prediction, or its tolerance limit, as if all rows were independent."""
    count = len(scores)
    rank = (count + 1) * LEVEL if delta is None else stats.binom.ppf(1 - delta, count, LEVEL) + 1
    return float(np.sort(scores)[math.ceil(rank) - 1])


def wrong_model(kind: str, context: str, preset: Preset) -> list[Row]:
    """The true coverage after each calibration, by tasks and by pooled rows."""
    ordered, setting = context == "first", f"{kind}, {context} rows"
    generator, thresholds = np.random.default_rng(1), collections.defaultdict(list)
    for repetition in trange(preset.repetitions, desc=setting):
        key, tasks = jax.random.key(repetition), uneven.drifting(generator, WRONG_TASKS, kind)
        arguments = key, uneven.WRONG[kind], UNTRAINED, tasks, SHOTS
        scores = scores_of(key, kind, pacjax.split_tasks(key, tasks, SHOTS, ordered=ordered))
        for name, delta in GUARANTEES.items():
            model = pacjax.calibrate(*arguments, level=LEVEL, delta=delta, ordered=ordered)
            thresholds[name].append(model.calibration.threshold)
            thresholds[f"pooled rows, {name}"].append(pooled_threshold(scores, delta))
    coverage, own = true_coverage(kind, ordered, preset.fresh_tasks)
    rows = [_row(setting, "uncalibrated", "coverage", own)]
    for method in sorted(thresholds):
        found = coverage(thresholds[method])
        rows += [
            _row(setting, method, "coverage", found.mean(), spread=float(stats.sem(found))),
            _row(setting, method, "below_level", np.mean(found < LEVEL)),
        ]
    return rows


def right_model(queries: str, preset: Preset) -> list[Row]:
    """By how much calibration widens intervals that were exact."""
    generator, growths = np.random.default_rng(2), collections.defaultdict(list)
    setting = f"exact model, {queries}"
    for repetition in trange(preset.repetitions, desc=setting):
        sizes = uneven.sizes(generator, RIGHT_TASKS)
        tasks = uneven.steady(generator, sizes if queries == "unequal" else 0 * sizes + SHOTS + 1)
        arguments = jax.random.key(repetition), uneven.RIGHT, UNTRAINED, tasks, SHOTS
        for name, delta in GUARANTEES.items():
            model = pacjax.calibrate(*arguments, level=LEVEL, delta=delta)
            growths[name].append(model.calibration.threshold - 1)
    return [
        _row(setting, method, metric, value)
        for method, found in growths.items()
        for metric, value in (("growth", np.mean(found)), ("growth_q95", np.quantile(found, 0.95)))
    ]


def all_rows(name: str, cache: Path | None) -> list[Row]:
    preset, rows = PRESETS[name], []
    for kind, context in itertools.product(uneven.WRONG, ("random", "first")):
        compute = functools.partial(wrong_model, kind, context, preset)
        rows += cached(cache, f"coverage.{name}.{kind}.{context}", compute)
    for queries in ("unequal", "one query"):
        compute = functools.partial(right_model, queries, preset)
        rows += cached(cache, f"coverage.{name}.exact.{queries}", compute)
    return rows


def _row(setting: str, method: str, metric: str, value: Any, **more: float) -> Row:
    decimals = 4 if metric == "coverage" else 3
    found = {"setting": setting, "method": method, "metric": metric}
    return found | {"value": round(float(value), 5), "decimals": decimals, **more}
