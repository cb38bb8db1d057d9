"""Random subsets of tasks and of rows, with shapes that stay fixed under jit."""

from __future__ import annotations

import numpy as np

from pacjax.data.inputs import take_rows
from pacjax.data.keys import bits
from pacjax.data.task import AnyArray, Data, Task
from pacjax.deferred import jax, jnp


def host_generator(key: jax.Array) -> np.random.Generator:
    """NumPy's random numbers, decided by a key."""
    return np.random.default_rng(bits(key, 4))


def sample_indices(key: jax.Array, size: AnyArray, count: int) -> jax.Array:
    """`count` distinct indices below `size`, each index equally likely to be among them.

    One index comes from each of `count` runs of neighbours, and the whole is rotated at random.
    Unlike a shuffle, this costs the same whatever `size` is. Needs `count <= size`.
    """
    length, longer = jnp.divmod(jnp.asarray(size, jnp.uint32), count)
    run = jnp.arange(count, dtype=jnp.uint32)
    bits = jax.random.bits(key, (count + 1,), jnp.uint32)
    index = run * length + jnp.minimum(run, longer) + bits[:-1] % (length + (run < longer))
    size = jnp.asarray(size, jnp.uint32)
    return ((index + bits[-1] % size) % size).astype(jnp.int32)


def sample_distinct(key: jax.Array, sizes: AnyArray, count: int) -> jax.Array:
    """For each of `sizes`, `count` distinct indices below it: `[count, *sizes.shape]`.

    Every ordered choice is equally likely, and the cost does not grow with the size.
    """
    turn = jnp.arange(count, dtype=jnp.int32).reshape(count, *[1] * jnp.ndim(sizes))
    # Each draw is a rank among the indices still left. Going backwards puts the taken ones back.
    ranks = jax.random.randint(key, (count, *jnp.shape(sizes)), 0, sizes - turn, jnp.int32)

    def put_back(step: jax.Array, ranks: jax.Array) -> jax.Array:
        taken = count - 1 - step
        return ranks + ((turn > taken) & (ranks >= ranks[taken]))

    return jax.lax.fori_loop(0, count, put_back, ranks)


def most_in_range(size: int, count: int, width: int) -> int:
    """The most indices that `sample_indices` can draw from any `width` neighbours."""
    return min(width, count, -(-(width - 1) // (size // count)) + 1)


def split_task(
    key: jax.Array, task: Task, support_size: int | None = None, *, min_query: int = 1
) -> tuple[Data, Data]:
    """A task's support and query sets: its own split if it has one, or else a random one.

    The support is `support_size` rows (by default half of them), drawn without looking at the
    data, or fewer where that would leave under `min_query` rows. Padding does not alter the draw.

    Returns:
        `support, query`, each a `Data`. In a random split their masks mark their rows, and the
        query is padded to the task's length.
    """
    if task.query is not None:
        return task.data, task.query
    data = task.data._replace(mask=task.data.real)
    num_rows = data.y.shape[0]
    scores = jax.random.uniform(key, (num_rows,))[jnp.cumsum(data.mask) - 1]
    order = jnp.argsort(jnp.where(data.mask, scores, jnp.inf))
    wanted = data.size // 2 if support_size is None else support_size
    in_support = jnp.arange(num_rows) < jnp.minimum(wanted, data.size - min_query)
    width = max(num_rows // 2, 1) if support_size is None else support_size
    support = Data(take_rows(data.x, order[:width]), data.y[order[:width]], in_support[:width])
    return support, Data(take_rows(data.x, order), data.y[order], data.mask[order] & ~in_support)
