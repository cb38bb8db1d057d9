"""Adapting to many ragged tasks and predicting their queries, with few compiled shapes."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data, TaskSet
from pacjax.data.devices import AXES, Hosts, flat_mesh, to_devices, to_host
from pacjax.data.fingerprints import digest
from pacjax.data.inputs import row_size
from pacjax.data.task_set import Rows, require_task_set
from pacjax.inference.threads import one_blas_thread

# The most query rows in a block, which grows with the context so that adapting again costs little.
QUERY_BLOCKS = 1024, 8192
MAX_BLOCKS_PER_CALL = 256
# Roughly the entries of Gram matrices and inputs in one call, for each particle.
CALL_BUDGET = 2**21
# However small a task is, each of its rows has features, hidden units or draws.
LEAST_ROW_COST = 128
# About as many entries of Gram matrices as are worked through in the time of one compilation.
MERGE_BUDGET = 2**24


def predict_tasks(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    *,
    mesh: Mesh | None = None,
) -> Any:
    """Adapt to each task's data and predict its query rows.

    Tasks are grouped by size, so a large one pads no small ones, and each group compiles once.
    Every task gets its own random key.

    Args:
        mesh: Spreads the tasks over all of its devices. On several hosts, every process passes
            the same tasks and gets the whole result.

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
    common, num_devices = (key, shared._replace(seen=None)), 1
    if mesh is None:
        common = jax.device_put(common)
    else:
        mesh = flat_mesh(mesh)
        require_same_tasks(Hosts.of(mesh), tasks, "the tasks to score")
        common, num_devices = to_devices(to_host(common), mesh), mesh.size
    context, query = jax.device_get((tasks.data, tasks.query))
    groups = _size_groups(context.sizes)
    places, pieces = [], []
    for group in np.unique(groups[query.sizes > 0]):
        ids = np.flatnonzero((groups == group) & (query.sizes > 0))
        width = max(int(context.sizes[ids].max()), 1)
        most = min(int(np.clip(4 * width, *QUERY_BLOCKS)), query.largest)
        block = min(_power_of_two(query.sizes[ids].mean()), most)
        # A long query is cut into blocks, each of which adapts again with the task's key.
        counts = -(-query.sizes[ids] // block)
        owners = np.repeat(ids, counts)
        skips = block * (np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts))
        cost = (width + block) * max(width + row_size(query.x), LEAST_ROW_COST)
        share = -(-len(owners) // num_devices)
        per_call = num_devices * min(max(CALL_BUDGET // cost, 1), MAX_BLOCKS_PER_CALL, share)
        for start in range(0, len(owners), per_call):
            chosen = np.minimum(np.arange(start, start + per_call), len(owners) - 1)
            data, _ = context.window(owners[chosen], width)
            new, index = query.window(owners[chosen], block, skips[chosen])
            blocks = owners[chosen], data, new.x
            with one_blas_thread():
                prediction = _predict(learner, mesh, common, blocks)
            places.append(index[new.mask])
            pieces.append(jax.tree.map(lambda a, m=new.mask: a[m], prediction))
    # The last call of a group repeats a block to fill its shape.
    _, order = np.unique(np.concatenate(places), return_index=True)
    joined = jax.tree.map(lambda *parts: np.concatenate(parts)[order], *pieces)
    _require_known_labels(joined, context)
    _require_finite(joined, query)
    return joined


def require_same_tasks(hosts: Hosts, tasks: TaskSet, what: str) -> None:
    """Refuse tasks that differ between processes."""
    if hosts.size > 1:
        cure = "Only training tasks are divided: pass all of these on every process."
        hosts.require_same(digest(tasks), what, cure)


def _predict(learner: MetaLearner, mesh: Mesh | None, common: Any, blocks: Any) -> Any:
    if mesh is not None:
        return to_host(_predict_blocks(learner, mesh, common, to_devices(blocks, mesh, AXES)))
    (_, shared), (_, data, x), path = common, blocks, learner.host_path
    applies = path and (path.adapt, path.predict) == (learner.adapt, learner.predict)
    if path and applies and data.mask.shape[1] <= path.most_rows:
        with np.errstate(all="ignore"):
            return path.run(jax.device_get(shared), data, x)
    return to_host(_predict_blocks(learner, None, common, blocks))


@jax.jit(static_argnums=(0, 1))
def _predict_blocks(learner: MetaLearner, mesh: Mesh | None, common: Any, blocks: Any) -> Any:
    if mesh is not None:
        split = PartitionSpec(AXES)
        # With check_vma, the gradients of an inner loop would be summed over devices.
        return jax.shard_map(
            functools.partial(_predict_blocks, learner, None),
            mesh=mesh,
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        )(common, blocks)
    key, shared = common

    def of_block(index: jax.Array, data: Data, x: jax.Array) -> Any:
        return learner.predict(learner.adapt(jax.random.fold_in(key, index), shared, data), x)

    return jax.vmap(of_block)(*blocks)


def _size_groups(sizes: np.ndarray) -> np.ndarray:
    """Tasks within a factor of four in size. Small ones join larger ones if that is cheap."""
    groups = np.searchsorted(8 * 4 ** np.arange(12), sizes)
    for group in np.unique(groups)[:-1]:
        members, above = groups == group, groups[groups > group].min()
        width = int(sizes[groups == above].max())
        if width <= 128 and int(members.sum()) * width**2 <= MERGE_BUDGET:
            groups[members] = above
    return groups


def _power_of_two(size: float) -> int:
    return int(2 ** np.ceil(np.log2(size)))


def _require_known_labels(prediction: Any, context: Rows) -> None:
    """As `adapt` does, which cannot see the labels in compiled code."""
    if not isinstance(prediction, Classification):
        return
    count = prediction.log_probs.shape[-1]
    if len(rows := np.flatnonzero(context.y >= count)):
        raise ValueError(
            f"The task at position {context.owners[rows[0]]} has the label {context.y[rows[0]]}, "
            f"but the classes are 0 to {count - 1}. Recode the labels, or build the learner with "
            "a larger num_classes."
        )


def _require_finite(prediction: Any, query: Rows) -> None:
    for leaf in jax.tree.leaves(prediction):
        bad = ~np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
        if bad.any():
            raise FloatingPointError(
                f"The prediction for the task at position {query.owners[bad.argmax()]} is not "
                "finite. Check its rows for values far outside those of training, and lower any "
                "inner learning rate."
            )
