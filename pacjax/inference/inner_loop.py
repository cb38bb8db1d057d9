"""The gradient steps that adapt to one task."""

from collections.abc import Callable

import jax
import optax

from pacjax.core.learner import PyTree


def minimize(
    key: jax.Array,
    loss: Callable[[jax.Array, PyTree], jax.Array],
    start: PyTree,
    optimizer: optax.GradientTransformation,
    num_steps: int,
) -> PyTree:
    """Take `num_steps` steps on `loss(key, params)`. The result is differentiable in `start`."""

    def step(carry: tuple[PyTree, PyTree], key: jax.Array) -> tuple[tuple[PyTree, PyTree], None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss, argnums=1)(key, params), state, params)
        return (optax.apply_updates(params, updates), state), None

    keys = jax.random.split(key, num_steps)
    (params, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), keys)
    return params
