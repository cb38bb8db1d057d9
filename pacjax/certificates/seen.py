"""Recognising a model's training tasks among other tasks, even renamed, reordered or cut short.

Discrete rows repeat by chance, so an overlap is always held against what the known tasks have in
common with each other.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import scipy  # It loads `scipy.sparse` on first use, which predictions never make.
from scipy import special

from pacjax.certificates import prefixes as short
from pacjax.data import ledger as book
from pacjax.data.fingerprints import as_numbers
from pacjax.data.naming import stored_fields

_FALSE_ALARM = 1e-3
_PAIRS_PER_BLOCK = 4_000_000
# The test of a whole set looks at this many new tasks, and at as many known ones.
_SAMPLE = 300
_RIVAL = 0.7
_RUN = 8


@stored_fields(names="names", rows="rows", owners="owners", prefixes="prefixes")
class Hashes(NamedTuple):
    """Hashes of each task's name and of each row, as uint64, and each row's task.

    Attributes:
        prefixes: Of the tasks whose rows are not here, as after `shortened`.
    """

    names: np.ndarray
    rows: np.ndarray
    owners: np.ndarray
    prefixes: np.ndarray = np.zeros(0, np.int64)

    @classmethod
    def of_ledger(cls, ledger: np.ndarray) -> "Hashes":
        """The tasks whose rows are in a ledger. Arrays have no names."""
        rows, owners = book.rows_in(ledger)
        names = np.zeros(owners.max(initial=-1) + 1, np.uint64)
        return cls(names, rows, owners, book.prefixes_in(ledger))

    def shortened(self, targets: np.ndarray | None = None) -> Self:
        """With prefixes in place of the rows. Unknown `targets` count as one bit each."""
        if not len(self.rows):
            return self
        sizes = self.sizes
        entropy = np.ones(len(sizes)) if targets is None else short.entropies(targets, self.owners)
        kinds, bits = short.task_kinds(sizes), short.task_bits(sizes, entropy)
        tasks = short.prefixes_of(self._task_hashes(), kinds, bits)
        prefixes = np.concatenate([tasks, short.of_rows(self.rows, entropy[self.owners])])
        # Copies, since an empty view would keep the rows alive.
        rows, owners = self.rows[:0].copy(), self.owners[:0].copy()
        return type(self)(self.names, rows, owners, np.union1d(self.prefixes, prefixes))

    def same_names(self, new: "Hashes") -> np.ndarray:
        """Which of the new tasks have the name of a known one."""
        return np.isin(new.names, self.names)

    def same_rows(self, new: "Hashes") -> np.ndarray:
        """Which of the new tasks equal a known one, or share more with one than chance explains."""
        hashes = new._task_hashes()
        whole = short.task_chances(self.prefixes, hashes, short.task_kinds(new.sizes))
        parts = short.row_chances(self.prefixes, new.rows, new.owners)
        found = short.beyond_chance(whole, hashes, _FALSE_ALARM)
        found |= short.beyond_chance(parts, hashes, _FALSE_ALARM)
        if not len(self.rows):
            return found
        index = _Index(self)
        fresh = index.of(new.rows, new.owners, len(new.names))
        found |= np.isin(hashes, self._task_hashes())
        found |= _copies(index, fresh) | _parts(index, fresh, new.sizes, self)
        return found | _excerpts(self._runs(), new._runs()) if index.is_discrete else found

    def repeats(self) -> np.ndarray:
        """Which of these tasks equal an earlier one, in more rows than chance explains."""
        again = ~_is_first(self._task_hashes())
        if not again.any():
            return again
        later = again[self.owners]
        index = _Index(Hashes(self.names, self.rows[~later], self.owners[~later]))
        repeated = index.of(self.rows[later], self.owners[later], len(again))
        return _copies(index, repeated) | _too_many(index, repeated)

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows of each task."""
        return np.bincount(self.owners)

    @property
    def num_twins(self) -> int:
        """How many of these tasks have exactly the rows of another of them."""
        _, counts = np.unique(self._task_hashes(), return_counts=True)
        return int(counts[counts > 1].sum())

    def _task_hashes(self) -> np.ndarray:
        return np.add.reduceat(self.rows, np.cumsum(self.sizes) - self.sizes)

    def _runs(self) -> "Hashes":
        """The same tasks, with a hash of every `_RUN` consecutive rows in place of each row's."""
        starts = np.flatnonzero(self.owners[_RUN - 1 :] == self.owners[: 1 - _RUN])
        runs = self.rows[starts]
        for step in range(1, _RUN):
            runs = runs * np.uint64(1_000_003) + self.rows[starts + step]
        return Hashes(self.names, runs, self.owners[starts])


def seen_in(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which tasks of the ledger `new` are in the ledger `known`."""
    wholes, hashes = as_numbers(book.entries(new, book.TASKS)), Hashes.of_ledger(known)
    chances = short.task_chances(hashes.prefixes, wholes, short.ANY_SIZE)
    found = np.isin(wholes, as_numbers(known)) | short.beyond_chance(chances, wholes, _FALSE_ALARM)
    return found if found.all() else found | hashes.same_rows(Hashes.of_ledger(new))


def shortened(ledger: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A ledger with prefixes in place of its tasks and rows.

    Of a long stream and of a hyper-prior's centre, a ledger has tasks without their rows. Those get
    as many bits as the poorest task with rows in the ledger `like`.
    """
    prefixes = Hashes.of_ledger(ledger).shortened(book.targets_in(ledger)).prefixes
    wholes = as_numbers(book.entries(ledger, book.TASKS))
    if len(wholes) > len(Hashes.of_ledger(ledger).names):
        owners, bits = book.rows_in(like)[1], 1
        if len(owners):
            entropy = short.entropies(book.targets_in(like), owners)
            bits = short.task_bits(np.bincount(owners), entropy).min()
        kept = np.union1d(book.prefixes_in(ledger), short.only_rows(prefixes))
        prefixes = np.union1d(kept, short.prefixes_of(np.unique(wholes), short.ANY_SIZE, bits))
    return book.merged(book.entries(ledger, book.CLASSES), book.prefix_entries(prefixes))


class _Tasks(NamedTuple):
    """Ones where a task has one of the known rows, and its number of different rows in all."""

    rows: "scipy.sparse.csr_array"
    sizes: np.ndarray


class _Index:
    """Which known tasks have which rows.

    Attributes:
        chance: For each, the probability that it has a given row of another task.
    """

    def __init__(self, known: Hashes) -> None:
        self.vocabulary = np.unique(known.rows)
        self.tasks = self.of(known.rows, known.owners, len(known.names))
        self.holders = self.tasks.rows.T.tocsr()
        sizes, total = self.tasks.sizes, max(self.holders.nnz, 1)
        repeats = self.tasks.rows @ self.holders.sum(axis=1) - sizes
        self.is_discrete = repeats.sum() >= 0.05 * total
        # A task that shares no row so far gets its part of all repeats, and of one more pair.
        unlucky = np.minimum((repeats.sum() + 2) * sizes / total, 1)
        self.chance = (repeats + unlucky) / (total - sizes + 2)

    def of(self, rows: np.ndarray, owners: np.ndarray, num_tasks: int) -> _Tasks:
        """Tasks in terms of the known rows."""
        first = _is_first(rows, owners)
        rows, owners = rows[first], owners[first]
        known = np.isin(rows, self.vocabulary)
        codes = np.searchsorted(self.vocabulary, rows[known])
        ones = np.ones(len(codes), int), (owners[known], codes)
        shape = num_tasks, len(self.vocabulary)
        return _Tasks(scipy.sparse.csr_array(ones, shape), np.bincount(owners, minlength=num_tasks))

    def overlaps(self, tasks: _Tasks, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Blocks of pairs of a chosen task and a known one, with the number of rows they share."""
        pairs = np.minimum(tasks.rows[chosen] @ self.holders.sum(axis=1), self.holders.shape[1])
        ends = np.flatnonzero(np.diff(np.cumsum(pairs) // _PAIRS_PER_BLOCK)) + 1
        for block in np.split(chosen, ends):
            overlap = (tasks.rows[block] @ self.holders).tocoo()
            yield block[overlap.row], overlap.col, overlap.data


def _copies(index: _Index, new: _Tasks) -> np.ndarray:
    """Tasks whose overlap with one known task is large, and by itself far beyond chance."""
    known, chance, share = index.tasks, index.chance, 1 if index.is_discrete else 0.5
    limit = _FALSE_ALARM / (len(new.sizes) * len(known.sizes))
    found, least = np.zeros(len(new.sizes), bool), chance[known.sizes > 0].min()
    for i, j, count in index.overlaps(new, np.flatnonzero(least**new.sizes < limit)):
        large = count >= share * np.minimum(new.sizes[i], known.sizes[j])
        if index.is_discrete:
            # Tasks of one sort share far more than the average pair. A copy has one original,
            # and no other task comes close to that.
            large &= np.bincount(i[count >= _RIVAL * new.sizes[i]], minlength=len(found))[i] <= 1
        i, j, count = i[large], j[large], count[large]
        found[i[special.bdtrc(count - 1, new.sizes[i], chance[j]) < limit]] = True
    return found


def _too_many(index: _Index, repeated: _Tasks) -> np.ndarray:
    """Repeats of tasks so short that each could be chance, if all of them together cannot."""
    found = repeated.sizes > 1
    if index.is_discrete or not found.any():
        return np.zeros_like(found)
    known = index.tasks.sizes
    expected = len(found) * np.sum((index.chance**known)[known > 1])
    return found & (special.pdtrc(found.sum() - 1, expected) < _FALSE_ALARM)


def _excerpts(known: Hashes, new: Hashes) -> np.ndarray:
    """Tasks that repeat a long stretch of a known one in its order. The arguments hold runs."""
    index, found = _Index(known), np.zeros(len(new.names), bool)
    fresh = index.of(new.rows, new.owners, len(found))
    limit = _FALSE_ALARM / (len(found) * len(known.names))
    for i, j, count in index.overlaps(fresh, np.flatnonzero(fresh.sizes > _RUN)):
        # Only runs that share no row count as independent.
        found[i[(count == fresh.sizes[i]) & (index.chance[j] ** (count / _RUN) < limit)]] = True
    return found


def _parts(index: _Index, new: _Tasks, lengths: np.ndarray, known: Hashes) -> np.ndarray:
    """Tasks that are part of a known one, if they are too many, though each could be chance.

    The yardstick is how many known tasks, cut to the same `lengths`, are part of another.
    """
    inside = np.zeros(len(lengths), bool)
    for i, _, count in index.overlaps(new, tested := _of_all_sizes(lengths)):
        inside[i[count == new.sizes[i]]] = True
    if not inside.any():
        return inside
    # Slow to import, and seldom needed.
    from scipy.stats import fisher_exact

    sizes = known.sizes
    controls, cuts = _of_all_sizes(sizes), np.zeros_like(sizes)
    ranks = (np.arange(len(controls)) + 0.5) / len(controls)
    cuts[controls] = np.quantile(lengths, ranks, method="lower")
    kept = np.arange(len(known.rows)) < (np.cumsum(sizes) - sizes + cuts)[known.owners]
    shuffled = np.lexsort((np.random.default_rng(0).random(len(kept)), known.owners))
    by_chance = np.zeros(len(sizes), bool)
    # The first rows, which may be more alike than the others, and rows drawn at random.
    for rows in (known.rows, known.rows[shuffled]):
        cut = index.of(rows[kept], known.owners[kept], len(sizes))
        for i, j, count in index.overlaps(cut, controls):
            by_chance[i[(count == cut.sizes[i]) & (i != j)]] = True
    counts = [[marks.sum(), (~marks).sum()] for marks in (inside[tested], by_chance[controls])]
    return inside & (fisher_exact(counts, "greater").pvalue < _FALSE_ALARM)


def _of_all_sizes(sizes: np.ndarray) -> np.ndarray:
    """A sample of the tasks, from the smallest to the largest."""
    return np.argsort(sizes, kind="stable")[:: -(-len(sizes) // _SAMPLE)]


def _is_first(*columns: np.ndarray) -> np.ndarray:
    """Which places have values that no earlier one has."""
    order = np.lexsort(columns)
    first = np.ones(len(order), bool)
    first[order[1:]] = np.any([c[order[1:]] != c[order[:-1]] for c in columns], axis=0)
    return first
