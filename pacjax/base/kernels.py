"""Covariance functions for the Gaussian process.

Parameters are logarithms of factors on the stated starting values. They start at zero, which is
where the hyper-prior pulls them.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.needs import Needs, combined, for_part
from pacjax.data.checks import require_positive, require_width
from pacjax.data.inputs import count_rows, flat_rows, row_size
from pacjax.data.naming import stored_as
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork

__all__ = [
    "Kernel",
    "add",
    "affine",
    "constant",
    "deep",
    "exponential",
    "linear",
    "matern32",
    "matern52",
    "multiply",
    "periodic",
    "squared_exponential",
]

# Scales that compete with a network are this many times their parameters. They then settle in the
# first hundreds of steps, before the network has learned the noise.
PACE = 5.0


class Kernel(NamedTuple):
    """A kernel, in two stages so that a feature network runs once a row, not once a pair.

    Attributes:
        init: `(key, x) -> params`, for example rows `x`.
        embed: `(params, x) -> features`, a pytree with one row for each row of `x`.
        pair: `(params, a, b) -> covariance` of two single rows of features.
        needs: Those of its feature network, if any.
    """

    init: Callable[[jax.Array, jax.Array], PyTree]
    embed: Callable[[PyTree, jax.Array], PyTree]
    pair: Callable[[PyTree, PyTree, PyTree], jax.Array]
    config: Config | None = None
    needs: Needs | None = None

    def gram(self, params: PyTree, a: PyTree, b: PyTree) -> jax.Array:
        """The covariance of every row of features in `a` with every row in `b`."""
        return jax.vmap(jax.vmap(self.pair, (None, None, 0)), (None, 0, None))(params, a, b)

    def diagonal(self, params: PyTree, a: PyTree) -> jax.Array:
        """The variance of every row of features."""
        return jax.vmap(self.pair, (None, 0, 0))(params, a, a)


@stored_as("deep")
@recorded
def deep(
    features: AnyNetwork = MLP(), *, variance: float = 0.5, learn_variance: bool = True
) -> Kernel:
    """The papers' kernel, `variance * exp(-|features(a) - features(b)|^2)`.

    A network that leaves its width open gives two features. Ding et al. fix the variance at 1/2.

    Returns:
        A `Kernel`, whose network maps `[rows, ...]` to `[rows, features]`.

    >>> kernel = pacjax.base.kernels.deep(pacjax.networks.MLP((16,), outputs=4))
    >>> base = pacjax.base.gp(kernel=kernel)
    """
    require_positive(variance=variance)
    network = as_network(features)

    def init(key: jax.Array, x: jax.Array) -> PyTree:
        learned = {"log_variance": jnp.zeros(())} if learn_variance else {}
        return {"features": network.init(key, x, 2), **learned}

    def pair(params: PyTree, a: jax.Array, b: jax.Array) -> jax.Array:
        return variance * jnp.exp(params.get("log_variance", 0) - _squared_distance(a, b))

    return Kernel(
        init, lambda params, x: network.apply(params["features"], x), pair, needs=network.needs
    )


@stored_as("squared_exponential")
@recorded
def squared_exponential(*, variance: float = 0.5, length_scale: float = 1.0) -> Kernel:
    """`variance * exp(-r^2 / 2)`, for smooth functions. See `exponential` for r.

    Returns:
        A `Kernel` on flattened rows, with a learned variance and a scale for each column.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.squared_exponential(length_scale=2.0))
    """
    return _stationary(lambda squared: jnp.exp(-squared / 2), variance, length_scale)


@stored_as("exponential")
@recorded
def exponential(*, variance: float = 0.5, length_scale: float = 1.0) -> Kernel:
    """`variance * exp(-r)`, for rough functions.

    r is the root mean square difference over columns, each in units of its own learned scale.

    Returns:
        A `Kernel` on flattened rows, with a learned variance and a scale for each column.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.exponential(length_scale=2.0))
    """
    return _matern(lambda r: 1, 1, variance, length_scale)


@stored_as("matern32")
@recorded
def matern32(*, variance: float = 0.5, length_scale: float = 1.0) -> Kernel:
    """`variance * (1 + s) exp(-s)` with s = r sqrt(3), for functions with one derivative.

    Returns:
        A `Kernel` like `exponential`, which says what r is.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.matern32())
    """
    return _matern(lambda s: 1 + s, 3, variance, length_scale)


@stored_as("matern52")
@recorded
def matern52(*, variance: float = 0.5, length_scale: float = 1.0) -> Kernel:
    """`variance * (1 + s + s^2 / 3) exp(-s)` with s = r sqrt(5), for two derivatives.

    Returns:
        A `Kernel` like `exponential`, which says what r is.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.matern52())
    """
    return _matern(lambda s: 1 + s + s**2 / 3, 5, variance, length_scale)


@stored_as("periodic")
@recorded
def periodic(*, period: float = 1.0, variance: float = 0.5, length_scale: float = 1.0) -> Kernel:
    """`variance * exp(-2 mean(sin^2(pi (a - b) / period) / length_scale^2))`, over columns.

    Training refines a period, but seldom finds one from afar. It is in standard deviations of the
    input, or with `gp(standardize=False)` in the input's own units.

    Returns:
        A `Kernel` on flattened rows, with a learned variance, and each column's period and scale.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.periodic(period=7.0), standardize=False)
    """
    require_positive(period=period)
    # A circle has two coordinates for each column, which halves the mean squared distance.
    smooth = _stationary(lambda squared: jnp.exp(-squared), variance, length_scale)

    def embed(params: PyTree, x: jax.Array) -> jax.Array:
        angles = _scaled(x, -params["log_periods"]) * (2 * jnp.pi / period)
        return jnp.hstack([smooth.embed(params, wave(angles)) for wave in (jnp.cos, jnp.sin)])

    return Kernel(
        lambda key, x: {**smooth.init(key, x), "log_periods": jnp.zeros(row_size(x))},
        embed,
        smooth.pair,
    )


@stored_as("affine")
@recorded
def affine(*, variance: float = 0.5) -> Kernel:
    """A random offset and random slopes, whose variances are learned at a network's pace.

    Returns:
        A `Kernel` on flattened rows. It is `constant` plus `linear`, to add to `deep`.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.affine())
    """
    lines = add(constant(variance=variance / 2), linear(variance=variance / 2))

    def paced(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda params, *rows: function(optax.tree.scale(PACE, params), *rows)

    return Kernel(lines.init, paced(lines.embed), paced(lines.pair))


@stored_as("linear")
@recorded
def linear(*, variance: float = 0.5) -> Kernel:
    """A random slope for each column, each with its own learned variance.

    Returns:
        A `Kernel` on flattened rows, with a learned scale for each column.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.linear())
    """
    require_positive(variance=variance)
    return Kernel(
        lambda key, x: {"log_scales": jnp.zeros(row_size(x))},
        lambda params, x: _scaled(x, params["log_scales"]),
        lambda params, a, b: variance * jnp.mean(a * b),
    )


@stored_as("constant")
@recorded
def constant(*, variance: float = 0.5) -> Kernel:
    """A random offset for each task.

    Returns:
        A `Kernel` with one learned variance.

    >>> base = pacjax.base.gp(kernel=pacjax.base.kernels.constant())
    """
    require_positive(variance=variance)
    return Kernel(
        lambda key, x: {"log_variance": jnp.zeros(())},
        lambda params, x: jnp.zeros(count_rows(x)),
        lambda params, a, b: variance * jnp.exp(params["log_variance"]),
    )


@stored_as("add")
@recorded
def add(*kernels: Kernel) -> Kernel:
    """The sum of kernels.

    Returns:
        A `Kernel`, whose parameters are a list with those of each.

    >>> kernels = pacjax.base.kernels
    >>> base = pacjax.base.gp(kernel=kernels.add(kernels.constant(), kernels.linear()))
    """
    return _combined(kernels, operator.add, "add")


@stored_as("multiply")
@recorded
def multiply(*kernels: Kernel) -> Kernel:
    """The product of kernels, such as a period that fades with distance.

    Returns:
        A `Kernel`, whose parameters are a list with those of each.

    >>> kernels = pacjax.base.kernels
    >>> base = pacjax.base.gp(kernel=kernels.multiply(kernels.periodic(), kernels.matern52()))
    """
    return _combined(kernels, operator.mul, "multiply")


def _combined(kernels: tuple[Kernel, ...], join: Callable[[Any, Any], Any], verb: str) -> Kernel:
    if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels):
        raise ValueError(f"There is nothing to {verb}. Pass kernels, as in {verb}(linear(), ...).")

    def init(key: jax.Array, x: jax.Array) -> PyTree:
        return [kernel.init(jax.random.fold_in(key, i), x) for i, kernel in enumerate(kernels)]

    def embed(params: PyTree, x: jax.Array) -> PyTree:
        return [kernel.embed(params[i], for_part(x, str(i))) for i, kernel in enumerate(kernels)]

    def pair(params: PyTree, a: PyTree, b: PyTree) -> jax.Array:
        return functools.reduce(
            join, (k.pair(params[i], a[i], b[i]) for i, k in enumerate(kernels))
        )

    needs = combined({str(i): kernel.needs for i, kernel in enumerate(kernels)})
    return Kernel(init, embed, pair, needs=needs)


def _matern(
    polynomial: Callable[[jax.Array], Any], order: int, variance: float, length_scale: float
) -> Kernel:
    def profile(squared: jax.Array) -> jax.Array:
        # The root's slope is infinite at zero, where duplicated inputs would reach it.
        apart = squared > 0
        distance = jnp.sqrt(jnp.where(apart, order * squared, 1))
        return jnp.where(apart, polynomial(distance) * jnp.exp(-distance), 1)

    return _stationary(profile, variance, length_scale)


def _stationary(
    profile: Callable[[jax.Array], jax.Array], variance: float, length_scale: float
) -> Kernel:
    require_positive(variance=variance, length_scale=length_scale)

    def embed(params: PyTree, x: jax.Array) -> jax.Array:
        return _scaled(x, -params["log_scales"]) / length_scale

    def pair(params: PyTree, a: jax.Array, b: jax.Array) -> jax.Array:
        return (
            variance * jnp.exp(params["log_variance"]) * profile(_squared_distance(a, b) / a.size)
        )

    return Kernel(
        lambda key, x: {"log_variance": jnp.zeros(()), "log_scales": jnp.zeros(row_size(x))},
        embed,
        pair,
    )


def _scaled(x: jax.Array, log_factors: jax.Array) -> jax.Array:
    require_width(row_size(x), len(log_factors))
    return flat_rows(x) * jnp.exp(log_factors)


def _squared_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    if a.size > 4:
        return jnp.sum((a - b) ** 2)
    # Written out, since a short last axis keeps the loop over a Gram matrix from being vectorised.
    pairs = zip(jnp.unstack(a.ravel()), jnp.unstack(b.ravel()), strict=True)
    return jnp.asarray(sum((one - other) ** 2 for one, other in pairs))
