"""Gaussian noise in the shape of a network's weights."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax import xla
from pacjax.core.learner import PyTree


def normal_like(key: jax.Array, tree: PyTree, batch_shape: tuple[int, ...] = ()) -> PyTree:
    """Standard normal noise for each leaf of `tree`, with `batch_shape` ahead of its own."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.size for leaf in leaves])
    # One draw for all leaves: each separate one adds almost half a second of compilation.
    blocks = jnp.split(jax.random.normal(key, (*batch_shape, int(ends[-1]))), ends[:-1], axis=-1)
    return jax.tree.map(
        lambda block, leaf: block.reshape((*batch_shape, *leaf.shape)).astype(leaf.dtype),
        jax.tree.unflatten(structure, blocks),
        tree,
    )


def mirrored(key: jax.Array, tree: PyTree, count: int) -> jax.Array:
    """`count` standard normal draws of `tree`, each as one vector, in pairs of opposite sign.

    Means over them stay unbiased, for half of the random numbers.
    """
    half = jax.random.normal(key, (-(-count // 2), optax.tree.size(tree)))
    both = xla.computed_once(np.array([[[1]], [[-1]]], half.dtype) * half)
    return jax.lax.collapse(both, 0, 2)[:count]
