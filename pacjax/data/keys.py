"""JAX's keys on the host, with the numbers that JAX gives, but no compilation and no import."""

from typing import Any

import numpy as np

from pacjax.data.checks import require_count
from pacjax.deferred import jax


def key_of(seed: int) -> Any:
    """`jax.random.PRNGKey`, in NumPy."""
    require_count(0, seed=seed)
    return np.array(divmod(int(seed), 2**32), np.uint32)


def fold_in(key: Any, number: int) -> Any:
    """`jax.random.fold_in`. A key in NumPy stays there."""
    if (words := _words(key)).shape != (2,):
        return jax.random.fold_in(key, number)
    found: Any = np.concatenate(_threefry(words, [number]))
    return found if words is key else jax.random.wrap_key_data(found, impl=jax.random.key_impl(key))


def bits(key: Any, count: int) -> np.ndarray:
    """`jax.random.bits`."""
    if (words := _words(key)).shape != (2,):
        return np.asarray(jax.random.bits(key, (count,), np.uint32))
    return np.bitwise_xor(*_threefry(words, range(count)))


def _words(key: Any) -> np.ndarray:
    return key if isinstance(key, np.ndarray) else np.asarray(jax.random.key_data(key))


def _threefry(key: np.ndarray, counters: Any) -> tuple[np.ndarray, np.ndarray]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), of the blocks `(0, counter)`."""
    schedule = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    b = np.array(counters, np.uint32) + schedule[1]
    a = np.full_like(b, schedule[0])
    for i in range(1, 6):
        for turn in (13, 15, 26, 6) if i % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << turn | b >> (32 - turn)) ^ a
        a, b = a + schedule[i % 3], b + schedule[(i + 1) % 3] + i
    return a, b
