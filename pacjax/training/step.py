"""The pure training step."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.data import Batch, Summary, TaskSet
from pacjax.data.batch import make_batch, sample_ids
from pacjax.data.checks import require_count
from pacjax.data.devices import map_arrays
from pacjax.data.ledger import after_batch, ledger_of
from pacjax.data.naming import stored_fields
from pacjax.data.streams import draw_batch
from pacjax.training.gradients import Axes, Info, gradients
from pacjax.training.intake import as_sampler, as_task_set, first_tasks, require_named_axis
from pacjax.training.optimizers import checked_update, descend, initial_state, training_point
from pacjax.xla import taken

# Where a device keeps the state of a batch's tasks; see `update`.
Slots = jax.Array | slice | None


@stored_fields(
    step="step",
    key="key",
    shared="shared",
    local="local",
    optimizer_state="optimizer_state",
    local_optimizer_state="local_optimizer_state",
    summary="summary",
)
class State(NamedTuple):
    """All that training carries from step to step, as plain arrays.

    Attributes:
        step: The number of steps taken.
        key: Raw key data. A step's randomness depends on it, `step` and the task ids alone.
        shared: What was learned. Pass it to `adapt`, `evaluate` and `certify`. Of a schedule-free
            optimiser, it has the evaluation parameters.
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

    def map_per_task(self, function: Callable[[PyTree], PyTree]) -> "State":
        """The state with `function` applied to its parts that have a row for each task."""
        local, optimizer_state = function((self.local, self.local_optimizer_state))
        return self._replace(local=local, local_optimizer_state=optimizer_state)


class Trainer(NamedTuple):
    """`init(key, tasks) -> state` and `step(state, batch) -> state, info`."""

    init: Callable[[jax.Array, Any], State]
    step: Callable[[State, Any], tuple[State, Info]]


def trainer(
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    *,
    tasks_per_step: int | None = None,
    max_rows: int | None = None,
    axis_name: Hashable | None = None,
) -> Trainer:
    """Pure `init` and `step` functions, for your own jit, scan, vmap or pmap.

    Both take a `Batch`, a `TaskSet`, a list of tasks, or a function that draws them (see `Stream`).
    `step` draws a batch from the last three. It is not compiled for you, and it reports divergence
    only through a non-finite `info.objective`. Once it has met a task that `init` did not,
    certificates refuse the state unless told `assume_unseen=True`.

    Args:
        learner: The algorithm.
        optimizer: From optax. It sees one particle at a time, and also gets the batch's `value`,
            `grad` and `value_fn`. Per-task state gets a copy for each task, which advances only
            when that task is in the batch.
        tasks_per_step, max_rows: How to draw from a `TaskSet`; see `sample_batch`.
        axis_name: The mapped axis over which a `Batch` is split, with the state replicated.
            Of a `TaskSet`, which is replicated too, each device takes its share of the draw.
            `()` states that each device has a run of its own.

    Returns:
        `init(key, tasks) -> state` and `step(state, batch) -> state, info`, as a named tuple.

    >>> init, step = pacjax.trainer(learner, optimizer)
    >>> later, info = jax.jit(step)(state, tasks)
    >>> int(later.step - state.step), info.objective.shape
    (1, ())
    """
    require_count(tasks_per_step=tasks_per_step, max_rows=max_rows)

    axis = None if axis_name == () else axis_name

    def init(key: jax.Array, tasks: Any) -> State:
        tasks, summary = first_tasks(key, tasks)
        return with_seen(begin(learner, optimizer, key, summary), ledger_of(tasks))

    def step(state: State, batch: Any) -> tuple[State, Info]:
        if isinstance(batch, Batch):
            if axis_name is None:
                require_named_axis(state.key)
        elif callable(getattr(batch, "source", batch)):
            _require_training_tasks(state, None)
            key = step_keys(state)[0]
            batch = draw_batch(key, as_sampler(batch), tasks_per_step, max_rows, axis)
        else:
            _require_training_tasks(state, len(tasks := as_task_set(batch)))
            batch = step_batch(state, tasks, tasks_per_step, max_rows).own_share(axis)
        if state.shared.seen is not None and len(state.shared.seen):
            state = with_seen(state, after_batch(state.shared.seen, batch, axis))
        return update(learner, optimizer, state, batch, axes=Axes(axis))

    return Trainer(init, step)


def begin(
    learner: MetaLearner, optimizer: optax.GradientTransformation, key: jax.Array, summary: Summary
) -> State:
    """The state before the first step."""
    learner_key, step_key = jax.random.split(key)
    shared, local = learner.init(learner_key, summary)
    params = shared.params
    state = State(
        step=jnp.zeros((), jnp.int32),
        key=jax.random.bits(step_key, (3, 2), jnp.uint32),
        shared=shared,
        local=local,
        optimizer_state=(learner.precondition.init(params), initial_state(optimizer, params)),
        local_optimizer_state=None if local is None else jax.vmap(optimizer.init)(local),
        summary=summary,
    )
    # A weak type would change in the first step, or in a checkpoint, and compile the step again.
    return map_arrays(lambda a: jnp.asarray(a, jnp.result_type(a)), state)


def update(
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    state: State,
    batch: Batch,
    slots: Slots = None,
    axes: Axes = Axes(),
) -> tuple[State, Info]:
    """One step on this device's share of a batch.

    Args:
        slots: Where this device keeps those tasks' state. By default every device has all of it.
            A slice says that the batch is all tasks in order, which spares copying their state.
    """
    places = batch.ids if slots is None else slots
    state = state.map_per_task(lambda rows: jax.tree.map(jnp.asarray, rows))
    own = state.map_per_task(lambda rows: jax.tree.map(lambda a: taken(a, places), rows))
    num_particles = len(jax.tree.leaves(state.shared.params)[0])

    def at(params: PyTree) -> tuple[PyTree, PyTree, Info]:
        shared = state.shared._replace(params=params)
        return gradients(
            step_keys(state)[2], learner, shared, own.local, batch, state.summary, axes
        )

    def value_fn(params: PyTree) -> jax.Array:
        """The sum of the particles' objectives, with the gradient that all devices agree on."""
        fixed = jax.lax.stop_gradient(params)
        slope, _, info = at(fixed)
        zero = optax.tree.vdot(slope, optax.tree.sub(params, fixed))
        return num_particles * info.objective + zero

    ahead, behind = state.optimizer_state
    params = training_point(behind, state.shared.params)
    gradient, local_gradient, info = at(params)
    value = num_particles * info.objective
    extra = {"value": value, "grad": gradient, "value_fn": value_fn}
    precondition = optax.with_extra_args_support(learner.precondition)
    direction, ahead = precondition.update(gradient, ahead, params, **extra)
    params, behind = descend(optimizer, direction, behind, params, **extra)
    shared, optimizer_state = state.shared._replace(params=params), (ahead, behind)
    if state.local is not None:
        updates, local_state = jax.vmap(functools.partial(_update_task, optimizer, value))(
            local_gradient, own.local_optimizer_state, own.local
        )
        new = optax.apply_updates(own.local, updates), local_state
        if not isinstance(places, slice):
            # Tasks that only pad the batch point past the end, where writes are dropped.
            places = jnp.where(batch.weights > 0, places, state.summary.num_tasks)
            if slots is None and axes.tasks is not None:
                places, new = map_arrays(lambda a: _replicate(a, axes.tasks), (places, new))
            old = state.local, state.local_optimizer_state
            new = jax.tree.map(lambda a, b: a.at[places].set(b, mode="drop"), old, new)
        state = state.map_per_task(lambda _: new)
    return state._replace(step=state.step + 1, shared=shared, optimizer_state=optimizer_state), info


def step_keys(state: State) -> jax.Array:
    """This step's three keys: for drawing tasks, for drawing rows, and for the learner."""
    # Threefry is built for consecutive keys, and adding is far cheaper than `fold_in` on a CPU.
    data = state.key + jnp.arange(2, dtype=jnp.uint32) * state.step.astype(jnp.uint32)
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def step_batch(
    state: State, tasks: TaskSet, tasks_per_step: int | None, max_rows: int | None
) -> Batch:
    """The batch that this step draws from a task set."""
    ids_key, rows_key, _ = step_keys(state)
    return make_batch(rows_key, tasks, sample_ids(ids_key, len(tasks), tasks_per_step), max_rows)


def with_seen(state: State, seen: PyTree) -> State:
    """The state with another ledger of seen tasks."""
    return state._replace(shared=state.shared._replace(seen=seen))


def _update_task(
    optimizer: optax.GradientTransformation, value: jax.Array, gradient: PyTree, *rest: PyTree
) -> tuple[PyTree, PyTree]:
    def value_fn(local: PyTree) -> jax.Array:
        raise ValueError(
            "This learner keeps state for each task, which has no objective of its own to search "
            "along. Use an optimiser without a line search, such as optax.adam."
        )

    return checked_update(optimizer, gradient, *rest, value=value, grad=gradient, value_fn=value_fn)


def _replicate(rows: jax.Array, axis_name: Hashable) -> jax.Array:
    # An all-gather, written as a sum so that shard_map knows the result to be replicated.
    blank = jnp.zeros((jax.lax.axis_size(axis_name), *rows.shape), rows.dtype)
    stacked = jax.lax.psum(blank.at[jax.lax.axis_index(axis_name)].set(rows), axis_name)
    return jax.lax.collapse(stacked, 0, 2).astype(rows.dtype)


def _require_training_tasks(state: State, count: int | None) -> None:
    if state.local is not None and count != state.summary.num_tasks:
        raise ValueError(
            f"This learner keeps state for each of its {state.summary.num_tasks} tasks, but step "
            f"got {count or 'a stream'}. Pass the tasks given to init, or a Batch drawn from them."
        )
