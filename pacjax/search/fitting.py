"""Learning a `Prior` from finished searches, on the host and in closed form where it can."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from pacjax.core.arrays import host_whitener
from pacjax.data.checks import require_count
from pacjax.data.task import AnyArray
from pacjax.inference.threads import one_blas_thread
from pacjax.search import evidence, space
from pacjax.search.evidence import Process, Sample
from pacjax.search.prior import GOALS, Prior, as_trials

MAX_COLUMNS, MAX_TASKS, MAX_TASK_ROWS, MAX_ROWS = 200, 500, 1_000, 50_000
NUM_CENTRES, NUM_DEPARTURES, NUM_FOLDS, RANK_STEPS = 512, 48, 4, 60
# The sample that decides a `Process`: rows in all, rows of a task, and tasks.
SAMPLED_ROWS, SAMPLED_TASK_ROWS, SAMPLED_TASKS = 2_048, 128, 100
# Of a task's variance, the share that all tasks have in common. Of a score, that of the rank.
COMMON_SHARE, RANK_SHARE = 0.5, 0.3

log = logging.getLogger(__name__)


class _Task(NamedTuple):
    """A task's scores, and its regression on the centres' features, whitened."""

    parts: np.ndarray
    scores: np.ndarray
    features: np.ndarray
    design: np.ndarray
    whitened: np.ndarray


def fit(searches: Iterable[tuple[AnyArray, AnyArray]], *, goal: str, seed: int = 0) -> Prior:
    """Learn from earlier searches which settings are good, and in what ways tasks differ.

    Each task may have its own unit and wild results. At most 500 tasks are used, and 1,000 rows of
    each or 50,000 in all. These include each task's best.

    Args:
        searches: For each task, `[rows, columns]` settings, with categories one-hot, and `[rows]`
            results. NaN is left out, and an infinite result ranks first or last. At most 200
            columns.
        goal: "minimize" or "maximize".
        seed: Decides which rows are used for what.

    Returns:
        A `Prior`, for `suggest`.

    >>> x = np.linspace(0, 1, 21)[:, None]
    >>> searches = [(x, (x[:, 0] - best) ** 2) for best in (0.25, 0.3, 0.35)]
    >>> pacjax.search.fit(searches, goal="minimize").goal
    'minimize'
    """
    if goal not in GOALS:
        raise ValueError(f"goal={goal!r}; choose from {', '.join(GOALS)}.")
    require_count(0, seed=seed)
    sign, generator = np.array(2.0 * GOALS.index(goal) - 1), np.random.default_rng(seed)
    settings, scores = _scored(generator, searches, sign)
    knots = space.measure_knots(np.concatenate(settings))
    ranks = [space.ranks(knots, x) for x in settings]
    # Two settings drawn at random then lie about 1.5 length scales apart.
    plain = np.array(1.5 / np.sqrt(2 * np.concatenate(ranks).var(axis=0).sum() or 1))
    parts = [space.segments(ranked) for ranked in ranks]
    sizes = np.cumsum([min(len(z), SAMPLED_TASK_ROWS) for z in scores])
    sampled = range(min(int(np.sum(sizes <= SAMPLED_ROWS)), SAMPLED_TASKS))

    def sample(task: int, others: np.ndarray) -> Sample:
        rows = generator.permutation(len(scores[task]))[:SAMPLED_TASK_ROWS]
        return Sample(parts[task][rows], scores[task][rows], others[rows, 0], others[rows, 1:])

    with one_blas_thread():
        relevance = np.full(parts[0].shape[1:], plain)
        start = Process(np.zeros(()), np.array([0, 0, 1, 0.1]), relevance)
        alone = [sample(i, np.zeros((len(scores[i]), 1))) for i in sampled]
        _, (_, _, size, noise), relevance = evidence.likeliest(start, alone)
        drawn = _centres(generator, np.concatenate(ranks), np.concatenate(scores))
        centres = space.warped(relevance, space.segments(drawn))
        among = space.kernel(centres, centres)
        basis = np.sqrt(size) * host_whitener(among + 1e-6 * np.eye(len(centres))).T

        def regressed(parts: np.ndarray, scores: np.ndarray) -> _Task:
            features = space.kernel(space.warped(relevance, parts), centres) @ basis
            # What the centres cannot express counts as noise. The constant frees the level.
            rest = np.diag(size + noise - np.sum(features**2, axis=1))
            root = host_whitener(1 + (1 - COMMON_SHARE) * features @ features.T + rest)
            return _Task(parts, scores, features, root @ features, root @ scores)

        tasks = [regressed(*pair) for pair in zip(parts, scores, strict=True)]
        at_centres, as_new = among @ basis, []
        # How far to trust the earlier tasks is learned from each of them, as if it were new.
        for held in filter(None, (sampled[fold::NUM_FOLDS] for fold in range(NUM_FOLDS))):
            if others := [task for i, task in enumerate(tasks) if i not in held]:
                weights = _pooled(others, at_centres)
                as_new += [sample(i, tasks[i].features @ weights) for i in held]
        start = Process(np.ones(()), np.array([0.05, 0.7, 0.3, noise]), relevance)
        process = evidence.likeliest(start, as_new)
        weights = basis @ _pooled(tasks, at_centres)
    return Prior(sign, knots, relevance, centres, weights, process, plain)


def scores_of(results: np.ndarray) -> np.ndarray:
    """Standard scores that rise with the results, whatever their unit and however wild a few are.

    They blend the ranks' normal scores with the shortfall from the best, which tells a near miss
    from a far one. That is measured in median shortfalls, on a logarithmic scale, up to eight.
    """
    ordered = np.sort(results)
    places = np.searchsorted(ordered, results) + np.searchsorted(ordered, results, "right")
    by_rank = _standard(scipy.special.ndtri(places / (2 * len(results))))
    finite = results[np.isfinite(results)]
    if len(np.unique(finite)) < 2:
        return by_rank
    shortfalls = np.maximum(finite.max() - results, 0)
    usual = min(np.median(shortfalls[shortfalls > 0]), np.ptp(finite))
    by_size = _standard(-np.log1p(np.minimum(shortfalls, 8 * usual) / usual))
    return _standard(RANK_SHARE * by_rank + (1 - RANK_SHARE) * np.clip(by_size, -3, 3))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _scored(
    generator: np.random.Generator, searches: Iterable[tuple[AnyArray, AnyArray]], sign: np.ndarray
) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
    """The settings and scores that are used, with the tasks shuffled."""
    trials = [as_trials(x, y, f"Search {i}") for i, (x, y) in enumerate(searches)]
    if len(widths := {x.shape[1] for x, _ in trials}) > 1:
        raise ValueError(f"The searches have {sorted(widths)} columns. Give all the same settings.")
    if max(widths, default=0) > MAX_COLUMNS:
        raise ValueError(
            f"The settings come to {max(widths):,} columns, counting one for each category. That "
            f"is over the limit of {MAX_COLUMNS} for a search. Use fewer."
        )
    trials = [(x[~np.isnan(y)], y[~np.isnan(y)]) for x, y in trials]
    if not (telling := [(x, sign * y) for x, y in trials if len(np.unique(y)) > 1]):
        raise ValueError(
            "No earlier task has two different results, so none says which settings are better. "
            "Add trials, or check which column holds the results."
        )
    chosen = [telling[i] for i in generator.permutation(len(telling))[:MAX_TASKS]]
    most, settings, scores = min(MAX_TASK_ROWS, MAX_ROWS // len(chosen)), [], []
    for x, y in chosen:
        best, rest = np.split(np.argsort(-y, kind="stable"), [most // 10])
        rows = np.sort(np.concatenate([best, generator.permutation(rest)])[:most])
        settings.append(x[rows])
        scores.append(scores_of(y)[rows])
    if (used := sum(map(len, scores))) < (given := sum(len(y) for _, y in trials)):
        log.info(f"The search learns from {used:,} of {given:,} rows, in {len(chosen):,} tasks.")
    return settings, scores


def _centres(generator: np.random.Generator, ranks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Distinct ranks, drawn with a leaning to those that scored well, or often.

    Each column is drawn by itself, and rounded, so that a prior keeps no trial's settings.
    """
    merit = scipy.special.softmax(scores)
    rows = generator.choice(len(ranks), (8 * NUM_CENTRES, ranks.shape[1]), p=merit)
    drawn = np.round(np.take_along_axis(ranks, rows, axis=0) * RANK_STEPS) / RANK_STEPS
    return drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])[:NUM_CENTRES]]


def _pooled(tasks: list[_Task], at_centres: np.ndarray) -> np.ndarray:
    """`[features, 1 + departures]`: the mean of the tasks' weights, and a root of their covariance.

    Each task's weights are a common part plus its own, so one with few rows borrows from the rest.
    """
    precision = sum(task.design.T @ task.design for task in tasks)
    pull = sum(task.whitened @ task.design for task in tasks)
    common = np.linalg.solve(precision + np.eye(len(at_centres)) / COMMON_SHARE, pull)
    own = np.stack([(task.whitened - task.design @ common) @ task.design for task in tasks], axis=1)
    own *= 1 - COMMON_SHARE
    departures = (own - own.mean(axis=1, keepdims=True)) / np.sqrt(max(len(tasks) - 1, 1))
    directions = np.linalg.svd(at_centres @ departures, full_matrices=False).Vh[:NUM_DEPARTURES]
    return np.column_stack([common + own.mean(axis=1), departures @ directions.T])
