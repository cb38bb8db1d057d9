"""`Shared.seen`: hashes of all that a model depends on, as one float32 array `[entries, 2]`.

An entry's signs give its kind, and the kinds stand in this order:

    (+, +)  a task's fingerprint; the training tasks come first, in their order
    (+, -)  a class of a pool from which episodes were drawn: by its rows, then by their inputs
    (-, +)  a row; those of a task stand together, and the first has an odd second half,
            whose next eight bits are a hash of the target alone
    (-, -)  the prefix of a task's or a row's hash, which is all that a saved model keeps of those

`INCOMPLETE`, which looks like a class, says that the model also trained on tasks with no entry.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from pacjax.data.batch import Batch
from pacjax.data.devices import arrays_of
from pacjax.data.fingerprints import as_numbers, from_numbers, from_rows, row_hashes, target_hashes
from pacjax.data.task import AnyArray
from pacjax.data.task_set import TaskSet
from pacjax.deferred import jax, jnp

TASKS, CLASSES, ROWS, PREFIXES = range(4)
INCOMPLETE = np.array([0, -1], np.float32)


def ledger_of(tasks: TaskSet) -> AnyArray:
    """The entries of some tasks, their pool and their rows. It also works under jit."""
    xp, tasks = arrays_of(tasks)
    hashes = [row_hashes(xp, part) for part in tasks.parts]
    classes = [] if tasks.origin is None else [class_entries(tasks.origin.classes)]
    return xp.concatenate([from_rows(xp, tasks, hashes), *classes, _row_entries(xp, tasks, hashes)])


def after_batch(ledger: AnyArray, batch: Batch, axis_name: Hashable | None) -> jax.Array:
    """With `INCOMPLETE` for its last entry if it lacks one of the batch's tasks.

    A task of which the batch has a subsample is known by one of its rows.
    """
    ledger = jnp.asarray(ledger)
    rows = jax.vmap(lambda task: task.rows._replace(mask=task.rows.real))(batch.task)
    hashes = jax.vmap(lambda own: row_hashes(jnp, own))(rows)
    prints = (hashes.sum(axis=1, where=rows.mask[..., None], dtype=jnp.uint32) >> 8).astype(float)
    is_known = (ledger[batch.ids] == prints).all(axis=1) | (batch.weights == 0)

    def search() -> jax.Array:
        is_part = jax.vmap(lambda task: task.size > task.rows.size)(batch.task)
        last = hashes[jnp.arange(len(hashes)), rows.mask.cumsum(axis=1).argmax(axis=1)]
        high, low = (last >> 8).astype(jnp.int32).T
        wanted = jnp.where(is_part, jnp.stack([-1 - high, low - low % 512]), prints.T)[..., None]
        first, second = ledger.T
        second = jnp.where(first < 0, second - second % 512, second)
        return is_known | ((wanted[0] == first) & (wanted[1] == second)).any(axis=1)

    is_settled = is_known.all() | (ledger[-1] == INCOMPLETE).all()
    lacking = jnp.sum(~jax.lax.cond(is_settled, lambda: is_known, search))
    lacking = lacking if axis_name is None else jax.lax.psum(lacking, axis_name)
    return ledger.at[-1].set(jnp.where(lacking > 0, INCOMPLETE, ledger[-1]))


def is_incomplete(ledger: AnyArray) -> np.ndarray:
    """Which entries are `INCOMPLETE`."""
    return (np.asarray(ledger) == INCOMPLETE).all(axis=1)


def class_entries(classes: AnyArray) -> AnyArray:
    """The entries of `Pool.fingerprints`."""
    return classes.reshape(-1, 2) * np.array([1, -1], np.float32) - np.array([0, 1], np.float32)


def prefix_entries(prefixes: np.ndarray) -> np.ndarray:
    """The entries of some prefixes."""
    return -1 - from_numbers(prefixes)


def prefixes_in(ledger: AnyArray) -> np.ndarray:
    """Undo `prefix_entries`."""
    return np.unique(as_numbers(-1 - entries(ledger, PREFIXES)))


def entries(ledger: AnyArray, *kinds: int) -> np.ndarray:
    """Those of some kinds."""
    return np.asarray(ledger)[np.isin(_kinds(ledger), kinds)]


def merged(*ledgers: AnyArray) -> np.ndarray:
    """One ledger with all the entries of several."""
    joined = np.concatenate(ledgers)
    return joined[np.argsort(_kinds(joined), kind="stable")]


def extended(ledger: AnyArray, other: AnyArray) -> np.ndarray:
    """With what only `other` has. A task that stood there twice would look like a common one."""
    wholes, rows = entries(other, TASKS, CLASSES, PREFIXES), entries(other, ROWS)
    known = np.isin(_task_sums(other), _task_sums(ledger))[rows_in(other)[1]]
    return merged(ledger, wholes[~np.isin(as_numbers(wholes), as_numbers(ledger))], rows[~known])


def rows_in(ledger: AnyArray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hash as uint64, and its task, counted from 0."""
    numbers = as_numbers(entries(ledger, ROWS))
    return (numbers >> 9).astype(np.uint64), np.cumsum(numbers & 1) - 1


def targets_in(ledger: AnyArray) -> np.ndarray:
    """The hash of each row's target."""
    return as_numbers(entries(ledger, ROWS)) >> 1 & 255


def _kinds(ledger: AnyArray) -> np.ndarray:
    first, second = np.asarray(ledger).T
    return 2 * (first < 0) + (second < 0)


def _task_sums(ledger: AnyArray) -> np.ndarray:
    rows, owners = rows_in(ledger)
    return np.add.reduceat(rows, np.flatnonzero(np.diff(owners, prepend=-1)))


def _row_entries(xp: Any, tasks: TaskSet, hashes: list[AnyArray]) -> AnyArray:
    ends = [(xp.asarray(part.offsets)[1:], xp.arange(len(part.y))) for part in tasks.parts]
    owners = xp.concatenate([xp.searchsorted(*pair, side="right") for pair in ends])
    order = xp.argsort(owners, stable=True)
    high, low = (xp.concatenate(hashes)[order] >> 8).astype(xp.int32).T
    is_first = xp.diff(owners[order], prepend=-1) > 0
    targets = xp.concatenate([target_hashes(xp, part) for part in tasks.parts])[order]
    low = low - low % 512 + 2 * targets.astype(xp.int32) + is_first
    return xp.stack([-1 - high, low], axis=-1).astype(xp.float32)
