"""Adapting to many ragged tasks and predicting their queries, with few compiled shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data, TaskSet
from pacjax.data.devices import AXES, Hosts, flat_mesh, own_placement, to_devices, to_host
from pacjax.data.fingerprints import digest
from pacjax.data.forks import require_own_jax
from pacjax.data.inputs import row_size
from pacjax.data.scaling import scalings_in
from pacjax.data.task_set import Rows, require_task_set
from pacjax.deferred import jax
from pacjax.evaluation.shapes import Shape, compiled_shapes, exact_shapes
from pacjax.inference.threads import one_blas_thread, side_by_side

# Each holds about 15 MB and 300 memory mappings, and Linux allows a process 65,530 of those.
MAX_PROGRAMS = 32

# The tasks' ids, their contexts and a block of each one's query inputs, to a prediction.
Run = Callable[[np.ndarray, Data, np.ndarray], Any]


def predict_tasks(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    *,
    mesh: jax.sharding.Mesh | None = None,
    task_ids: np.ndarray | None = None,
) -> Any:
    """Adapt to each task's data and predict its query rows.

    Tasks are grouped by size, so a large one pads no small ones. Calls of similar sizes share a
    compiled program, and the default needs none. Every task gets its own random key.

    Args:
        mesh: Spreads the tasks over all of its devices. On several hosts, every process passes
            the same tasks and gets the whole result.
        task_ids: A 32-bit number for each task, which its key follows from in place of its
            position. A task then gets the same draws whichever others are predicted with it.

    Returns:
        One prediction, of NumPy arrays, for all query rows end to end.

    Raises:
        FloatingPointError: If a prediction is not finite.

    >>> split = pacjax.split_tasks(key, new_tasks, 2)
    >>> pacjax.predict_tasks(key, learner, state.shared, split).mean.shape
    (150,)
    """
    require_task_set(tasks)
    if not isinstance(shared, Shared):
        raise TypeError(f"`shared` is a {type(shared).__name__}. Pass state.shared.")
    if tasks.query is None or len(tasks.query.y) == 0:
        raise ValueError("The tasks have no query rows. Make some with pacjax.split_tasks.")
    context, query = trees.map(np.asarray, (tasks.data, tasks.query))
    for scaling in scalings_in(shared.frozen):
        scaling.require_same_scale(context.x)
        scaling.require_same_scale(query.x)
    task_ids = np.arange(len(tasks)) if task_ids is None else np.asarray(task_ids)
    if task_ids.shape != (len(tasks),):
        raise ValueError(f"task_ids has shape {task_ids.shape}. Pass one number for each task.")

    def call(shape: Shape, run: Run, owners: np.ndarray, skips: np.ndarray, start: int) -> Any:
        chosen = np.minimum(np.arange(start, start + shape.batch), len(owners) - 1)
        data, _ = context.window(owners[chosen], shape.width)
        new, index = query.window(owners[chosen], shape.block, shape.block * skips[chosen])
        prediction = run(task_ids[owners[chosen]].astype(np.uint32), data, new.x)
        return index[new.mask], trees.map(lambda a: a[new.mask], prediction)

    found: list[Any] = []
    with one_blas_thread(), own_placement(mesh):
        if mesh is not None:
            mesh = flat_mesh(mesh)
            require_same_tasks(Hosts.of(mesh), tasks, "the tasks to score")
        for ids, shape, run, on_host in _groups(key, learner, shared, mesh, context, query):
            # A long query is cut into blocks, each of which adapts again with the task's key.
            counts = shape.num_blocks(query.sizes[ids])
            owners = np.repeat(ids, counts)
            skips = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
            starts = range(0, len(owners), shape.batch)
            each = functools.partial(call, shape, run, owners, skips)
            found += side_by_side(each, starts) if on_host else map(each, starts)
    places, pieces = zip(*found, strict=True)
    # The last call of a group repeats a block to fill its shape.
    _, order = np.unique(np.concatenate(places), return_index=True)
    joined = trees.map(lambda *parts: np.concatenate(parts)[order], *pieces)
    _require_known_labels(joined, context)
    _require_finite(joined, query)
    return joined


def require_same_tasks(hosts: Hosts, tasks: TaskSet, what: str) -> None:
    """Refuse tasks that differ between processes."""
    if hosts.size > 1:
        cure = "Only training tasks are divided: pass all of these on every process."
        hosts.require_same(digest(tasks), what, cure)


def _groups(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    mesh: jax.sharding.Mesh | None,
    context: Rows,
    query: Rows,
) -> Iterator[tuple[np.ndarray, Shape, Run, bool]]:
    """Tasks that are predicted together, in what shape, by what, and if in NumPy."""
    path, queries, width = learner.host_path, query.sizes, row_size(query.x)
    shared = shared._replace(seen=None)
    if path and mesh is None and (path.adapt, path.predict) == (learner.adapt, learner.predict):
        is_short = context.sizes <= path.most_rows
        for ids, shape in exact_shapes(context.sizes, queries * is_short, width):
            yield ids, shape, functools.partial(path.run, shared), True
        if not (queries := queries * ~is_short).any():
            return
    require_own_jax()
    common = key, shared
    common = jax.device_put(common) if mesh is None else to_devices(to_host(common), mesh)

    def run(program: Callable[..., Any], *blocks: Any) -> Any:
        return to_host(program(common, blocks if mesh is None else to_devices(blocks, mesh, AXES)))

    for ids, shape in compiled_shapes(context.sizes, queries, width, mesh.size if mesh else 1):
        yield ids, shape, functools.partial(run, _program(learner, mesh, shape)), False


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _program(
    learner: MetaLearner, mesh: jax.sharding.Mesh | None, shape: Shape
) -> Callable[..., Any]:
    """One function for each shape, so that JAX frees its program once this cache drops it."""

    def predict_blocks(common: tuple[jax.Array, Shared], blocks: Any) -> Any:
        key, shared = common

        def of_block(index: jax.Array, data: Data, x: jax.Array) -> Any:
            return learner.predict(learner.adapt(jax.random.fold_in(key, index), shared, data), x)

        return jax.vmap(of_block)(*blocks)

    if mesh is None:
        return jax.jit(predict_blocks)
    split = jax.P(AXES)
    specs: Any = {"in_specs": (jax.P(), split), "out_specs": split}
    # With check_vma, the gradients of an inner loop would be summed over devices.
    return jax.jit(jax.shard_map(predict_blocks, mesh=mesh, check_vma=False, **specs))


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
    for leaf in trees.leaves(prediction):
        bad = ~np.isfinite(leaf).reshape(len(leaf), -1).all(axis=1)
        if bad.any():
            raise FloatingPointError(
                f"The prediction for the task at position {query.owners[bad.argmax()]} is not "
                "finite. Check its rows for values far outside those of training, and lower any "
                "inner learning rate."
            )
