"""Cutting a long context down to a size on which exact inference is affordable."""

from __future__ import annotations

from pacjax.data.inputs import take_rows
from pacjax.data.sampling import sample_indices
from pacjax.data.task import Data
from pacjax.deferred import jax, jnp

MAX_CONTEXT_ROWS = 2_000


def thinned(key: jax.Array, data: Data, *, latest: bool = False) -> Data:
    """At most `MAX_CONTEXT_ROWS` of the real rows, drawn at random or else the latest.

    The choice ignores their values, so a posterior given them is as well calibrated as any.
    """
    if jax.export.is_symbolic_dim(data.y.shape[0]) or len(data.y) <= MAX_CONTEXT_ROWS:
        return data
    size = jnp.maximum(data.size, MAX_CONTEXT_ROWS)
    if latest:
        ranks = size - MAX_CONTEXT_ROWS + jnp.arange(MAX_CONTEXT_ROWS)
    else:
        ranks = sample_indices(key, size, MAX_CONTEXT_ROWS)
    index = jnp.minimum(jnp.searchsorted(jnp.cumsum(data.mask), ranks + 1), len(data.y) - 1)
    return Data(take_rows(data.x, index), data.y[index], ranks < data.size)
