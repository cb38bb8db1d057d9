"""Recognising a model's training tasks in another table, even renamed or cut short."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

from pacjax.tables.schema import Grouped

_BLOCK = 256
_RIVAL = 0.7
_FALSE_ALARM = 1e-3


class Seen(NamedTuple):
    """64-bit hashes of each task's name and of each encoded row, and each row's task."""

    names: np.ndarray
    rows: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, grouped: Grouped) -> "Seen":
        """The hashes of a table's tasks."""
        values = np.concatenate([grouped.x, grouped.y[:, None]], axis=1, dtype="<f4")
        # This turns -0.0 into 0.0.
        values += 0.0
        names = _hash(name.casefold().encode() for name in grouped.names)
        owners = np.repeat(np.arange(len(names), dtype=np.int32), grouped.sizes)
        return cls(names, _hash(row.tobytes() for row in values), owners)

    def same_names(self, new: "Seen") -> np.ndarray:
        """Which of the new tasks have the name of a known one."""
        return np.isin(new.names, self.names)

    def same_rows(self, new: "Seen") -> np.ndarray:
        """Which of the new tasks have the rows of a known one.

        Equal tasks always count. Since discrete values repeat by chance, a partial overlap counts
        only if it is large, far beyond what the known tasks have with each other, and has no rival.
        """
        found = np.isin(new._task_hashes(), self._task_hashes())
        vocabulary = np.union1d(self.rows, new.rows)
        known, fresh = self._incidence(vocabulary), new._incidence(vocabulary)
        known_sizes, fresh_sizes = known.sum(axis=1), fresh.sum(axis=1)
        repeats = known @ known.sum(axis=0) - known_sizes
        chance = (repeats + 1) / (known.nnz - known_sizes + 2)
        is_discrete = repeats.sum() >= 0.05 * known.nnz
        share = 0.9 if is_discrete else 0.5
        for start in range(0, len(found), _BLOCK):
            overlap = (fresh[start : start + _BLOCK] @ known.T).tocoo()
            i, j, count = overlap.row + start, overlap.col, overlap.data
            large = count >= share * np.minimum(fresh_sizes[i], known_sizes[j])
            if is_discrete:
                # Tasks of one sort share far more than the average pair. A copy has one original,
                # and no other task comes close to that.
                rivals = np.bincount(i[count >= _RIVAL * fresh_sizes[i]], minlength=len(found))
                large &= rivals[i] <= 1
            i, j, count = i[large], j[large], count[large]
            by_chance = scipy.special.bdtrc(count - 1, fresh_sizes[i], chance[j])
            found[i[by_chance < _FALSE_ALARM / (len(found) * len(self.names))]] = True
        return found

    @property
    def num_twins(self) -> int:
        """How many of these tasks have exactly the rows of another of them."""
        _, counts = np.unique(self._task_hashes(), return_counts=True)
        return int(counts[counts > 1].sum())

    def _task_hashes(self) -> np.ndarray:
        return np.add.reduceat(self.rows, np.searchsorted(self.owners, np.arange(len(self.names))))

    def _incidence(self, vocabulary: np.ndarray) -> scipy.sparse.csr_array:
        """Ones where a task has a row of the vocabulary."""
        where = self.owners, np.searchsorted(vocabulary, self.rows)
        shape = len(self.names), len(vocabulary)
        return scipy.sparse.csr_array((np.ones(len(self.rows), int), where), shape).sign()


def _hash(items: Iterable[bytes]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(item, digest_size=8).digest() for item in items)
    return np.frombuffer(digests, "<u8")
