"""A task's inputs `x`: one array, or a dict of arrays, nested at will, that share their rows."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from pacjax import trees
from pacjax.deferred import canonical, jnp

AnyInputs: TypeAlias = Any


class Entries(dict[str, Any]):
    """Something for each entry of `x`, such as its shape. It can be a static argument."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(sorted(self.items())))


@trees.node
@dataclasses.dataclass(frozen=True, eq=False)
class Supplied:
    """Inputs together with what a network needs besides its weights.

    They travel as `x`, so that a recipe hands them to the network without knowing of them.

    Attributes:
        keys: In training, a dropout key for each row.
        state: The network's fixed state, such as batch statistics. It has no row axis.
    """

    x: AnyInputs
    keys: Any
    state: Any

    def __getitem__(self, rows: Any) -> "Supplied":
        return take_rows(self, rows)

    def __len__(self) -> int:
        return count_rows(self)


def map_inputs(function: Callable[..., Any], x: AnyInputs, *others: Any) -> AnyInputs:
    """`function` of each array that has rows. Unlike in `jax.tree.map`, a list is one array."""
    if isinstance(x, Supplied):
        keys = None if x.keys is None else function(x.keys, *(other.keys for other in others))
        return Supplied(map_inputs(function, x.x, *(other.x for other in others)), keys, x.state)
    if isinstance(x, Mapping):
        return {k: map_inputs(function, x[k], *(other[k] for other in others)) for k in sorted(x)}
    return function(x, *others)


def named_inputs(x: AnyInputs, name: str = "x") -> dict[str, Any]:
    """The arrays in the order of their keys, by names such as `x['image']`."""
    if isinstance(x, Supplied):
        x = x.x
    if not isinstance(x, Mapping):
        return {name: x}
    if not x or not all(isinstance(key, str) for key in x):
        raise ValueError(f"{name} has the keys {list(x)}. Give it arrays, with strings for keys.")
    return {k: a for key in sorted(x) for k, a in named_inputs(x[key], f"{name}[{key!r}]").items()}


def describe_inputs(function: Callable[[Any], Any], x: AnyInputs) -> Any:
    """`map_inputs`, with `Entries` for dicts."""
    if not isinstance(x, Mapping):
        return function(x)
    return Entries({key: describe_inputs(function, x[key]) for key in sorted(x)})


def row_shape(x: AnyInputs) -> Any:
    """The shape of one row of each array."""
    return describe_inputs(lambda a: a.shape[1:], x)


def row_dtype(x: AnyInputs) -> Any:
    """The name of the type that JAX gives each array."""
    return describe_inputs(lambda a: canonical(a.dtype).name, x)


def row_size(x: AnyInputs) -> int:
    """The count of numbers in one row."""
    return sum(math.prod(a.shape[1:]) for a in named_inputs(x).values())


def count_rows(x: AnyInputs) -> int:
    """The number of rows, which under `jax.export` may be symbolic."""
    counts = {name: a.shape[0] for name, a in named_inputs(x).items()}
    first, *others = counts.values()
    if any(count != first for count in others):
        raise ValueError(f"The inputs have these numbers of rows: {counts}. They must be equal.")
    return first


def take_rows(x: AnyInputs, rows: Any) -> AnyInputs:
    """`x[rows]`."""
    return map_inputs(lambda a: a[rows], x)


def join_rows(parts: Sequence[AnyInputs], xp: Any = np) -> AnyInputs:
    """The rows of all `parts`, end to end."""
    return map_inputs(lambda *arrays: xp.concatenate(arrays), *parts)


def flat_rows(x: AnyInputs, xp: Any = jnp) -> Any:
    """All numbers of each row side by side, in the order of the keys: `[rows, row_size]`."""
    flat = [a.reshape(a.shape[0], math.prod(a.shape[1:])) for a in named_inputs(x).values()]
    return flat[0] if len(flat) == 1 else xp.concatenate(flat, axis=1)


def as_columns(x: AnyInputs) -> AnyInputs:
    """A vector as one column. The entries of a dict keep their shapes."""
    return x[:, None] if getattr(x, "ndim", None) == 1 else x
