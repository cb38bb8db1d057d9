"""Choosing the weights that adapt to a task. A *part* is the weights with None for the others."""

from collections.abc import Callable
from typing import TypeAlias

import jax

from pacjax.core.learner import PyTree

# Names of layers, a function from the weights to a tree of booleans, or None for all weights.
Mask: TypeAlias = str | tuple[str, ...] | Callable[[PyTree], PyTree] | None


def select(weights: PyTree, mask: Mask) -> PyTree:
    """The part of `weights` that `mask` chooses.

    A name is a run of steps in a weight's path: "head", "bias" or "encoder/layer_3".
    """
    if mask is None:
        return weights
    chosen = mask(weights) if callable(mask) else _by_name(weights, mask)
    flags = jax.tree.broadcast(chosen, weights)
    part = jax.tree.map(lambda leaf, flag: leaf if flag else None, weights, flags)
    if not jax.tree.leaves(part):
        raise ValueError("`adapted` chooses no weights. Name a layer, or omit it to adapt all.")
    return part


def merge(part: PyTree, weights: PyTree) -> PyTree:
    """`weights`, with those of `part` in their places."""
    return jax.tree.map(
        lambda new, old: old if new is None else new, part, weights, is_leaf=lambda a: a is None
    )


def _by_name(weights: PyTree, names: str | tuple[str, ...]) -> PyTree:
    if not names:
        return False
    names = (names,) if isinstance(names, str) else names
    leaves, structure = jax.tree.flatten_with_path(weights)
    paths = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves]
    matches = {name: [f"/{name}/" in f"/{path}/" for path in paths] for name in names}
    for name, found in matches.items():
        if not any(found):
            raise ValueError(
                f"`adapted` names {name!r}, but the network's weights are {', '.join(paths)}. "
                "Use a step of those paths."
            )
    return jax.tree.unflatten(structure, map(any, zip(*matches.values(), strict=True)))
