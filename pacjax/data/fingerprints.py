"""Hashes by which a trained learner recognises the tasks that it has seen."""

import hashlib
import itertools
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.data.devices import Hosts, arrays_of
from pacjax.data.inputs import flat_rows, map_inputs, row_size, take_rows
from pacjax.data.task import AnyArray, Data
from pacjax.data.task_set import Rows, TaskSet

_CELLS_PER_BLOCK = 2**22


def fingerprints(tasks: TaskSet) -> AnyArray:
    """A 48-bit hash of each task's rows, whatever their order and query split: `[tasks, 2]`.

    The halves are whole numbers stored as float32, which holds 24 bits exactly, so that a tree
    that carries them can still be differentiated.
    """
    xp, tasks = arrays_of(tasks)
    return from_rows(xp, tasks, [row_hashes(xp, part) for part in tasks.parts])


def row_hashes(xp: Any, rows: Rows) -> AnyArray:
    """Two 32-bit hashes of each row: `[rows, 2]`."""
    count = max(len(rows.y), 1)
    block = (
        max(_CELLS_PER_BLOCK * count // max(count * row_size(rows.x), 1), 1) if xp is np else count
    )
    spans = (slice(i, i + block) for i in range(0, count, block))
    blocks = (Data(take_rows(rows.x, span), rows.y[span]) for span in spans)
    return xp.concatenate([xp.stack([_hash_rows(xp, b, s) for s in (1, 2)], -1) for b in blocks])


def target_hashes(xp: Any, rows: Rows) -> AnyArray:
    """An 8-bit hash of each row's target."""
    return _hash_cells(xp, rows.y, 0) >> 24


def from_rows(xp: Any, tasks: TaskSet, hashes: list[AnyArray]) -> AnyArray:
    """The `fingerprints`, from the `row_hashes` of each of the tasks' parts."""
    sums = xp.zeros((len(tasks), 2), xp.uint32)
    for part, of_rows in zip(tasks.parts, hashes, strict=True):
        running = xp.cumsum(xp.pad(of_rows, ((1, 0), (0, 0))), axis=0, dtype=xp.uint32)
        sums += running[part.offsets[1:]] - running[part.offsets[:-1]]
    return (sums >> 8).astype(xp.float32)


def as_numbers(prints: AnyArray) -> np.ndarray:
    """One int64 for each fingerprint."""
    return np.asarray(prints, np.int64) @ [2**24, 1]


def from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Undo `as_numbers`."""
    return np.stack(np.divmod(numbers, 2**24), axis=-1).astype(np.float32)


def digest(tasks: TaskSet, hosts: Hosts = Hosts()) -> str:
    """A hash of all processes' tasks and rows in order, however they are divided among them."""
    hashers = [hashlib.blake2b(digest_size=8) for _ in range(len(tasks))]
    for part in trees.to_numpy(tasks.parts):
        x, y = (np.ascontiguousarray(a, np.float32) for a in (flat_rows(part.x, np), part.y))
        spans = itertools.pairwise(part.offsets.tolist())
        for hasher, (start, end) in zip(hashers, spans, strict=True):
            hasher.update(x[start:end].tobytes() + y[start:end].tobytes())
    mine = np.frombuffer(b"".join(hasher.digest() for hasher in hashers), np.uint8)
    return hashlib.sha256(np.concatenate(hosts.join(mine)).tobytes()).hexdigest()[:16]


def _hash_rows(xp: Any, rows: Data, salt: int) -> AnyArray:
    return _mix(_hash_cells(xp, rows.x, salt) + _hash_cells(xp, rows.y, salt + 2))


def _hash_cells(xp: Any, values: AnyArray, salt: int) -> AnyArray:
    cells = flat_rows(map_inputs(lambda a: xp.asarray(a, xp.float32), values), xp)
    # Subnormal numbers count as zero everywhere, since XLA treats them so on some devices.
    bits = xp.where(abs(cells) < np.finfo(np.float32).tiny, 0, cells.view(xp.uint32))
    columns = _mix(4 * xp.arange(cells.shape[1], dtype=xp.uint32) + salt)
    return _mix(bits ^ columns).sum(axis=1, dtype=xp.uint32)


def _mix(bits: AnyArray) -> AnyArray:
    # The constants of MurmurHash3's finaliser. Saved models depend on them.
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)
