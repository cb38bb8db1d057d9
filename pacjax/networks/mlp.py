"""The multi-layer perceptron."""

import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_ACTIVATIONS = {"tanh": nn.tanh, "relu": nn.relu, "elu": nn.elu, "gelu": nn.gelu}


class MLP(nn.Module):
    """Dense layers on flattened rows, ending in a linear layer named `head`.

    Attributes:
        hidden: The widths of the hidden layers. With none, the network is linear.
        outputs: The width of the head. By default the learner sets it from the data.
        activation: "tanh", "relu", "elu" or "gelu".
    """

    hidden: tuple[int, ...] = (32, 32)
    outputs: int | None = None
    activation: str = "tanh"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation={self.activation!r}; choose from {list(_ACTIVATIONS)}.")
        if self.outputs is None:
            raise ValueError("An MLP used outside a learner needs its width: MLP(outputs=...).")
        x = jax.lax.collapse(x, 1)
        widths = x.shape[1], *self.hidden, self.outputs
        names = [*(f"layer_{i}" for i in range(len(self.hidden))), "head"]
        initial = _draw_layers(self.make_rng("params"), widths) if self.is_initializing() else {}
        for i, name in enumerate(names):
            layer = self.variable("params", name, lambda i=i: initial[i]).value
            x = x @ layer["kernel"] + layer["bias"]
            if name != "head":
                x = _ACTIVATIONS[self.activation](x)
        return x


def _draw_layers(key: jax.Array, widths: tuple[int, ...]) -> dict[int, dict[str, jax.Array]]:
    """Weights of variance 1 / fan-in. Hidden biases are spread, so that units start out unlike."""
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(widths)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    # One draw for all layers: each separate one adds almost half a second of compilation.
    blocks = jnp.split(jax.random.normal(key, (ends[-1],)), ends[:-1])
    layers = {}
    for i, shape in enumerate(shapes):
        block, spread = blocks[i].reshape(shape), 0.5 if i < len(shapes) - 1 else 0.0
        layers[i] = {"kernel": block[:-1] / math.sqrt(widths[i]), "bias": spread * block[-1]}
    return layers
