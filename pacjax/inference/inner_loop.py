"""The gradient steps that adapt to one task."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from pacjax.core.learner import PyTree
from pacjax.data.naming import stored_as

# `(learning rate) -> optimiser`, such as `optax.adam` itself.
OptimizerOfRate: TypeAlias = Callable[[Any], optax.GradientTransformation]

# Far below any gradient that matters, yet its square is well within float32's range.
_NUDGE = 1e-15
_FEW_STEPS, _SMALL = 5, 10_000


def minimize(
    key: jax.Array,
    loss: Callable[[jax.Array, PyTree], jax.Array],
    start: PyTree,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    *,
    remat: bool = False,
    unroll: bool = False,
) -> PyTree:
    """Take `num_steps` steps on `loss(key, params)`, each with a key of its own.

    The result is differentiable in `start` and in whatever `loss` closes over, unless the
    optimiser has a line search.

    Args:
        remat: Under differentiation, keep only each step's parameters and recompute the rest.
        unroll: Write out a few steps of a small model, which is faster but compiles for longer.

    Returns:
        The last parameters, with the structure and shapes of `start`.
    """
    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: tuple[PyTree, PyTree], key: jax.Array) -> tuple[tuple[PyTree, PyTree], None]:
        params, state = carry
        value, gradient = jax.value_and_grad(loss, argnums=1)(key, params)
        gradient = jax.tree.map(_off_zero, gradient)
        updates, state = optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=lambda p: loss(key, p)
        )
        return (optax.apply_updates(params, updates), state), None

    body = jax.checkpoint(step, prevent_cse=False) if remat else step
    keys, carry = jax.random.split(key, num_steps), (start, optimizer.init(start))
    if num_steps == 1 or (unroll and num_steps <= _FEW_STEPS and optax.tree.size(start) < _SMALL):
        # A loop copies every step's weights for the backward pass, and gives each task its own
        # copy of those that all tasks start from.
        body = jax.jit(body)
        for each in keys:
            carry, _ = body(carry, each)
        return carry[0]
    return jax.lax.scan(body, carry, keys)[0][0]


@stored_as("lbfgs")
def lbfgs(learning_rate: Any = 1.0) -> optax.GradientTransformation:
    """L-BFGS with a short backtracking search, for problems solved many at once.

    Under vmap every task waits for the longest search. That of `optax.lbfgs` runs to its limit
    once a task has converged, where this one accepts a step that changes only rounding errors.

    Returns:
        An optax optimiser that needs `value`, `grad` and `value_fn`, as `minimize` passes them.
    """
    search = optax.scale_by_backtracking_linesearch(
        max_backtracking_steps=6, decrease_factor=0.2, increase_factor=5.0, rtol=1e-5, atol=1e-7
    )
    return optax.lbfgs(learning_rate, linesearch=search)


def require_optimizer_of_rate(inner_optimizer: object) -> None:
    """Refuse an optimiser whose learning rate is already set."""
    if not callable(inner_optimizer):
        raise TypeError(
            f"inner_optimizer is a {type(inner_optimizer).__name__}, but it must be a function of "
            "the learning rate. Pass optax.adam with inner_rate=0.01, not optax.adam(0.01)."
        )


def _off_zero(gradient: jax.Array) -> jax.Array:
    """Adam and its kin take the root of a squared gradient, which has no slope at exactly zero."""
    return gradient + jnp.where(jnp.abs(gradient) < _NUDGE, 2 * _NUDGE, 0).astype(gradient.dtype)
