"""Arithmetic that is written once and runs on NumPy arrays, with no compiler, or under JAX."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

Carry = TypeVar("Carry")


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise `numpy`."""
    for leaf in jax.tree.leaves(trees):
        # The first test is only a shortcut: this runs tens of thousands of times in a fit.
        if type(leaf) is not np.ndarray and isinstance(leaf, jax.Array):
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


def normal_density(z: Any) -> Any:
    """Of the standard normal distribution."""
    return namespace(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def as_float64(tree: Any) -> Any:
    """Every leaf as a NumPy array of float64."""
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)
