"""The pure training step. Batching over tasks and particles happens here and nowhere else."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.data import Batch, Summary, TaskSet, make_batch, summarize
from pacjax.data.batch import sample_ids
from pacjax.data.checks import require_count
from pacjax.data.fingerprints import fingerprints
from pacjax.data.task_set import require_task_set


class State(NamedTuple):
    """All that training carries from step to step, as plain arrays.

    Attributes:
        step: The number of steps taken.
        key: Raw key data. A step's randomness depends on it, `step` and the task ids alone.
        shared: What was learned. Pass it to `adapt`, `evaluate` and `certify`.
        local: One row of trained state for each task, or None.
        optimizer_state, local_optimizer_state: For `shared.params`, and for each row of `local`.
        summary: Of the training tasks.
    """

    step: jax.Array
    key: jax.Array
    shared: Shared
    local: PyTree
    optimizer_state: PyTree
    local_optimizer_state: PyTree
    summary: Summary


class Info(NamedTuple):
    """A step's objective and task terms before its update, averaged over tasks and particles."""

    objective: jax.Array
    terms: Terms


class Trainer(NamedTuple):
    """`init(key, tasks) -> state` and `step(state, batch) -> state, info`."""

    init: Callable[[jax.Array, TaskSet], State]
    step: Callable[[State, Batch | TaskSet], tuple[State, Info]]


def trainer(
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    *,
    tasks_per_step: int | None = None,
    max_rows: int | None = None,
    axis_name: Hashable | None = None,
) -> Trainer:
    """Pure `init` and `step` functions, for your own jit, scan, vmap or pmap.

    `step` takes a `Batch`, or a `TaskSet` from which it draws one. It is not compiled for you, and
    it reports divergence only through a non-finite `info.objective`.

    Args:
        learner: The algorithm.
        optimizer: Any optax optimiser. Per-task state gets a copy for each task, which advances
            only when that task is in the batch.
        tasks_per_step, max_rows: How to draw from a `TaskSet`; see `sample_batch`.
        axis_name: The mapped axis over which a `Batch` is split, with the state replicated.
    """
    require_count(tasks_per_step=tasks_per_step, max_rows=max_rows)
    chained = optax.chain(learner.precondition, optimizer)

    def init(key: jax.Array, tasks: TaskSet) -> State:
        require_task_set(tasks)
        learner_key, step_key = jax.random.split(key)
        summary = summarize(tasks)
        shared, local = learner.init(learner_key, summary)
        return State(
            step=jnp.zeros((), jnp.int32),
            key=jax.random.bits(step_key, (3, 2), jnp.uint32),
            shared=shared._replace(seen=fingerprints(tasks)),
            local=local,
            optimizer_state=chained.init(shared.params),
            local_optimizer_state=None if local is None else jax.vmap(optimizer.init)(local),
            summary=summary,
        )

    def step(state: State, batch: Batch | TaskSet) -> tuple[State, Info]:
        ids_key, rows_key, task_key = step_keys(state)
        if isinstance(batch, TaskSet):
            _require_training_tasks(state, batch)
            ids = sample_ids(ids_key, len(batch), tasks_per_step)
            batch = _own_share(make_batch(rows_key, batch, ids, max_rows), axis_name)
        elif not isinstance(batch, Batch):
            raise TypeError(
                f"step got a {type(batch).__name__}. Pass the TaskSet from pacjax.stack_tasks, "
                "or a Batch from pacjax.sample_batch."
            )
        ids = batch.ids
        per_task = state.local, state.local_optimizer_state
        local, local_state = jax.tree.map(lambda a: a[ids], per_task)
        gradient, local_gradient, info = _gradients(
            task_key, learner, state, local, batch, axis_name
        )
        updates, optimizer_state = chained.update(
            gradient, state.optimizer_state, state.shared.params
        )
        shared = state.shared._replace(params=optax.apply_updates(state.shared.params, updates))
        if local is not None:
            updates, local_state = jax.vmap(optimizer.update)(local_gradient, local_state, local)
            rows = optax.apply_updates(local, updates), local_state
            # Tasks that only pad the batch point past the end, where writes are dropped.
            targets = jnp.where(batch.weights > 0, ids, state.summary.num_tasks)
            targets, rows = _from_all_devices((targets, rows), axis_name)
            per_task = jax.tree.map(
                lambda a, new: a.at[targets].set(new, mode="drop"), per_task, rows
            )
        return State(
            state.step + 1,
            state.key,
            shared,
            per_task[0],
            optimizer_state,
            per_task[1],
            state.summary,
        ), info

    return Trainer(init, step)


def step_keys(state: State) -> jax.Array:
    """This step's three keys: for drawing tasks, for drawing rows, and for the learner."""
    # Threefry is built for consecutive keys, and adding is far cheaper than `fold_in` on a CPU.
    data = state.key + jnp.arange(2, dtype=jnp.uint32) * state.step.astype(jnp.uint32)
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def _gradients(
    key: jax.Array,
    learner: MetaLearner,
    state: State,
    local: PyTree,
    batch: Batch,
    axis_name: Hashable | None,
) -> tuple[PyTree, PyTree, Info]:
    """Each particle's gradient of its own objective, and their mean gradient for `local`."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.ids)
    weights = _from_all_devices(batch.weights, axis_name)

    def of_particle(params: PyTree, local: PyTree) -> tuple[jax.Array, Terms]:
        particle = Shared(params, state.shared.frozen)
        terms = jax.vmap(learner.task_terms, (0, None, 0, 0))(keys, particle, local, batch.task)
        # The objective need not be a mean over tasks, so every device sees all of the terms.
        terms = _from_all_devices(terms, axis_name)
        return learner.objective(particle, terms, weights, state.summary), terms

    def total(params: PyTree, local: PyTree) -> tuple[jax.Array, tuple[jax.Array, Terms]]:
        values, terms = jax.vmap(of_particle, (0, None))(params, local)
        return values.sum(), (values, terms)

    params = state.shared.params
    if axis_name is not None:
        # Under shard_map, any gradient with respect to a replicated value, an inner loop's too, is
        # silently summed over devices. Depending on the device's index makes the copies distinct.
        always = jax.lax.axis_index(axis_name) >= 0
        params = jax.tree.map(lambda leaf: jnp.where(always, leaf, 0), params)
    (gradient, local_gradient), (values, terms) = jax.grad(total, (0, 1), has_aux=True)(
        params, local
    )
    info = Info(values.mean(), jax.tree.map(lambda term: task_mean(term, weights).mean(), terms))
    copies = len(values)
    if axis_name is not None:
        gradient, info = jax.lax.pmean((gradient, info), axis_name)
        copies *= jax.lax.axis_size(axis_name)
    return gradient, jax.tree.map(lambda leaf: leaf / copies, local_gradient), info


def _from_all_devices(tree: PyTree, axis_name: Hashable | None) -> PyTree:
    return tree if axis_name is None else jax.lax.all_gather(tree, axis_name, tiled=True)


def _own_share(batch: Batch, axis_name: Hashable | None) -> Batch:
    if axis_name is None:
        return batch
    count, index = jax.lax.axis_size(axis_name), jax.lax.axis_index(axis_name)
    padded = batch.pad_to_multiple(count)
    return jax.tree.map(lambda a: a.reshape(count, len(a) // count, *a.shape[1:])[index], padded)


def _require_training_tasks(state: State, tasks: TaskSet) -> None:
    if state.local is not None and len(tasks) != state.summary.num_tasks:
        raise ValueError(
            f"This learner keeps state for each of its {state.summary.num_tasks} tasks, but step "
            f"got {len(tasks)}. Pass the tasks given to init, or a Batch drawn from them."
        )
