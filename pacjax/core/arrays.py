"""Arithmetic that is written once and runs on NumPy arrays, with no compiler, or under JAX."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

Carry = TypeVar("Carry")

_PLAIN = frozenset({np.ndarray, np.float64, float})


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise `numpy`."""
    for tree in trees:
        # The first test is only a shortcut: this runs tens of thousands of times in a fit.
        if type(tree) not in _PLAIN and any(
            isinstance(a, jax.Array) for a in jax.tree.leaves(tree)
        ):
            return jnp
    return np


def special(xp: Any) -> Any:
    """The special functions that go with a `namespace`."""
    return scipy.special if xp is np else jax.scipy.special


def repeat(count: int, step: Callable[[Carry], Carry], start: Carry) -> Carry:
    """Apply `step` `count` times. JAX compiles it once."""
    if namespace(start) is jnp:
        return jax.lax.fori_loop(0, count, lambda _, carry: step(carry), start)
    for _ in range(count):
        start = step(start)
    return start


def each(function: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
    """`map`. Under JAX, items of the same structure and shapes share one compiled program."""
    items = list(zip(*lists, strict=True))
    if not isinstance(jax.tree.leaves(items[0])[0], jax.Array):
        return [function(*item) for item in items]
    alike: dict[Any, list[int]] = {}
    for place, item in enumerate(items):
        leaves, structure = jax.tree.flatten(item)
        alike.setdefault((structure, *map(jnp.shape, leaves)), []).append(place)
    found = {}
    for places in alike.values():
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(items[i] for i in places))
        results = jax.vmap(function)(*stacked)
        for i, place in enumerate(places):
            found[place] = jax.tree.map(lambda leaf, i=i: leaf[i], results)
    return [found[place] for place in range(len(items))]


def normal_density(z: Any) -> Any:
    """Of the standard normal distribution."""
    return namespace(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def as_float64(tree: Any) -> Any:
    """Every leaf as a NumPy array of float64."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)
