"""Choosing the next trials among candidates."""

import numpy as np

from pacjax.data.checks import require_count
from pacjax.data.task import AnyArray
from pacjax.inference.threads import one_blas_thread
from pacjax.search import avoiding, space
from pacjax.search.belief import Belief, Hypotheses
from pacjax.search.prior import Points, Prior, as_settings, as_trials

MAX_CANDIDATES, MAX_FINISHED, MAX_RUNNING = 100_000, 150, 100
_BLOCK = 4_096


def suggest(
    prior: Prior,
    candidates: AnyArray,
    tried: tuple[AnyArray, AnyArray] | None = None,
    *,
    count: int = 1,
) -> np.ndarray:
    """The candidates to try next on a new task. Only the order of its results counts.

    The first comes from the prior alone. Later ones have the largest expected improvement, if the
    running trials and the batch's earlier rows should all fail to beat the best result.

    Args:
        candidates: `[rows, columns]`, at most 100,000. Of equally good ones, the first is taken.
        tried: The settings tried so far, and their results. NaN marks a trial that is still
            running. Give a failed one the worst result, such as infinity. Of more than 150 results,
            the best 100 and 50 others inform the choice, and so do 100 running or suggested trials.

    Returns:
        `count` positions of distinct and untried candidates, or fewer if no more are left.

    >>> x = np.linspace(0, 1, 21)[:, None]
    >>> searches = [(x, (x[:, 0] - best) ** 2) for best in (0.25, 0.3, 0.35)]
    >>> prior = pacjax.search.fit(searches, goal="minimize")
    >>> x[pacjax.search.suggest(prior, x)].round(2).tolist()
    [[0.3]]
    """
    require_count(count=count)
    candidates = as_settings(candidates, "`candidates`")
    x, y = (candidates[:0], np.zeros(0)) if tried is None else as_trials(*tried, "`tried`")
    _require_sizes(prior, candidates, x)
    is_running, merits = np.isnan(y), prior.sign * y
    finished = _thinned(np.argsort(-merits, kind="stable")[: np.sum(~is_running)])
    running = np.flatnonzero(is_running)[-MAX_RUNNING:]
    is_open, chosen = ~space.repeats(prior.knots, candidates, x), list[int]()
    with one_blas_thread():
        points = Points.of(prior, np.concatenate([candidates, x[finished], x[running]]))
        trials = [*range(len(candidates), len(points.mean))]
        while len(chosen) < count and is_open.any():
            if len(running) + len(chosen) <= MAX_RUNNING:
                worth = _worth(prior, points, trials + chosen, merits[finished])
            chosen.append(int(np.flatnonzero(is_open)[worth[: len(is_open)][is_open].argmax()]))
            if len(chosen) < count:
                is_open &= ~space.repeats(prior.knots, candidates, candidates[chosen[-1:]])
    return np.array(chosen, int)


def _worth(prior: Prior, points: Points, trials: list[int], results: np.ndarray) -> np.ndarray:
    if not trials:
        return points.mean
    belief = Belief.of(Hypotheses.of(prior.process), points.rows(np.array(trials)), results)
    finished, running = np.split(belief.trials.plain, [len(results)])

    def of(new: Points) -> np.ndarray:
        clear = avoiding.log_clear_of_failures(new.plain, finished, results)
        return belief.log_worth(new) + clear + avoiding.log_clear_of_running(new.plain, running)

    blocks = np.array_split(np.arange(len(points.mean)), len(points.mean) // _BLOCK + 1)
    return np.concatenate([of(points.rows(block)) for block in blocks])


def _thinned(ranked: np.ndarray) -> np.ndarray:
    """The best, and then others at even steps."""
    if len(ranked) <= MAX_FINISHED:
        return ranked
    whole = 2 * MAX_FINISHED // 3
    steps = np.linspace(whole, len(ranked) - 1, MAX_FINISHED - whole).astype(int)
    return np.concatenate([ranked[:whole], ranked[steps]])


def _require_sizes(prior: Prior, candidates: np.ndarray, tried: np.ndarray) -> None:
    for name, x in (("candidates", candidates), ("tried", tried)):
        if x.shape[1] != len(prior.knots):
            raise ValueError(
                f"`{name}` has {x.shape[1]} columns, but the earlier searches had "
                f"{len(prior.knots)}. Pass the same settings, in the same order."
            )
    if len(candidates) > MAX_CANDIDATES:
        raise ValueError(
            f"There are {len(candidates):,} candidates for one task, over the limit of "
            f"{MAX_CANDIDATES:,}. Pass a random sample of them."
        )
