"""A Gaussian hyper-prior and hyper-posterior over another learner's parameters.

Parameters are `centre + std * z`. The hyper-prior is z ~ N(0, I), and the hyper-posterior is a
diagonal Gaussian over z. A `Shared` holds the first in `frozen[HYPER_PRIOR]` and the second as its
`params`, which is how certificates read them without knowing the recipe.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pacjax.bounds.divergences import kl_diagonal
from pacjax.core.learner import Shared
from pacjax.data.naming import stored_fields

HYPER_PRIOR = "hyper_prior"


@stored_fields(centre="centre", std="std")
class HyperPrior(NamedTuple):
    """All that must not depend on the certifying tasks. `centre.seen` says what it depends on."""

    centre: Shared
    std: jax.Array

    def at(self, z: jax.Array) -> Shared:
        """The other learner's `Shared`, with its parameters moved by `std * z`."""
        flat, unflatten = ravel_pytree(self.centre.params)
        moved = flat + self.std * z.reshape(flat.shape)
        return Shared(unflatten(moved.astype(flat.dtype)), self.centre.frozen)


@stored_fields(mean="mean", log_var="log_var")
class HyperPosterior(NamedTuple):
    """z ~ N(mean, exp(log_var))."""

    mean: jax.Array
    log_var: jax.Array

    def draw(self, key: jax.Array) -> jax.Array:
        """A reparametrised z."""
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self.log_var / 2) * noise

    def kl(self) -> jax.Array:
        """K_H, the divergence from the hyper-prior."""
        return kl_diagonal(self.mean, self.log_var, jnp.zeros(()), jnp.zeros(()))

    def log_ratio(self, z: jax.Array) -> jax.Array:
        """ln of the hyper-posterior's density over the hyper-prior's. Its mean is `kl`."""
        return 0.5 * jnp.sum(z**2 - (z - self.mean) ** 2 * jnp.exp(-self.log_var) - self.log_var)
