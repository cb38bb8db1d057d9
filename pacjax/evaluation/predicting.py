"""Adapting to many ragged tasks and predicting their queries, with few compiled shapes."""

from typing import Any

import jax
import numpy as np

from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import Data, TaskSet
from pacjax.data.task_set import Rows, require_task_set

MAX_QUERY_BLOCK = 1024
MAX_BLOCKS_PER_CALL = 256
# Roughly the entries of Gram matrices and inputs in one call, for each particle.
CALL_BUDGET = 2**21


def predict_tasks(key: jax.Array, learner: MetaLearner, shared: Shared, tasks: TaskSet) -> Any:
    """Adapt to each task's data and predict its query rows.

    Tasks are grouped by size, so a large one pads no small ones, and each group compiles once.
    Every task gets its own random key.

    Returns:
        One prediction, of NumPy arrays, for all query rows end to end.

    Raises:
        FloatingPointError: If a prediction is not finite.
    """
    require_task_set(tasks)
    if not isinstance(shared, Shared):
        raise TypeError(f"`shared` is a {type(shared).__name__}. Pass state.shared.")
    if tasks.query is None or len(tasks.query.y) == 0:
        raise ValueError("The tasks have no query rows. Make some with pacjax.split_tasks.")
    shared = jax.device_put(shared._replace(seen=None))
    context, query = jax.device_get((tasks.data, tasks.query))
    groups = np.searchsorted(8 * 4 ** np.arange(12), context.sizes)
    places, pieces = [], []
    for group in np.unique(groups[query.sizes > 0]):
        ids = np.flatnonzero((groups == group) & (query.sizes > 0))
        width = max(int(context.sizes[ids].max()), 1)
        block = min(_power_of_two(query.sizes[ids].mean()), query.largest, MAX_QUERY_BLOCK)
        # A long query is cut into blocks, each of which adapts again with the task's key.
        counts = -(-query.sizes[ids] // block)
        owners = np.repeat(ids, counts)
        skips = block * (np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts))
        cost = (width + block) * (width + int(np.prod(query.x.shape[1:])))
        per_call = min(max(CALL_BUDGET // cost, 1), MAX_BLOCKS_PER_CALL, len(owners))
        for start in range(0, len(owners), per_call):
            chosen = np.minimum(np.arange(start, start + per_call), len(owners) - 1)
            data, _ = _window(context, owners[chosen], 0, width)
            new, index = _window(query, owners[chosen], skips[chosen], block)
            prediction = _predict_blocks(learner, key, shared, owners[chosen], data, new.x)
            places.append(index[new.mask])
            pieces.append(jax.tree.map(lambda a, m=new.mask: np.asarray(a)[m], prediction))
    # The last call of a group repeats a block to fill its shape.
    _, order = np.unique(np.concatenate(places), return_index=True)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[order], *pieces)
    _require_finite(joined, query)
    return joined


@jax.jit(static_argnums=0)
def _predict_blocks(
    learner: MetaLearner, key: jax.Array, shared: Shared, ids: jax.Array, data: Data, x: jax.Array
) -> Any:
    def of_block(index: jax.Array, data: Data, x: jax.Array) -> Any:
        return learner.predict(learner.adapt(jax.random.fold_in(key, index), shared, data), x)

    return jax.vmap(of_block)(ids, data, x)


def _window(rows: Rows, ids: np.ndarray, skips: Any, width: int) -> tuple[Data, np.ndarray]:
    """Up to `width` rows of each task after its first `skips`, padded, and where they came from."""
    index = (rows.offsets[ids] + skips)[:, None] + np.arange(width)
    mask = index < rows.offsets[ids + 1][:, None]
    x, y = (np.zeros((*mask.shape, *a.shape[1:]), a.dtype) for a in (rows.x, rows.y))
    x[mask], y[mask] = rows.x[index[mask]], rows.y[index[mask]]
    return Data(x, y, mask), index


def _power_of_two(size: float) -> int:
    return int(2 ** np.ceil(np.log2(size)))


def _require_finite(prediction: Any, query: Rows) -> None:
    for leaf in jax.tree.leaves(prediction):
        bad = ~np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
        if bad.any():
            raise FloatingPointError(
                f"The prediction for task {query.owners[bad.argmax()]} is not finite. Check its "
                "rows for values far outside those of training, and lower any inner learning rate."
            )
