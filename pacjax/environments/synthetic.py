"""The synthetic regression environments of Rothfuss et al. (2021). Both work under jit."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pacjax.data import Data, TaskSet
from pacjax.data.checks import require_count


def sinusoid(key: jax.Array, num_tasks: int = 20, num_rows: int = 5) -> TaskSet:
    """Tasks y = s x + a sin(1.5 (x - b)) + c + N(0, 0.1^2), with x ~ U(-5, 5).

    Each task draws a ~ U(0.7, 1.3), b ~ N(0, 0.1^2), c ~ N(5, 0.1^2) and s ~ N(0.5, 0.2^2).

    Returns:
        A `TaskSet`, each task with inputs `[num_rows, 1]` and targets `[num_rows]`.

    >>> pacjax.environments.sinusoid(key, 20, 5)[0].data.x.shape
    (5, 1)
    """
    return _draw(key, _sinusoid_task, num_tasks, num_rows)


def cauchy(key: jax.Array, num_tasks: int = 20, num_rows: int = 20) -> TaskSet:
    """Tasks y = 1 + 6 / (pi (1 + |x + 1|^2)) + 3 / (pi (1 + |x - 2|^2)) + f(x) + N(0, 0.05^2).

    x has two coordinates, each N(0, 2.5^2) truncated to [-7.5, 5]. Each task draws f from a
    Gaussian process with covariance 0.04 exp(-|x - x'|^2).

    Returns:
        A `TaskSet`, each task with inputs `[num_rows, 2]` and targets `[num_rows]`.
    """
    return _draw(key, _cauchy_task, num_tasks, num_rows)


def _draw(
    key: jax.Array, task: Callable[[jax.Array, int], Data], num_tasks: int, num_rows: int
) -> TaskSet:
    require_count(num_tasks=num_tasks, num_rows=num_rows)
    data = _draw_rows(key, task, num_tasks, num_rows)
    return TaskSet.from_arrays(data.x, data.y)


@jax.jit(static_argnums=(1, 2, 3))
def _draw_rows(
    key: jax.Array, task: Callable[[jax.Array, int], Data], num_tasks: int, num_rows: int
) -> Data:
    return jax.vmap(lambda key: task(key, num_rows))(jax.random.split(key, num_tasks))


def _sinusoid_task(key: jax.Array, num_rows: int) -> Data:
    uniform_key, normal_key = jax.random.split(key)
    uniform = jax.random.uniform(uniform_key, (1 + num_rows,), minval=-1)
    normal = jax.random.normal(normal_key, (3 + num_rows,))
    amplitude, x = 1 + 0.3 * uniform[0], 5 * uniform[1:]
    phase, offset, slope = 0.1 * normal[0], 5 + 0.1 * normal[1], 0.5 + 0.2 * normal[2]
    y = slope * x + amplitude * jnp.sin(1.5 * (x - phase)) + offset + 0.1 * normal[3:]
    return Data(x[:, None], y)


def _cauchy_task(key: jax.Array, num_rows: int) -> Data:
    x_key, y_key = jax.random.split(key)
    x = 2.5 * jax.random.truncated_normal(x_key, -3, 2, (num_rows, 2))

    def bump(centre: float) -> jax.Array:
        return 1 / (jnp.pi * (1 + jnp.sum((x - centre) ** 2, axis=1)))

    distances = jnp.sum((x[:, None] - x) ** 2, axis=-1)
    factor = jnp.linalg.cholesky(0.04 * jnp.exp(-distances) + 0.05**2 * jnp.eye(num_rows))
    deviation = jnp.matmul(factor, jax.random.normal(y_key, (num_rows,)), precision="highest")
    return Data(x, 1 + 6 * bump(-1) + 3 * bump(2) + deviation)
