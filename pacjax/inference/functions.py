"""A posterior's noise-free function at many rows at once."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from pacjax.core.learner import MetaLearner, PyTree
from pacjax.core.predictions import Regression
from pacjax.data import Scaling
from pacjax.data.checks import require_count
from pacjax.data.task import AnyArray
from pacjax.inference.factoring import square_root


class Joint(NamedTuple):
    """An equal mixture of normal distributions, one for each particle, in the targets' units.

    Attributes:
        mean: `[rows]`, or `[rows, outputs]` as the targets are.
        covariance: `[rows, rows]`, or `[outputs, rows, rows]`. It has no noise on its diagonal.
        means, covariances: The particles' own, `[particles, outputs, rows]` and `[..., rows]`.
    """

    mean: jax.Array
    covariance: jax.Array
    means: jax.Array
    covariances: jax.Array

    @classmethod
    def of(cls, means: jax.Array, covariances: jax.Array, scaling: Scaling) -> "Joint":
        """From the particles' own, in standard units."""
        centre, unit = scaling.y_mean.reshape(-1, 1), scaling.y_std.reshape(-1, 1)
        gaps = (means - means.mean(axis=0)) * unit
        rows, shape = means.shape[-1], scaling.y_std.shape
        means = centre + unit * means
        covariances = (covariances + covariances.mT) * (unit[..., None] ** 2 / 2)
        covariance = jnp.mean(covariances + gaps[..., None] * gaps[..., None, :], axis=0)
        mean = means.mean(axis=0).T.reshape(rows, *shape)
        return cls(mean, covariance.reshape(*shape, rows, rows), means, covariances)

    def sample(self, key: jax.Array, num_draws: int) -> jax.Array:
        """`[num_draws, *mean.shape]` whole functions. Each follows one particle throughout."""
        require_count(num_draws=num_draws)
        if self.means.ndim > 3:
            keys = jax.random.split(key, len(self.means))
            return jax.vmap(Joint.sample, (0, 0, None))(self, keys, num_draws)
        choice_key, key = jax.random.split(key)
        chosen = jax.random.randint(choice_key, (num_draws,), 0, len(self.means))
        noise = jax.random.normal(key, (num_draws, *self.means.shape[1:]), self.means.dtype)
        roots = jax.vmap(jax.vmap(square_root))(self.covariances)
        departures = jnp.einsum("poij,doj->pdoi", roots, noise, precision="highest")
        draws = self.means[chosen] + departures[chosen, jnp.arange(num_draws)]
        return draws.mT.reshape(num_draws, *self.mean.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Draws:
    """The functions of a learner that can draw them, but has no closed form of their moments."""

    posterior: PyTree
    x: PyTree
    draw: Callable[..., Any] = dataclasses.field(metadata={"static": True})

    def sample(self, key: jax.Array, num_draws: int) -> jax.Array:
        """`[num_draws, rows, ...]` whole functions, in the targets' units and shape."""
        require_count(num_draws=num_draws)
        keys = jax.random.split(key, num_draws)
        return jax.vmap(lambda key: self.draw(key, self.posterior, self.x).mean)(keys)

    @property
    def mean(self) -> NoReturn:
        """Raises an `AttributeError`, as does `covariance`."""
        raise AttributeError(
            "This learner can only draw functions. Estimate their mean and covariance from "
            "sample(key, num_draws), or use a Gaussian process or the default."
        )

    covariance = mean


def joint(learner: MetaLearner, posterior: PyTree, x: AnyArray) -> Joint | Draws:
    """The function behind a numeric target at the rows `x`, without observation noise.

    It is exact for the Gaussian-process learners. For the default it is a normal distribution about
    the prediction's mean, so draws ignore limits of the target. Bayesian networks and BMAML offer
    only `sample`. It works under `jit`, `vmap` and `grad`. Memory grows with the square of the
    rows, and the time of drawing with their cube: a few thousand are practical.

    Returns:
        An object with `mean`, `[rows]`; `covariance`, `[rows, rows]`; and `sample(key, num_draws)`,
        which gives `[num_draws, rows]`. With several outputs, these are `[rows, outputs]`,
        `[outputs, rows, rows]` and `[num_draws, rows, outputs]`.

    >>> posterior = learner.adapt(key, state.shared, new_tasks[0].data)
    >>> found = pacjax.joint(learner, posterior, np.linspace(-5, 5, 50)[:, None])
    >>> found.covariance.shape, found.sample(key, 3).shape
    ((50, 50), (3, 50))
    """
    if learner.joint is not None:
        return learner.joint(posterior, x)
    if not isinstance(jax.eval_shape(learner.predict, posterior, x), Regression):
        raise TypeError("joint is for numeric targets, and this is a classifier. Use its predict.")
    if learner.sample is None:
        raise TypeError(
            "This learner's posterior offers no functions to draw. Fit the default anew with "
            "pacjax.fit_auto, or use a Gaussian process or a Bayesian network."
        )
    return Draws(posterior, x, learner.sample)
