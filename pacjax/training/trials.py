"""Trying a learner on held-out tasks, with contexts of every size, to see how sure it should be."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification, Regression
from pacjax.core.widths import Widths, with_widths
from pacjax.data import Data, TaskSet
from pacjax.data.inputs import take_rows
from pacjax.data.sampling import host_generator
from pacjax.data.task import zero_padding
from pacjax.inference.threads import one_blas_thread
from pacjax.training.overlap import Overlap
from pacjax.xla import compiled

SHOTS = np.array([0, 1, 3, 9, 27, 81, 243])
# Contexts up to this size share one padded shape, and the longer ones another.
SHORT = 27
# For each size of context, to compare steps and to fit the widths.
FEW_EPISODES, MANY_EPISODES = 24, 96
QUERY_ROWS, EPISODES_PER_CALL = 16, 8
LEVELS = np.array([0.88, 0.92, 0.95, 0.97])
_LOG_DIVISORS, _NOISE = np.linspace(-3, 4, 57), 0.08


class Outcomes(NamedTuple):
    """For each query row, its task, the size of its context, its target and its prediction."""

    tasks: np.ndarray
    shots: np.ndarray
    y: np.ndarray
    prediction: Any


@dataclasses.dataclass(frozen=True)
class Trials:
    """Episodes of some tasks: each one's task, and the places of its rows, or -1 for padding."""

    tasks: TaskSet
    owners: np.ndarray
    contexts: np.ndarray
    queries: np.ndarray
    overlap: Overlap = dataclasses.field(default_factory=Overlap)

    @classmethod
    def of(cls, key: jax.Array, tasks: TaskSet, count: int, longest: int = SHOTS[-1]) -> "Trials":
        """`count` episodes for each size of context. Tasks that have a query keep it."""
        random, sizes, query = host_generator(key), np.asarray(tasks.data.sizes), tasks.query
        most = sizes * 3 // 4 if query is None else np.where(query.sizes > 0, sizes, -1)
        longest = np.clip(np.quantile(most, 0.65, method="lower"), 0, longest)
        knots = np.unique(np.minimum(SHOTS, longest))
        able = [random.permutation(np.flatnonzero(most >= shots)) for shots in knots]
        owners = np.concatenate([np.resize(ids, count) for ids in able])
        contexts, queries = (np.full((len(owners), n), -1) for n in (knots[-1] or 1, QUERY_ROWS))
        for i, (task, shots) in enumerate(zip(owners, np.repeat(knots, count), strict=True)):
            rows = tasks.data.offsets[task] + random.permutation(sizes[task])
            contexts[i, :shots], rest = np.sort(rows[:shots]), rows[shots:]
            if query is not None:
                rest = query.offsets[task] + random.permutation(query.sizes[task])
            queries[i, : len(rest)] = rest[:QUERY_ROWS]
        return cls(tasks, owners, contexts, queries)

    def run(self, learner: MetaLearner, *models: tuple[Shared, np.ndarray | None]) -> Outcomes:
        """Each model's episodes of the tasks that are paired with it, or of all for None."""
        is_long, calls = (self.contexts[:, SHORT:] >= 0).any(axis=1), []
        for shared, chosen in models:
            is_chosen = np.isin(self.owners, self.owners if chosen is None else chosen)
            shared = jax.device_put(with_widths(shared._replace(seen=None), None))
            for group, width in (~is_long, SHORT), (is_long, None):
                ids = np.flatnonzero(is_chosen & group)
                count = math.ceil(len(ids) / EPISODES_PER_CALL)
                calls += [(shared, ids[first::count], width) for first in range(count)]
        query, parts = self.tasks.query or self.tasks.data, []
        with one_blas_thread():
            predictions = self.overlap(program(learner), itertools.starmap(self.arguments, calls))
            for (_, ids, _), found in zip(calls, predictions, strict=True):
                real = (self.queries[ids] >= 0).nonzero()
                found = jax.tree.map(lambda a, real=real: np.asarray(a, float)[real], found)
                episodes, y = ids[real[0]], query.y[self.queries[ids][real]]
                shots = (self.contexts[episodes] >= 0).sum(axis=1)
                parts.append(Outcomes(self.owners[episodes], shots, y, found))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def arguments(self, shared: Shared, ids: np.ndarray, width: int | None) -> tuple[Any, ...]:
        """Of `program`, for these episodes and empty ones, with contexts padded to `width`."""
        some, data = np.resize(ids, EPISODES_PER_CALL), self.tasks.data
        seen, query = self.contexts[some, :width], self.tasks.query or data
        seen[len(ids) :] = -1
        context = Data(take_rows(data.x, seen), data.y[seen], seen >= 0)
        return shared, some, context, take_rows(query.x, self.queries[some])


def fit_widths(outcomes: Outcomes) -> tuple[Widths | None, np.ndarray]:
    """The widths that suit the outcomes, and with those each task's mean loss.

    Past the largest context that was tried, the widths follow their trend a little further.
    """
    fit = {Regression: _of_numbers, Classification: _of_labels}.get(type(outcomes.prediction))
    knots, tasks = np.unique(outcomes.shots), np.unique(outcomes.tasks, return_inverse=True)[1]
    if fit is None:
        return None, np.zeros(tasks.max() + 1)
    logs, losses, weights = [], np.zeros(len(tasks)), np.zeros(len(tasks))
    for shots in knots:
        rows = outcomes.shots == shots
        with np.errstate(all="ignore"):
            log_factors, losses[rows] = fit(jax.tree.map(lambda a, rows=rows: a[rows], outcomes))
        logs.append(log_factors)
        weights[rows] = (1 if shots else 0.1) / rows.sum()
    losses = np.bincount(tasks, weights * losses) / np.bincount(tasks, weights)
    if not np.all(np.abs(logs) < 15):
        return None, losses + math.inf
    trend = np.polyfit(np.log1p(knots[1:]), logs[1:], 1)[0] if len(knots) > 2 else 0
    beyond = 4 * knots[-1] + 3, logs[-1] + np.clip(trend, -0.4, 0.1)
    shots, logs = np.append(knots, beyond[0]), [*logs, beyond[1]]
    return Widths(shots.astype(np.float32), np.array(logs, np.float32)), losses


def _of_numbers(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """The factors at which central intervals near 95% hold their share, and each row's loss.

    Few tasks may flatter a model, so Student's quantile replaces the normal one. The loss is
    Student's too, so that one wild row decides nothing.
    """
    tasks, _, y, prediction = outcomes
    mean, std = (a.reshape(len(y), -1) for a in (prediction.mean, prediction.std))
    errors = np.nan_to_num(np.abs(y.reshape(mean.shape) - mean) / std, nan=1e9, posinf=1e9)
    implied = np.quantile(errors, LEVELS, axis=0).T / scipy.special.ndtri((1 + LEVELS) / 2)
    margin = scipy.special.stdtrit(2 * len(np.unique(tasks)), 0.975) / scipy.special.ndtri(0.975)
    scale = np.maximum(implied.mean(axis=1), 1e-3)
    spread = np.sqrt(np.mean(np.minimum(errors, 3 * scale) ** 2, axis=0)) + 1e-3
    losses = np.log(spread * std) + 4.5 * np.log1p((errors / spread) ** 2 / 8)
    logs = np.log(scale * margin)
    # The estimate's own noise must not narrow a model that is right.
    logs = np.where(logs < 0, np.minimum(logs - _NOISE**2 / logs, 0), logs)
    return logs, np.nan_to_num(losses.mean(axis=1), nan=1e2, posinf=1e2)


def _of_labels(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    log_divisor, losses = fit_divisor(outcomes.prediction.log_probs, outcomes.y)
    return np.array([log_divisor]), losses


def fit_divisor(log_probs: np.ndarray, y: np.ndarray, usual: float = 0) -> tuple[float, np.ndarray]:
    """The logarithm of the likeliest divisor of the logits, and with it each row's loss.

    Its prior is N(`usual`, 1). One further row counts as a guess (Platt, 1999), so that a few right
    labels prove no certainty.
    """
    # No divisor helps a class that a head of class means has not seen.
    is_possible = ~(log_probs < -1e3)
    is_label = y[:, None] == np.arange(log_probs.shape[1])
    shares = is_possible * (len(y) * is_label + 1 / is_possible.sum(axis=1, keepdims=True))

    def losses(log_divisor: float) -> np.ndarray:
        tempered = scipy.special.log_softmax(log_probs / math.exp(log_divisor), axis=1)
        return np.nan_to_num(-np.sum(shares * tempered, axis=1) / (len(y) + 1), nan=1e2)

    best = min(_LOG_DIVISORS, key=lambda value: losses(value).sum() + (value - usual) ** 2 / 2)
    return float(best), losses(best)


@functools.lru_cache(maxsize=16)
def program(learner: MetaLearner) -> Callable[..., Any]:
    """`(shared, ids, contexts, queries) ->` their predictions."""

    def of_episode(shared: Shared, episode: tuple[jax.Array, Data, Any]) -> Any:
        index, data, x = episode
        data = Data(zero_padding(data.x, data.mask), zero_padding(data.y, data.mask), data.mask)
        key = jax.random.fold_in(jax.random.key(0), index)
        return learner.predict(learner.adapt(key, shared, data), x)

    def of_episodes(shared: Shared, *episodes: Any) -> Any:
        # On a CPU a loop is as fast as `vmap`, and a learner can skip a context without rows.
        together = None if jax.default_backend() == "cpu" else EPISODES_PER_CALL
        return jax.lax.map(functools.partial(of_episode, shared), episodes, batch_size=together)

    return compiled(of_episodes)
