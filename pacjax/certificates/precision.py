"""Float64 for certificates, whatever the user's JAX settings and devices."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data.devices import host_device


@contextlib.contextmanager
def host_float64() -> Iterator[None]:
    """Compute in float64 on the CPU if JAX has one, within the block and this thread only."""
    with jax.enable_x64(True), jax.default_device(host_device()):
        yield


def to_float64(tree: PyTree) -> PyTree:
    """A copy on the host whose floating-point leaves are float64, for use in `host_float64`."""

    def convert(leaf: jax.Array) -> PyTree:
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return np.asarray(leaf, np.float64)
        return jax.device_put(leaf, host_device())

    return jax.tree.map(convert, tree)
