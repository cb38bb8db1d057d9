"""Gaussian noise in the shape of a network's weights."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pacjax import xla
from pacjax.core.learner import PyTree

# From this many numbers on, a single pass repays its longer compilation.
_MANY = 50_000


def normal_like(
    key: jax.Array,
    tree: PyTree,
    batch_shape: tuple[int, ...] = (),
    normal: Callable[[jax.Array, tuple[int, ...]], jax.Array] = jax.random.normal,
) -> PyTree:
    """Standard normal noise for each leaf of `tree`, with `batch_shape` ahead of its own."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.size for leaf in leaves])
    # One draw for all leaves: each separate one adds almost half a second of compilation.
    blocks = jnp.split(normal(key, (*batch_shape, int(ends[-1]))), ends[:-1], axis=-1)
    return jax.tree.map(
        lambda block, leaf: block.reshape((*batch_shape, *leaf.shape)).astype(leaf.dtype),
        jax.tree.unflatten(structure, blocks),
        tree,
    )


def mirrored_like(key: jax.Array, tree: PyTree, count: int) -> PyTree:
    """`count` standard normal draws of `tree`, in pairs of opposite sign.

    Means over them stay unbiased, for half of the random numbers.
    """
    half = normal_like(key, tree, (-(-count // 2),))
    return jax.tree.map(lambda noise: jnp.concatenate([noise, -noise])[:count], half)


def fused_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The numbers of `jax.random.normal`, which on a CPU takes a dozen passes over memory.

    Not for noise that is broadcast later: XLA may then compute a number again for each use.
    """
    count, words = math.prod(shape), jax.random.key_data(key)
    is_many = isinstance(count, int) and _MANY <= count < 2**32
    if not is_many or words.shape != (2,) or jnp.result_type(float) != "float32":
        return jax.random.normal(key, shape)
    # 23 of the bits choose among equally spaced numbers in (-1, 1), all of them exact in float32.
    bits = _threefry(words, jnp.arange(count, dtype=jnp.uint32))
    uniform = (4 * (bits >> 9).astype(jnp.int32) - (2**24 - 1)).astype(jnp.float32) / 2**24
    return (math.sqrt(2) * jax.lax.erf_inv(xla.computed_once(uniform))).reshape(shape)


def _threefry(words: jax.Array, counters: jax.Array) -> jax.Array:
    """Threefry-2x32 (Salmon et al., 2011) with its twenty rounds written out, so that they fuse."""
    schedule = [words[0], words[1], words[0] ^ words[1] ^ 0x1BD11BDA]
    a, b = schedule[0], counters + schedule[1]
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << turn | b >> (32 - turn)) ^ a
        a, b = a + schedule[block % 3], b + schedule[(block + 1) % 3] + block
    return a ^ b
