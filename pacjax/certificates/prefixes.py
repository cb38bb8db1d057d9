"""Prefixes of hashes: long enough to recognise tasks, and too short to tell what their rows were.

A whole hash, salted or not, confirms a guess, so trying every plausible row gives a table back. A
prefix is cut so that a wrong guess matches too, with probability 2^-b. For a task, b is half the
entropy of its targets, between 1 and 20 bits. So the wrong guesses that match far outnumber the
right ones, even for someone who knows the inputs. Tasks that are too short to be singled out with
that are recognised together, by more matches than chance explains.

A prefix is one number: its kind from bit 42 up, then a one, then the hash's first bits. The kind is
the task's number of rows up to 62, or one of those below. All of this is part of the model format.
"""

import numpy as np
from scipy import special

ROW, ANY_SIZE = 0, 63
_MOST_BITS, _KIND = 20, 42
# Single rows get prefixes too, of one bit, if the targets have this much entropy and rows hardly
# ever recur. They are what recognises a task that is cut short.
_RICH, _RECURRING = 6, 0.05


def entropies(targets: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The bits of a target, up to 8, for each task. They follow from how often two are equal.

    That is counted among all rows, within all tasks, and within the task. The most counts.
    """
    codes = np.unique(targets, return_inverse=True)[1]
    cells, counts = np.unique(owners * np.int64(len(codes)) + codes, return_counts=True)
    equal, pairs = np.bincount(cells // len(codes), _pairs(counts)), _pairs(np.bincount(owners))
    overall = (_pairs(np.bincount(codes)).sum() + 1) / (_pairs(np.array(len(codes))) + 1)
    common = max(overall, equal.sum() / max(pairs.sum(), 1), 2.0**-8)
    return -np.log2(np.maximum(equal / np.maximum(pairs, 1), common))


def task_bits(sizes: np.ndarray, entropy: np.ndarray) -> np.ndarray:
    """The b of each task."""
    return np.clip(sizes * entropy // 2, 1, _MOST_BITS).astype(int)


def task_kinds(sizes: np.ndarray) -> np.ndarray:
    """A task is compared only with those of its size, so that short ones blur no others."""
    return np.minimum(sizes, ANY_SIZE - 1)


def of_rows(rows: np.ndarray, entropy: np.ndarray) -> np.ndarray:
    """The prefixes of those rows that may have one, given the `entropy` of each one's target."""
    distinct = np.unique(rows[entropy >= _RICH])
    recur = len(np.unique(rows)) < (1 - _RECURRING) * len(rows)
    return prefixes_of(distinct[:0] if recur else distinct, ROW, 1)


def only_rows(prefixes: np.ndarray) -> np.ndarray:
    """Without those of tasks."""
    return prefixes[prefixes >> _KIND == ROW]


def prefixes_of(hashes: np.ndarray, kinds: np.ndarray | int, bits: np.ndarray | int) -> np.ndarray:
    """Sorted, so that their order says nothing. Any other hash matches with about 2^-`bits`."""
    groups = np.broadcast_to(64 * np.asarray(kinds) + bits, hashes.shape)
    _, places, counts = np.unique(groups, return_inverse=True, return_counts=True)
    widths = np.minimum(np.round(np.log2(counts[places])) + bits, _KIND - 1)
    return np.unique(_cut(hashes, kinds, widths.astype(np.int64)))


def task_chances(prefixes: np.ndarray, hashes: np.ndarray, kinds: np.ndarray | int) -> np.ndarray:
    """For each task, the probability that a new one matches the prefixes at least as well."""
    found, kinds = np.ones(len(hashes)), np.broadcast_to(kinds, hashes.shape)
    groups = _groups(prefixes)
    for kind, width, chance in groups:
        rarer = sum(other for same, _, other in groups if same == kind and other <= chance)
        own = np.flatnonzero(kinds == kind)
        own = own[np.isin(_cut(hashes[own], kind, width), prefixes)]
        found[own] = np.minimum(found[own], rarer)
    return found


def row_chances(prefixes: np.ndarray, rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each task, the probability that as many of a new one's rows match."""
    found, first = np.ones(owners.max() + 1), np.unique(rows, return_index=True)[1]
    sizes = np.bincount(owners[first], minlength=len(found))
    groups = _groups(only_rows(prefixes))
    for _, width, chance in groups:
        matches = first[np.isin(_cut(rows[first], ROW, width), prefixes)]
        counts = np.bincount(owners[matches], minlength=len(found))
        tail = special.bdtrc(counts - 1, sizes, chance + (1 - chance) * _RECURRING)
        found = np.minimum(found, len(groups) * tail)
    return found


def beyond_chance(chances: np.ndarray, hashes: np.ndarray, false_alarm: float) -> np.ndarray:
    """The tasks with the least `chances`, if there are too many so low. Equal tasks count once."""
    distinct = np.sort(chances[np.unique(hashes, return_index=True)[1]])
    levels = np.unique(distinct[distinct < 1])
    tails = special.bdtrc(np.searchsorted(distinct, levels, "right") - 1, len(distinct), levels)
    return chances <= levels[tails * len(levels) < false_alarm].max(initial=-1)


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1.0) / 2


def _groups(prefixes: np.ndarray) -> list[tuple[int, int, float]]:
    """Each kind and width, with the probability that a random hash matches one such prefix."""
    widths = np.frexp(prefixes % 2**_KIND)[1] - 1
    groups, counts = np.unique(64 * (prefixes >> _KIND) + widths, return_counts=True)
    return list(zip(groups // 64, groups % 64, counts / 2.0 ** (groups % 64), strict=True))


def _cut(hashes: np.ndarray, kinds: np.ndarray | int, widths: np.ndarray | int) -> np.ndarray:
    # SplitMix64's finaliser, since a task's hash is a sum and need not fill 64 bits.
    mixed = hashes.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    marked = (mixed >> np.uint64(65 - _KIND)).astype(np.int64) + 2 ** (_KIND - 1)
    return (np.asarray(kinds, np.int64) << _KIND) + (marked >> (_KIND - 1 - widths))
