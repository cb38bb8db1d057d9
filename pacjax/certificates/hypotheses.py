"""The two inputs of a task-level PAC-Bayes bound: losses of drawn hypotheses, and the KL."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.certificates.precision import host_float64, to_float64
from pacjax.certificates.scoring import row_losses
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.data import Data, TaskSet
from pacjax.data.inputs import row_size
from pacjax.data.task_set import Rows
from pacjax.losses import LossFunction

# Roughly the entries of parameters, Gram matrices and inputs that one call holds for its tasks.
CALL_BUDGET = 2**21
ROWS_PER_CALL = 2**18


def score_hypotheses(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    episodes: TaskSet,
    loss: LossFunction,
    num_draws: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Adapt once to each task's data: `[tasks, num_draws]` losses on its query, and its KL."""
    assert episodes.query is not None
    adapt_key, draw_key = jax.random.split(key)
    shared = jax.device_put(shared._replace(seen=None))
    context, query = jax.device_get((episodes.data, episodes.query))
    losses, kls = np.empty((len(episodes), num_draws)), np.empty(len(episodes))
    for ids, widths in _batches(context, query, optax.tree.size(shared.params)):
        posteriors = _adapt(learner, adapt_key, shared, ids, context.window(ids, widths[0])[0])
        kls[ids] = exact_kls(learner, posteriors)
        rows, _ = query.window(ids, widths[1])
        losses[ids] = drawn_losses(draw_key, learner, posteriors, ids, rows, loss, num_draws)
    return losses, kls


def exact_kls(learner: MetaLearner, posteriors: PyTree) -> np.ndarray:
    """KL(posterior || prior) of a stack of posteriors, in float64."""
    with host_float64():
        kls = np.asarray(_kls(learner, to_float64(posteriors)))
    _require_finite(kls, "A posterior's KL")
    return np.maximum(kls, 0)


def drawn_losses(
    key: jax.Array,
    learner: MetaLearner,
    posteriors: PyTree,
    ids: np.ndarray,
    rows: Data,
    loss: LossFunction,
    num_draws: int,
) -> np.ndarray:
    """`[tasks, num_draws]` mean losses on a stack of padded rows, each of a fresh hypothesis."""
    passes = _passes(key, learner.sample, posteriors, ids, rows, loss, num_draws)
    return np.concatenate([part.sum(axis=2) / rows.mask.sum(axis=1) for part in passes]).T


def drawn_row_losses(
    key: jax.Array,
    learner: MetaLearner,
    posteriors: PyTree,
    ids: np.ndarray,
    rows: Data,
    loss: LossFunction,
    num_draws: int,
) -> np.ndarray:
    """At least `num_draws` losses, each of one real row under a hypothesis drawn for it alone.

    Every row comes equally often, so the mean of their expectations is the risk on all the rows.
    """
    count = math.ceil(num_draws / rows.mask.sum())
    passes = _passes(key, learner.sample_rows, posteriors, ids, rows, loss, count)
    return np.concatenate([part[:, rows.mask].ravel() for part in passes])


def _passes(
    key: jax.Array,
    sample: Any,
    posteriors: PyTree,
    ids: np.ndarray,
    rows: Data,
    loss: LossFunction,
    count: int,
) -> Iterator[np.ndarray]:
    """The losses of `count` calls of `sample`, in parts `[calls, tasks, rows]`, zero on padding."""
    num_calls = math.ceil(count / max(ROWS_PER_CALL // rows.mask.size, 1))
    per_call = math.ceil(count / num_calls)
    real = np.broadcast_to(rows.mask, (per_call, *rows.mask.shape))
    y = np.broadcast_to(rows.y, (per_call, *rows.y.shape))[real]
    for draws in np.arange(num_calls * per_call).reshape(num_calls, per_call):
        stacked = _sample(sample, key, posteriors, ids, draws, rows.x)
        prediction = jax.tree.map(lambda a: np.asarray(a)[real], stacked)
        _require_finite(prediction, "A drawn hypothesis's prediction")
        of_rows = np.zeros(real.shape)
        of_rows[real] = row_losses(loss, prediction, y).reshape(len(y), -1).mean(axis=1)
        yield of_rows[draws < count]


def _batches(
    context: Rows, query: Rows, num_parameters: int
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Tasks of like size with their widths. The last of a group repeats one to fill its shape."""
    groups = np.ceil(np.log2(np.maximum(context.sizes + query.sizes, 16)) / 2)
    for group in np.unique(groups):
        ids = np.flatnonzero(groups == group)
        widths = [max(int(part.sizes[ids].max()), 1) for part in (context, query)]
        cost = num_parameters + sum(widths) * (widths[0] + row_size(query.x))
        per_call = min(max(CALL_BUDGET // cost, 1), len(ids))
        for start in range(0, len(ids), per_call):
            yield ids.take(np.arange(start, start + per_call), mode="clip"), widths


@jax.jit(static_argnums=0)
def _adapt(learner: MetaLearner, key: jax.Array, shared: Shared, ids: Any, data: Data) -> PyTree:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, ids)
    return jax.vmap(learner.adapt, (0, None, 0))(keys, shared, data)


@jax.jit(static_argnums=0)
def _kls(learner: MetaLearner, posteriors: PyTree) -> jax.Array:
    assert learner.kl is not None
    return jax.vmap(learner.kl)(posteriors)


@jax.jit(static_argnums=0)
def _sample(sample: Any, key: jax.Array, posteriors: PyTree, ids: Any, draws: Any, x: Any) -> Any:
    def of_task(draw: jax.Array, index: jax.Array, posterior: PyTree, x: jax.Array) -> Any:
        own = jax.random.fold_in(jax.random.fold_in(key, index), draw)
        return sample(own, posterior, x)

    # One draw after another, so that memory holds one set of weights for each task.
    of_draw = jax.vmap(of_task, (None, 0, 0, 0))
    return jax.lax.map(lambda draw: of_draw(draw, ids, posteriors, x), jnp.asarray(draws))


def _require_finite(tree: PyTree, what: str) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError(
            f"{what} is not finite. Check the rows for values far outside those of training, and "
            "lower any inner learning rate."
        )
