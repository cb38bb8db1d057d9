"""How one task's logits depart from the shared ones: a bounded number of normal random effects.

Each effect is a pattern over the inputs times a learned direction among the classes. Every
direction has an intercept, and as many as fit into `MAX_VARYING` have slopes and tanh units.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.legacy import parts
from pacjax.legacy.parts import Frame

MAX_VARYING = 64
NUM_UNITS = 8
RANK = 2
# Unusual rows and confident logits move a task's effects no more than those of this size.
_REACH = 4.0


class Layout(NamedTuple):
    """The numbers of slopes and of tanh units, and of the directions that have them."""

    slopes: int
    units: int
    directions: int

    @classmethod
    def of(cls, width: int, num_classes: int) -> "Layout":
        """Inputs too many for a slope each reach a task's effects only through more units."""
        fits = width + NUM_UNITS <= MAX_VARYING
        slopes, units = (width, NUM_UNITS) if fits else (0, 3 * NUM_UNITS)
        return cls(slopes, units, min(MAX_VARYING // (slopes + units), num_classes - 1))


def count(width: int, num_classes: int) -> int:
    """A task's effects: intercepts, a gain, slopes and units, and factors that correlate them."""
    slopes, units, directions = Layout.of(width, num_classes)
    return num_classes + directions * (slopes + units) + RANK


def shapes(width: int, num_classes: int) -> PyTree:
    """Of the parameters."""
    slopes, units, directions = Layout.of(width, num_classes)
    return {
        "turns": (num_classes - 1, num_classes),
        "intercepts": parts.column_shapes(num_classes - 1),
        "gain": (),
        "directions": (directions,),
        "slopes": parts.column_shapes(slopes),
        "network": parts.layer_shapes(width, units),
        "network_amplitude": (),
        "loadings": (num_classes + directions * slopes, RANK),
    }


def design(params: PyTree, frame: Frame, x: jax.Array, shared: jax.Array) -> jax.Array:
    """`[classes, rows, effects]`, for standard rows and their `[classes, rows]` shared logits."""
    num_classes, num_rows = shared.shape
    layout = Layout.of(x.shape[1], num_classes)
    # Cosines sum to zero, and the first is the direction in which ordered classes differ.
    angles = np.outer(np.arange(1, num_classes), np.arange(num_classes) + 0.5) * np.pi / num_classes
    directions = (np.sqrt(2) * np.cos(angles) + params["turns"]).T / np.sqrt(num_classes)

    def along_directions(patterns: jax.Array) -> jax.Array:
        varying = directions[:, : layout.directions] * jnp.exp(params["directions"])
        products = varying[:, None, :, None] * patterns[:, None, :]
        return products.reshape(num_classes, num_rows, layout.directions * patterns.shape[1])

    white = x @ frame.whitening[:, : layout.slopes]
    white *= jax.lax.rsqrt(jnp.maximum(jnp.sum(white**2, axis=1, keepdims=True) / _REACH**2, 1))
    gain = _REACH * jnp.tanh((shared - shared.mean(axis=0)) / _REACH)
    intercepts = jnp.broadcast_to(directions[:, None], (*shared.shape, num_classes - 1))
    linear = jnp.concatenate([intercepts, gain[..., None] / 4, along_directions(white)], axis=-1)
    scales = [
        parts.per_column(params["intercepts"]),
        # A gain that could dwarf the shared logits would spare them the price of their size.
        8 * jax.nn.sigmoid(1.5 * params["gain"] - 2),
        jnp.tile(parts.per_column(params["slopes"]), layout.directions),
    ]
    amplitude = parts.factor(params["network_amplitude"]) / np.sqrt(layout.units)
    curved = along_directions(amplitude * parts.hidden(params["network"], x * frame.emphasis))
    blocks = linear * jnp.hstack(scales), linear @ params["loadings"], curved
    return 0.5 * jnp.concatenate(blocks, axis=-1)
