"""A normal posterior for softmax regression with a standard normal prior, for one task.

Its mean and covariance maximise E ln p(labels | effects) - KL(posterior || prior), which lies
below the log evidence. Expectations are averages over given draws. The work is linear in the rows.
Classes lie on the first axis here, since XLA is slow on a short last one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.data import Data
from pacjax.inference.factoring import whitener

# Taking all of the new curvature makes the variance oscillate when the classes are separable.
_RENEWAL = 0.8


class Logits(NamedTuple):
    """Logits as a function of a task's effects.

    Attributes:
        offset: `[classes, rows]`, their value without effects.
        design: `[classes, rows, effects]`, what each effect adds.
    """

    offset: jax.Array
    design: jax.Array

    def log_probs(self, effects: jax.Array) -> jax.Array:
        """`[classes, rows, draws]`, at `[effects, draws]`."""
        return jax.nn.log_softmax(self.offset[..., None] + self.design @ effects, axis=0)


class Normal(NamedTuple):
    """A distribution of effects, whose covariance is `root.T @ root` for a triangular root."""

    mean: jax.Array
    root: jax.Array

    @property
    def kl(self) -> jax.Array:
        """From the standard normal."""
        squares = jnp.sum(self.mean**2) + jnp.sum(self.root**2) - len(self.mean)
        return squares / 2 - jnp.sum(jnp.log(jnp.diagonal(self.root)))

    def at(self, draws: jax.Array) -> jax.Array:
        """The effects for standard normal `[effects, draws]`."""
        return self.mean[:, None] + self.root.T @ draws


def posterior(logits: Logits, data: Data, draws: jax.Array, num_steps: int) -> Normal:
    """Take damped Newton steps on the expected log posterior, starting from the prior."""
    num_classes, _, size = logits.design.shape
    identity, labels = jnp.eye(size), (data.y == jnp.arange(num_classes)[:, None]) & data.mask

    def step(_: int, state: tuple[Normal, jax.Array]) -> tuple[Normal, jax.Array]:
        current, precision = state
        drawn = jnp.exp(logits.log_probs(current.at(draws)))
        probs = drawn.mean(axis=-1) * data.mask
        centred = logits.design - jnp.sum(probs[..., None] * logits.design, axis=0)
        # The Hessian at the average probabilities, scaled to the trace of the average Hessian.
        weights = probs * _spread(drawn).mean(axis=-1) / (_spread(probs) + 1e-6)
        rows = centred.reshape(-1, size)
        curvature = rows.T @ (weights.reshape(-1, 1) * rows)
        # The share of the diagonal outweighs rounding, which would break the factor on many rows.
        wanted = curvature + identity * (1 + 4e-6 * curvature)
        precision += _RENEWAL * (wanted - precision)
        root = whitener(precision)
        change = root @ ((labels - probs).ravel() @ rows - current.mean) @ root
        length = _step_length(drawn, (centred @ change) * data.mask, labels, current.mean, change)
        return Normal(current.mean + length * change, root), precision

    return jax.lax.fori_loop(0, num_steps, step, (Normal(jnp.zeros(size), identity), identity))[0]


def _spread(probs: jax.Array) -> jax.Array:
    """The trace of the log-likelihood's negative Hessian in the logits."""
    return jnp.sum(probs * (1 - probs), axis=0)


def _step_length(
    drawn: jax.Array, moves: jax.Array, labels: jax.Array, mean: jax.Array, change: jax.Array
) -> jax.Array:
    """The best of a few shares of a Newton step that `moves` the `[classes, rows]` logits.

    A softmax's curvature grows at most exponentially, so cutting a long step to its logarithm is
    safe. It is also slow where rows only become more certain, hence the bolder candidates.
    """
    reach = (1e-3 + jnp.max(jnp.abs(moves))) / jnp.array([1.0, 4.0, 32.0])
    lengths = jnp.log1p(reach) / reach
    moved = lengths[:, None, None] * (moves - moves.max(axis=0))
    normalisers = jnp.log(1e-30 + jnp.sum(jnp.exp(moved)[..., None] * drawn, axis=1))
    misfits = normalisers.mean(axis=-1) - jnp.sum(labels * moved, axis=1)
    losses = misfits.sum(axis=-1) + jnp.sum((mean + lengths[:, None] * change) ** 2, axis=1) / 2
    return lengths[jnp.argmin(losses)]
