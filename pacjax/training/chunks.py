"""Many steps in one compiled call."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, PartitionSpec

from pacjax.core.learner import MetaLearner, PyTree
from pacjax.data.devices import PARTICLES, TASKS
from pacjax.training.feeds import Draw, Inputs
from pacjax.training.gradients import Axes, Info
from pacjax.training.step import State, update
from pacjax.xla import compiled

MAX_CHUNK_STEPS = 10_000
CHUNK_SECONDS = 1.0

# The state reached, the steps' info, and whether all of it is finite.
Outcome = tuple[State, Info, jax.Array]
# `(state, inputs, count)`
Chunk = Callable[[State, Inputs, Any], Outcome]


def take_steps(
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    draw: Draw,
    state: State,
    inputs: Inputs,
    count: jax.Array,
    axes: Axes = Axes(),
    most: int = MAX_CHUNK_STEPS,
) -> Outcome:
    """Step on `count` batches that `draw` makes of `inputs`. The info is padded to `most` steps.

    `count` is traced, so one compilation serves any length, and how a run is cut into chunks
    changes no bit of it.
    """

    # Traced once, though it is used twice below.
    @jax.jit
    def step(state: State, index: jax.Array) -> tuple[State, Info]:
        return update(learner, optimizer, state, *draw(state, inputs, index, axes.tasks), axes)

    count = jnp.asarray(count, jnp.int32)
    shapes = jax.eval_shape(step, state, count)[1]

    def body(index: jax.Array, carry: tuple[State, Info]) -> tuple[State, Info]:
        state, info = step(carry[0], index)
        write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return state, jax.tree.map(write, carry[1], info)

    blank = jax.tree.map(lambda a: jnp.zeros((most, *a.shape), a.dtype), shapes)
    state, infos = jax.lax.fori_loop(jnp.int32(0), count, body, (state, blank))
    # Joined where that copies little, since each array's check is compiled on its own.
    leaves = jax.tree.leaves((ravel_pytree((state.shared.params, infos.objective))[0], state.local))
    return state, infos, functools.reduce(jnp.logical_and, (jnp.isfinite(a).all() for a in leaves))


@functools.lru_cache(maxsize=16)
def compile_chunk(
    learner: MetaLearner, optimizer: optax.GradientTransformation, draw: Draw, mesh: Mesh | None
) -> Chunk:
    """`take_steps` for one run, whose tasks and particles are split over the mesh."""
    axes = Axes(*(name if mesh and mesh.shape[name] > 1 else None for name in (TASKS, PARTICLES)))

    def chunk(state: State, inputs: Inputs, count: jax.Array) -> Outcome:
        if mesh is not None:
            inputs = inputs._replace(split=jax.tree.map(lambda a: a[0], inputs.split))
        state, infos, finite = take_steps(learner, optimizer, draw, state, inputs, count, axes)
        return state, infos, finite if axes.tasks is None else jax.lax.psum(~finite, TASKS) == 0

    if mesh is None:
        return compiled(chunk)
    whole, split = PartitionSpec(), PartitionSpec(TASKS)
    specs: PyTree = [whole] * len(State._fields)
    layout = State(*specs).map_per_task(lambda _: (split, split))
    ins, outs = (layout, Inputs(split, whole), whole), (layout, whole, whole)
    return compiled(jax.shard_map(chunk, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False))


class Pace:
    """Sizes chunks to a few seconds: the host then costs little, and a signal is heard soon."""

    def __init__(self, most: int = MAX_CHUNK_STEPS) -> None:
        self.steps, self._most, self._quickest, self._compiled = 1, most, math.inf, False

    def observe(self, steps: int, seconds: float) -> None:
        """Learn from a chunk that was timed."""
        wanted = CHUNK_SECONDS
        if self._compiled or seconds < CHUNK_SECONDS:
            # A call has a fixed cost, which grows with per-task state and must stay a small share.
            self._quickest = min(self._quickest, seconds)
            wanted = max(wanted, min(20 * self._quickest, 5 * CHUNK_SECONDS), 5 * self._quickest)
        self._compiled = True
        self.steps = min(math.ceil(steps * wanted / max(seconds, 1e-6)), self._most)
