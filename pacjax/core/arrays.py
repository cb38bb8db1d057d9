"""Arithmetic that is written once and runs on NumPy arrays, with no compiler, or under JAX."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import scipy.special  # `scipy.linalg` loads on first use, which a small prediction never makes.

from pacjax import trees
from pacjax.deferred import has_jax, is_array, jax, jnp

Carry = TypeVar("Carry")

# Over `_FEW` factors of up to this size are inverted together, row by row.
_SUBSTITUTED, _FEW = 32, 16
_PLAIN = frozenset({np.ndarray, np.float64, float})


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise `numpy`."""
    # The first two tests are only shortcuts: this runs tens of thousands of times in a fit.
    for tree in values if has_jax() else ():
        if type(tree) not in _PLAIN and any(is_array(a) for a in trees.leaves(tree)):
            return jnp
    return np


def special(xp: Any) -> Any:
    """The special functions that go with a `namespace`."""
    return scipy.special if xp is np else jax.scipy.special


def logsumexp(values: Any, axis: int) -> Any:
    """SciPy's takes many times as long on a small array."""
    if namespace(values) is not np:
        return jax.scipy.special.logsumexp(values, axis=axis)
    largest = np.maximum(values.max(axis=axis, keepdims=True), np.finfo(values.dtype).min)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - largest).sum(axis=axis)) + largest.squeeze(axis)


def matvec(matrices: Any, vectors: Any) -> Any:
    """Over any leading axes. XLA fuses a small product and sum, where NumPy would store it."""
    if namespace(matrices, vectors) is np:
        return (matrices @ vectors[..., None])[..., 0]
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def column_squares(matrices: Any) -> Any:
    """The sum of squares of each column."""
    if namespace(matrices) is np:
        return np.einsum("...ij,...ij->...j", matrices, matrices)
    return (matrices**2).sum(axis=-2)


def repeat(count: int, step: Callable[[Carry], Carry], start: Carry) -> Carry:
    """Apply `step` `count` times. JAX compiles it once."""
    if namespace(start) is not np:
        return jax.lax.fori_loop(0, count, lambda _, carry: step(carry), start)
    for _ in range(count):
        start = step(start)
    return start


def each(function: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
    """`map`. Under JAX, items of the same structure and shapes share one compiled program."""
    items = list(zip(*lists, strict=True))
    if not (has_jax() and is_array(trees.leaves(items[0])[0])):
        return [function(*item) for item in items]
    alike: dict[Any, list[int]] = {}
    for place, item in enumerate(items):
        leaves, structure = jax.tree.flatten(item)
        alike.setdefault((structure, *map(jnp.shape, leaves)), []).append(place)
    found = {}
    for places in alike.values():
        stacked = trees.map(lambda *leaves: jnp.stack(leaves), *(items[i] for i in places))
        results = jax.vmap(function)(*stacked)
        for i, place in enumerate(places):
            found[place] = trees.map(lambda leaf, i=i: leaf[i], results)
    return [found[place] for place in range(len(items))]


def host_whitener(matrices: np.ndarray) -> np.ndarray:
    """`factoring.whitener` in NumPy and float64, over any leading axes."""
    factors, size = np.linalg.cholesky(matrices), matrices.shape[-1]
    # NumPy has no triangular inverse, and its general one takes several times as long.
    if size > _SUBSTITUTED:
        for factor in factors.reshape(-1, size, size).mT:
            factor[:] = scipy.linalg.lapack.dtrtri(factor, 0, 0, 1)[0]
        return factors
    if factors.size <= _FEW * size**2:
        return np.linalg.inv(factors)
    diagonal = np.einsum("...ii->...i", factors)
    inverse = 1 / diagonal
    factors *= -inverse[..., None]
    diagonal[:] = inverse
    for row in range(1, size):
        factors[..., row, :row] = matvec(factors[..., :row, :row].mT, factors[..., row, :row])
    return factors


def normal_density(z: Any) -> Any:
    """Of the standard normal distribution."""
    return namespace(z).exp(-(z**2) / 2) / (2 * np.pi) ** 0.5


def as_float64(tree: Any) -> Any:
    """Every leaf as a NumPy array of float64."""
    return trees.map(lambda leaf: np.asarray(leaf, np.float64), tree)
