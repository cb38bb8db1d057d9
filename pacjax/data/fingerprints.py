"""Hashes by which a trained learner recognises the tasks that it has seen."""

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.data.task_set import Rows, TaskSet


@jax.jit
def fingerprints(tasks: TaskSet) -> jax.Array:
    """A 48-bit hash of each task's rows, whatever their order and query split: `[tasks, 2]`.

    The halves are whole numbers stored as float32, which holds 24 bits exactly, so that a tree
    that carries them can still be differentiated.
    """
    halves = [sum(_sum_of_rows(part, salt) for part in tasks.parts) for salt in (1, 2)]
    return (jnp.stack(halves, axis=-1) >> 8).astype(jnp.float32)


def find_seen(tasks: TaskSet, seen: jax.Array) -> np.ndarray:
    """The positions of the tasks whose fingerprint is in `seen`."""
    found, known = (np.asarray(a, np.int64) @ [2**24, 1] for a in (fingerprints(tasks), seen))
    return np.flatnonzero(np.isin(found, known))


def _sum_of_rows(rows: Rows, salt: int) -> jax.Array:
    hashes = _mix(_hash_rows(rows.x, salt) + _hash_rows(rows.y, salt + 2))
    running = jnp.pad(jnp.cumsum(hashes, dtype=jnp.uint32), (1, 0))
    return running[rows.offsets[1:]] - running[rows.offsets[:-1]]


def _hash_rows(values: jax.Array, salt: int) -> jax.Array:
    cells = values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(jnp.float32)
    bits = jnp.where(cells == 0, 0, jax.lax.bitcast_convert_type(cells, jnp.uint32))
    columns = _mix(4 * jnp.arange(cells.shape[1], dtype=jnp.uint32) + salt)
    return _mix(bits ^ columns).sum(axis=1, dtype=jnp.uint32)


def _mix(bits: jax.Array) -> jax.Array:
    # The constants of MurmurHash3's finaliser. Saved models depend on them.
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)
