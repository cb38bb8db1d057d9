"""Mapping over an axis that often has length one: particles, or outputs."""

from collections.abc import Callable

import jax

from pacjax.core.learner import PyTree


def map_leading(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`jax.vmap(function)(*arguments)`, without the axis where it has length one.

    Such an axis hides matrix products and sums from the patterns that XLA has fast code for.
    """
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: jax.numpy.expand_dims(leaf, 0), result)
