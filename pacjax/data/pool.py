"""Labelled examples, from which episodes are drawn."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from pacjax.data.checks import require_count, require_finite
from pacjax.data.encoded import Encoded, hashes_of, tagged
from pacjax.data.fingerprints import from_numbers
from pacjax.data.inputs import AnyInputs, as_columns, map_inputs, named_inputs, take_rows
from pacjax.data.sampling import host_generator
from pacjax.data.task import AnyArray
from pacjax.data.wording import listed

MAX_BYTES = 2**33


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Pool:
    """Labelled examples of any kind, held on the host: pixels, token ids or features.

    Attributes:
        x: `[examples, ...]`, in the order and type given, so that bytes stay bytes; or a dict of
            such arrays.
        y: `[examples]`, each example's class as a position in `names`.
        names: Of the classes. By default the labels as text, "0" up to the largest.
        groups: A number for each class. Classes with the same one are related, as the rotations
            of a character are, and stay on one side of a split. By default none are related.

    >>> pool = Pool.from_labels(np.zeros((3, 8)), ["dog", "cat", "dog"])
    >>> pool.names, pool.y.tolist(), pool.sizes.tolist()
    (('cat', 'dog'), [1, 0, 1], [1, 2])
    """

    x: AnyInputs
    y: np.ndarray
    names: tuple[str, ...]
    groups: np.ndarray
    _inputs: np.ndarray | None

    def __init__(
        self, x: AnyArray, y: AnyArray, names: Iterable[str] | None = None, groups: AnyArray = None
    ) -> None:
        inputs = x.inputs if isinstance(x, Encoded) else None
        x, y = _examples(x, y)
        if y.dtype.kind not in "biu" or y.min() < 0:
            raise ValueError("y must be whole numbers from 0 up. For others use Pool.from_labels.")
        if names is None and y.max() >= max(len(y), 2**16):
            raise ValueError(f"The label {y.max()} is no class number. Use Pool.from_labels.")
        names = tuple(map(str, range(int(y.max()) + 1) if names is None else names))
        if y.max() >= len(names):
            raise ValueError(f"There is a label {y.max()}, but only {len(names)} names. Add more.")
        if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise ValueError(f"Several classes are called {listed(twice)}. Rename or merge them.")
        groups = np.arange(len(names)) if groups is None else np.asarray(groups)
        if groups.shape != (len(names),):
            raise ValueError(
                f"groups has shape {groups.shape}. Give one for each of the {len(names)} classes."
            )
        groups = np.unique(groups, return_inverse=True)[1]
        vars(self).update(x=x, y=y.astype(np.int32), names=names, groups=groups, _inputs=inputs)

    @classmethod
    def from_labels(cls, x: AnyArray, labels: Iterable[object]) -> "Pool":
        """From any labels, such as text. The classes are the distinct ones, sorted."""
        labels = labels if isinstance(labels, jax.Array | np.ndarray) else list(labels)
        for i, label in enumerate(np.asarray(labels, object).ravel()):
            if str(label).strip() in ("", "<NA>") or label is None or label != label:
                raise ValueError(f"Example {i} has no label ({label!r}). Label it or leave it out.")
        _, values = _examples(x, labels)
        names, y = np.unique(values.astype(str) if values.dtype == object else values, False, True)
        return cls(x, y, names.tolist())

    @property
    def sizes(self) -> np.ndarray:
        """The number of examples of each class."""
        return np.bincount(self.y, minlength=len(self.names))

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """`[examples, 2]`: of each one's row, and of the encoder's input where that is known."""
        examples = zip(*named_inputs(self.x).values(), strict=True)
        rows = hashes_of(b"".join(part.tobytes() for part in example) for example in examples)
        return np.stack([rows, rows if self._inputs is None else self._inputs], axis=1)

    @functools.cached_property
    def fingerprints(self) -> np.ndarray:
        """Both `hashes` of each class's examples, whatever their order: `[classes, 2, 2]`."""
        sums = np.zeros((len(self.names), 2), np.uint64)
        np.add.at(sums, self.y, self.hashes)
        return from_numbers((sums >> np.uint64(16)).astype(np.int64))

    def select(self, names: Iterable[str]) -> "Pool":
        """The examples of the named classes, which are numbered anew in that order."""
        names = [names] if isinstance(names, str) else [str(name) for name in names]
        places = {name: i for i, name in enumerate(self.names)}
        if unknown := [name for name in names if name not in places]:
            raise ValueError(
                f"The pool has no class {listed(unknown)}. Choose among {listed(self.names)}."
            )
        chosen = np.array([places[name] for name in names], int)
        renumbered = np.full(len(self.names), -1)
        renumbered[chosen] = np.arange(len(chosen))
        y = renumbered[self.y]
        inputs = None if self._inputs is None else self._inputs[y >= 0]
        x = tagged(take_rows(self.x, y >= 0), inputs)
        return Pool(x, y[y >= 0], names, self.groups[chosen])

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        kind = map_inputs(lambda a: f"{a.dtype}{list(a.shape[1:])}", self.x)
        rows = f"{len(self):,} examples of {kind}"
        return f"Pool({rows} in {len(self.names):,} classes)"


def split_classes(key: jax.Array, pool: Pool, counts: Sequence[int]) -> tuple[Pool, ...]:
    """Pools of `counts[i]` random classes each, which share none.

    Where the pool has related classes, `counts` are of groups, and a group is never divided.

    Returns:
        One `Pool` for each of `counts`, with its classes numbered from 0.

    >>> pool = pacjax.Pool(np.zeros((40, 8)), np.arange(40) // 4)
    >>> [len(part.names) for part in pacjax.split_classes(key, pool, [6, 4])]
    [6, 4]
    """
    require_pool(pool)
    require_count(**{f"counts[{i}]": count for i, count in enumerate(counts)})
    num_groups = int(pool.groups.max()) + 1
    if sum(counts) > num_groups:
        raise ValueError(
            f"counts add up to {sum(counts):,}, but the pool has {unrelated(pool)}. Lower them."
        )
    parts = np.split(host_generator(key).permutation(num_groups), np.cumsum(counts))[:-1]
    return tuple(pool.select(np.array(pool.names)[np.isin(pool.groups, part)]) for part in parts)


def require_pool(pool: object) -> None:
    """Refuse anything but a `Pool`."""
    if not isinstance(pool, Pool):
        raise TypeError(
            f"`pool` is a {type(pool).__name__}. Build one with pacjax.Pool.from_labels(x, labels)."
        )


def require_room(num_bytes: int, cure: str) -> None:
    """Refuse examples that would take more memory than the limit."""
    if num_bytes > MAX_BYTES:
        raise ValueError(
            f"The examples would take {num_bytes / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_BYTES / 2**30:g}. {cure}."
        )


def unrelated(pool: Pool) -> str:
    """In words, how many classes can be kept apart."""
    count = int(pool.groups.max()) + 1
    return f"{count:,} {'classes' if count == len(pool.names) else 'groups of related classes'}"


def _examples(x: AnyArray, y: AnyArray) -> tuple[AnyInputs, np.ndarray]:
    try:
        x, y = map_inputs(np.asarray, x), np.asarray(y)
    except ValueError:
        raise ValueError("The examples differ in shape. Resize or pad them to one.") from None
    for name, a in named_inputs(x).items():
        if a.ndim == 0 or y.shape != a.shape[:1]:
            raise ValueError(
                f"{name} has shape {a.shape} and the labels {y.shape}. Give one for each row."
            )
        if len(y) == 0:
            raise ValueError("There are no examples. Pass at least one.")
        if a.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} holds {a.dtype}, not numbers. Read images, or encode texts, first."
            )
    require_finite(x, "x")
    return as_columns(x), y
