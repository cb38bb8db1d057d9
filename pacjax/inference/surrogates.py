"""Steering gradients, to write a method's update direction as the gradient of a surrogate."""

import jax
import optax

from pacjax.core.learner import PyTree


def gradient_only(tree: PyTree) -> PyTree:
    """Zeros that have the gradient of `tree`."""
    return optax.tree.sub(tree, jax.lax.stop_gradient(tree))


def only(params: PyTree, *names: str) -> PyTree:
    """`params`, with gradients reaching only the named entries."""
    return {**jax.lax.stop_gradient(params), **{name: params[name] for name in names}}
