"""Differentiating a minimiser without going back through the steps that found it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from pacjax.core.learner import PyTree

Linear = Callable[[PyTree], PyTree]


def as_minimizer(loss: Callable[[PyTree], jax.Array], found: PyTree, num_steps: int) -> PyTree:
    """`found`, with the derivatives that the minimiser of `loss` has in what `loss` closes over.

    They follow from the gradient being zero there, so they are exact only as far as `found` is a
    minimum. The Hessian is inverted by `num_steps` steps of conjugate gradients.

    Returns:
        A pytree with the structure and values of `found`.
    """

    def solve(hessian: Linear, vector: PyTree) -> PyTree:
        return jax.lax.custom_linear_solve(
            hessian, vector, lambda h, v: _conjugate_gradients(h, v, num_steps), symmetric=True
        )

    found = jax.lax.stop_gradient(found)
    return jax.lax.custom_root(jax.grad(loss), found, lambda _, found: found, solve)


def _conjugate_gradients(matrix: Linear, vector: PyTree, num_steps: int) -> PyTree:
    """Solve a symmetric system, stopping at negative curvature, where the iteration blows up."""

    def step(carry: tuple[PyTree, PyTree, PyTree], _: None) -> tuple[PyTree, None]:
        solution, residual, direction = carry
        image = matrix(direction)
        squared, curvature = optax.tree.vdot(residual, residual), optax.tree.vdot(direction, image)
        stop = (curvature <= 0) | (squared == 0)
        length = jnp.where(stop, 0, squared / curvature)
        solution = optax.tree.add_scale(solution, length, direction)
        residual = optax.tree.add_scale(residual, -length, image)
        turn = optax.tree.vdot(residual, residual) / squared
        direction = jax.tree.map(lambda r, d: jnp.where(stop, 0, r + turn * d), residual, direction)
        return (solution, residual, direction), None

    start = optax.tree.zeros_like(vector), vector, vector
    return jax.lax.scan(step, start, length=num_steps)[0][0]
