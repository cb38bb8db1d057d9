"""Many steps in one compiled call."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.training.step import Info, State

CHUNK_STEPS = 100


def scan_steps(
    step: Callable[[State, PyTree], tuple[State, Info]],
    state: State,
    tasks: PyTree,
    count: jax.Array,
) -> tuple[State, Info]:
    """Take `count` steps, at most `CHUNK_STEPS`. Entries of the stacked info past them are zero.

    `count` is traced, so one compilation serves a run of any length.
    """
    # Traced once, though it is used twice below.
    step = jax.jit(step)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, tasks)[1])

    def body(state: State, index: jax.Array) -> tuple[State, Info]:
        return jax.lax.cond(index < count, step, lambda state, _: (state, blank), state, tasks)

    return jax.lax.scan(body, state, jnp.arange(CHUNK_STEPS))


def all_finite(tree: PyTree) -> jax.Array:
    """Whether no leaf holds a NaN or an infinity."""
    checks = (jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
    return functools.reduce(jnp.logical_and, checks, jnp.asarray(True))
