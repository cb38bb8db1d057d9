"""Float64 for certificates, whatever the user's JAX settings and devices."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def host_float64() -> Iterator[None]:
    """Compute in float64 on the CPU, within the block and this thread only."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield
