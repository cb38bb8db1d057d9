"""The multi-layer perceptron."""

import itertools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from pacjax import xla
from pacjax.core.learner import PyTree
from pacjax.data.checks import require_positive, require_width
from pacjax.data.inputs import count_rows, flat_rows, row_size
from pacjax.data.naming import stored_as
from pacjax.networks.noise import normal_like

Layer = Callable[[PyTree, jax.Array], jax.Array]

_ACTIVATIONS = {"tanh": nn.tanh, "relu": nn.relu, "elu": nn.elu, "gelu": nn.gelu}


@stored_as("MLP")
class MLP(nn.Module):
    """Dense layers on flattened rows, ending in a linear layer named `head`.

    The entries of a dict of inputs are put side by side, in the order of their keys.

    Attributes:
        hidden: The widths of the hidden layers. With none, the network is linear.
        outputs: The width of the head. By default the learner sets it from the data.
        activation: "tanh", "relu", "elu" or "gelu".
        init_scale: Multiplies the initial weights. Below 1, a network with a smooth activation
            starts out nearly linear, and extrapolates better.
    """

    hidden: tuple[int, ...] = (32, 32)
    outputs: int | None = None
    activation: str = "tanh"
    init_scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation={self.activation!r}; choose from {list(_ACTIVATIONS)}.")
        require_positive(init_scale=self.init_scale)
        if self.outputs is None:
            raise ValueError("An MLP used outside a learner needs its width: MLP(outputs=...).")
        widths = row_size(x), *self.hidden, self.outputs
        shapes = list(itertools.pairwise(widths))
        initial = _draw_layers(self.make_rng("params"), shapes) if self.is_initializing() else []
        initial = jax.tree.map(lambda leaf: self.init_scale * leaf, initial)
        params = {
            name: self.variable("params", name, lambda i=i: initial[i]).value
            for i, name in enumerate(self._names)
        }
        return _shared_dense(params["head"], self._through_hidden(_shared_dense, params, x))

    @nn.nowrap
    def body(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The features that enter the head."""
        return self._through_hidden(dense, params, x)

    @nn.nowrap
    def noisy(self, key: jax.Array, mean: PyTree, variance: PyTree, x: jax.Array) -> jax.Array:
        """Outputs under Gaussian weights, drawn afresh for each row.

        This is local reparameterisation (Kingma et al., 2015): given a layer's inputs, its units
        are independent Gaussians, so they are drawn in place of its far more numerous weights.
        """
        units = [mean[name]["bias"] for name in self._names]
        noise = normal_like(key, units, (count_rows(x),))
        x = flat_rows(x)
        for name, unit_noise in zip(self._names, noise, strict=True):
            # The floor keeps the root's slope finite when variances underflow.
            std = jnp.sqrt(dense(variance[name], x**2) + 1e-16)
            x = dense(mean[name], x) + std * unit_noise
            if name != "head":
                x = _ACTIVATIONS[self.activation](x)
        return x

    @nn.nowrap
    def _through_hidden(self, layer: Layer, params: PyTree, x: jax.Array) -> jax.Array:
        x = flat_rows(x)
        for name in self._names[:-1]:
            x = _ACTIVATIONS[self.activation](layer(params[name], x))
        return x

    @property
    def _names(self) -> list[str]:
        return [*(f"layer_{i}" for i in range(len(self.hidden))), "head"]


def dense(layer: PyTree, x: jax.Array) -> jax.Array:
    """An affine layer."""
    require_width(x.shape[-1], len(layer["kernel"]))
    return x @ layer["kernel"] + layer["bias"]


@jax.custom_jvp
def _shared_dense(layer: PyTree, x: jax.Array) -> jax.Array:
    """`dense`, with a gradient that is faster where all tasks share the layer, as in a GP."""
    return dense(layer, x)


@_shared_dense.defjvp
def _shared_dense_jvp(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> PyTree:
    (layer, x), (change, shift) = primals, tangents
    if shift.dtype == jax.dtypes.float0:
        return jax.jvp(dense, primals, tangents)
    flipped = xla.kept_transposed(change["kernel"], layer["bias"])
    moved = shift @ layer["kernel"] + jnp.einsum("ri,oi->ro", x, flipped) + change["bias"]
    return _shared_dense(layer, x), moved


def _draw_layers(key: jax.Array, shapes: list[tuple[int, int]]) -> list[dict[str, jax.Array]]:
    """Weights of variance 1 / fan-in. Hidden biases are spread, so that units start out unlike."""
    blocks = normal_like(key, [jnp.zeros((fan_in + 1, fan_out)) for fan_in, fan_out in shapes])
    spreads = [0.5] * (len(shapes) - 1) + [0.0]
    return [
        {"kernel": block[:-1] / math.sqrt(len(block) - 1), "bias": spread * block[-1]}
        for block, spread in zip(blocks, spreads, strict=True)
    ]
