"""One calling convention for networks."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax

from pacjax.core.learner import PyTree


class Network(NamedTuple):
    """A network as two pure functions.

    Attributes:
        init: `(key, x, outputs) -> params`, for example rows `x` and the wanted output width.
        apply: `(params, x) -> [rows, outputs]`.
    """

    init: Callable[[jax.Array, jax.Array, int], PyTree]
    apply: Callable[[PyTree, jax.Array], jax.Array]


def as_network(module: nn.Module) -> Network:
    """Wrap a Linen module. One with `outputs=None` and a layer named `head` is sized to fit."""
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"A network must be a flax.linen module, not a {type(module).__name__}. "
            "Try pacjax.networks.MLP()."
        )
    is_open = getattr(module, "outputs", 0) is None

    def init(key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
        sized = module.clone(outputs=outputs) if is_open else module
        return sized.init(key, x).get("params", {})

    def apply(params: PyTree, x: jax.Array) -> jax.Array:
        sized = module.clone(outputs=params["head"]["bias"].shape[-1]) if is_open else module
        result: PyTree = sized.apply({"params": params}, x)
        return result[:, None] if result.ndim == 1 else result

    return Network(init, apply)


def init_sized(network: Network, key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
    """Initialise a network, refusing one whose output width is not `outputs`."""
    params = network.init(key, x, outputs)
    shape = jax.eval_shape(network.apply, params, x).shape
    if shape != (len(x), outputs):
        raise ValueError(
            f"The network gives each row an output of shape {shape[1:]}, but the targets need "
            f"({outputs},). Change its last layer."
        )
    return params
