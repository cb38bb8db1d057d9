"""What all three learners are built from: coordinates, small parts and the shared mean's basis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.data.naming import stored_fields
from pacjax.data.task import AnyArray
from pacjax.inference.factoring import whitener

# Matrix products on accelerators round too coarsely, by default, for the factorisations here.
precise = jax.default_matmul_precision("highest")

NUM_CENTRES = 96
NUM_UNITS = 32
_MOST_DIRECT_COLUMNS = 3


@stored_fields(
    emphasis="emphasis", whitening="whitening", slopes="slopes", unit="unit", centres="centres"
)
class Frame(NamedTuple):
    """Two views of standard inputs, each of mean square length one, and the least-squares fit.

    Attributes:
        emphasis: `[d]`. Gives the plain view, in which distances are measured.
        whitening: `[d, d]`. Gives the uncorrelated view, on which the linear parts act.
        slopes: `[d]`, of the least-squares fit on the uncorrelated view.
        unit: The deviation of that fit's residuals. The model works in this unit.
        centres: `[NUM_CENTRES, d]`, training rows in the plain view, spread over the inputs.
    """

    emphasis: AnyArray
    whitening: AnyArray
    slopes: AnyArray
    unit: AnyArray
    centres: AnyArray

    def line(self, x: jax.Array) -> jax.Array:
        """The least-squares prediction, in standard units."""
        return x @ self.whitening @ self.slopes


def frame_shapes(width: int) -> Frame:
    """For `width` inputs."""
    return Frame((width,), (width, width), (width,), (), (NUM_CENTRES, width))


def factor(param: jax.Array) -> jax.Array:
    """A positive factor, a priori between 1/20 and 20."""
    return jnp.exp(1.5 * param)


def column_shapes(width: int) -> PyTree:
    """Of the parameters of `per_column`."""
    return {"common": (), "own": (width,)}


def per_column(params: PyTree) -> jax.Array:
    """A factor for each column. They shrink towards a common one."""
    return factor(params["common"]) * jnp.exp(params["own"])


def layer_shapes(width: int, units: int) -> PyTree:
    """Of the parameters of `hidden`."""
    return {"kernel": (width, units), "bias": (units,)}


def hidden(params: PyTree, x: jax.Array) -> jax.Array:
    """A layer of tanh units."""
    return jnp.tanh(x @ params["kernel"] + params["bias"])


def squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    """Between all rows of `a` and of `b`, plus a little, so that the root is smooth at zero."""
    if a.shape[1] <= _MOST_DIRECT_COLUMNS:
        # Written out, since XLA does not vectorise a sum over a short last axis.
        return 1e-8 + jnp.asarray(sum((a[:, i, None] - b[:, i]) ** 2 for i in range(a.shape[1])))
    # Several times faster. The surplus outweighs its rounding, and keeps a kernel positive.
    lengths = jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1)
    return (1 + 1e-5) * lengths - 2 * a @ b.T + 1e-8


def basis_shapes(width: int) -> PyTree:
    """Of the parameters of `basis`."""
    return {
        "slopes": column_shapes(width),
        "relevance": column_shapes(width),
        "amplitude": (),
        "local_amplitude": (NUM_CENTRES,),
        "network": layer_shapes(width, NUM_UNITS),
        "network_amplitude": (),
    }


def num_weights(width: int) -> int:
    """The size of the basis."""
    return 1 + width + NUM_CENTRES + NUM_UNITS


def basis(params: PyTree, frame: Frame, x: jax.Array) -> jax.Array:
    """A constant, the inputs, a Gaussian process seen at the frame's centres, and tanh units.

    The result is `[rows, num_weights]`, in the frame's unit.
    """
    plain, relevance = x * frame.emphasis, per_column(params["relevance"])
    centres, identity = frame.centres * relevance, jnp.eye(NUM_CENTRES)
    among = 1 / (1 + squared_distances(centres, centres) / 2) + 3e-4 * identity
    distances = squared_distances(plain * relevance, centres)
    # The amplitude varies, so that a sharp feature in one region does not make the rest wiggle.
    local = jnp.exp(jnp.exp(-distances / 2) @ params["local_amplitude"] / 4)
    process = (1 / (1 + distances / 2)) @ whitener(among).T * local[:, None]
    blocks = (
        jnp.full((len(x), 1), 3.0),
        x @ frame.whitening * _slope_deviations(params, frame),
        0.5 * factor(params["amplitude"]) * process,
        0.2 * factor(params["network_amplitude"]) * hidden(params["network"], plain),
    )
    return jnp.concatenate(blocks, axis=1)


def _slope_deviations(params: PyTree, frame: Frame) -> jax.Array:
    explained = jnp.sum((frame.slopes * frame.emphasis / frame.unit) ** 2)
    return jnp.sqrt(explained + 0.1) * per_column(params["slopes"])
