"""What the mixed models' means, deviations and forecasts are built from.

Every parameter has a standard normal hyper-prior. The code scales it to what is plausible.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pacjax.core.learner import PyTree
from pacjax.data import Data
from pacjax.data.sampling import sample_indices

# Matrix products on accelerators round too coarsely, by default, for the factorisations here.
precise = jax.default_matmul_precision("highest")

MAX_CONTEXT_ROWS = 2_000
_MOST_DIRECT_COLUMNS = 3


def thinned(key: jax.Array, data: Data, *, latest: bool = False) -> Data:
    """At most `MAX_CONTEXT_ROWS` of the real rows, drawn at random or else the latest.

    The choice ignores their values, so a posterior given them is as well calibrated as any.
    """
    if len(data.y) <= MAX_CONTEXT_ROWS:
        return data
    size = jnp.maximum(data.size, MAX_CONTEXT_ROWS)
    if latest:
        ranks = size - MAX_CONTEXT_ROWS + jnp.arange(MAX_CONTEXT_ROWS)
    else:
        ranks = sample_indices(key, size, MAX_CONTEXT_ROWS)
    index = jnp.minimum(jnp.searchsorted(jnp.cumsum(data.mask), ranks + 1), len(data.y) - 1)
    return Data(data.x[index], data.y[index], ranks < data.size)


def draw(key: jax.Array, deviations: PyTree) -> PyTree:
    """Normal parameters with the given deviations, from one draw, which compiles faster."""
    flat, unflatten = ravel_pytree(deviations)
    return unflatten(flat * jax.random.normal(key, flat.shape))


def factor(param: jax.Array) -> jax.Array:
    """A positive factor, a priori between 1/20 and 20."""
    return jnp.exp(1.5 * param)


def column_factors(width: int) -> PyTree:
    """Parameters for `per_column`."""
    return {"common": jnp.zeros(()), "own": jnp.zeros(width)}


def per_column(params: PyTree) -> jax.Array:
    """A factor for each column. They shrink towards a common one."""
    return factor(params["common"]) * jnp.exp(params["own"])


def layer(width: int, units: int, deviation: float = 1.0) -> PyTree:
    """Starting deviations for `hidden`."""
    return {"kernel": jnp.full((width, units), deviation), "bias": jnp.ones(units)}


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
