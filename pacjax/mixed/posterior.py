"""Models on one task: conditioning on its context, and predicting other rows.

Each function takes a list of models, so that JAX can compile one program for those that are alike.
Under JAX it takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.arrays import each, namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.inference import conditioning
from pacjax.inference.factoring import host_whitener, whitener
from pacjax.mixed import model as mixed
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Residuals, Sites, Size
from pacjax.mixed.model import Prior, named
from pacjax.mixed.priors import Arrays


class Solution(NamedTuple):
    """What conditioning on a context found. The last three are `[..., 1]`.

    Attributes:
        root, whitened: The whitener of the sites' covariance, and their whitened residuals.
        level_variance, inflation: See `Departures`.
        is_admitted: Whether the likelihood could have given all of the targets.
    """

    root: AnyArray
    whitened: AnyArray
    sites: Sites
    level_variance: AnyArray
    inflation: AnyArray
    is_admitted: AnyArray


class Adapted(NamedTuple):
    """One model's posterior: the context's prior, and the solution."""

    context: Prior
    solution: Solution


class Latent(NamedTuple):
    """The posterior of new rows' latent values. `variance` is without `noise`."""

    mean: AnyArray
    variance: AnyArray
    noise: AnyArray


def priors(models: Sequence[Arrays], x: AnyArray) -> list[Prior]:
    """Of each model at the rows `x`."""
    parts = _only(models, "inputs", "effects", "weights", "root")
    return each(lambda model: mixed.prior(model, x), parts)


def adapt(
    models: Sequence[Arrays], contexts: Sequence[Prior], y: AnyArray, size: Size, mask: AnyArray
) -> list[Adapted]:
    """Condition on the rows where `mask` is true."""
    effects = [model["effects"] for model in models]
    grams = each(lambda effects, rows: mixed.covariance(effects, rows, rows), effects, contexts)
    marginals = [(rows.inputs.mean, rows.noise) for rows in contexts]
    solutions = each(
        lambda model, gram, marginal: _solve(model, gram, *marginal, y, size, mask),
        _only(models, "likelihood", "departures"),
        grams,
        marginals,
    )
    return [Adapted(*pair) for pair in zip(contexts, solutions, strict=True)]


def latents(
    models: Sequence[Arrays], adapted: Sequence[Adapted], new: Sequence[Prior]
) -> list[Latent]:
    """Of each new row."""
    return each(_latent, [model["effects"] for model in models], adapted, new)


def covariances(
    models: Sequence[Arrays], adapted: Sequence[Adapted], new: Sequence[Prior]
) -> list[AnyArray]:
    """Of the new rows' latent values with each other, without noise."""

    def of_model(effects: list[Arrays], adapted: Adapted, new: Prior) -> AnyArray:
        projected, extra = _projected(effects, adapted, new), adapted.solution.level_variance
        return mixed.covariance(effects, new, new) + extra[..., None] - projected.mT @ projected

    return each(of_model, [model["effects"] for model in models], adapted, new)


def targets(models: Sequence[Arrays], found: Sequence[Latent], size: Size) -> list[AnyArray]:
    """What each model's likelihood predicts of the targets; see `Likelihood.predict`."""

    def of_model(part: Arrays, latent: Latent) -> AnyArray:
        likelihood, arrays = named(part, LIKELIHOODS)
        return likelihood.predict(arrays, latent.mean, latent.variance + latent.noise, size)

    return each(of_model, [model["likelihood"] for model in models], found)


def kl(effects: list[Arrays], adapted: Adapted) -> jax.Array:
    """Of one model's function and intercept: the KL of their posterior from the fixed prior."""
    context, (root, whitened, sites, extra, *_) = adapted
    units = jax.lax.rsqrt(sites.scales * context.noise + sites.variances)
    gram = (mixed.covariance(effects, context, context) + extra) * units[:, None] * units
    residuals = (sites.values - context.inputs.mean) * units
    from_widened = conditioning.condition(gram, residuals, jnp.diagonal(root) > 0, 1.0).kl
    # The level's further variance depends on the context, so a certificate must pay for it.
    (intercept,) = (part["random_intercept"] for part in effects if "random_intercept" in part)
    usual, ones = jnp.exp(intercept["log_variance"]), root.sum(axis=-1)
    widened = usual + extra[0]
    square = widened + widened**2 * ((ones @ whitened) ** 2 - ones @ ones)
    return from_widened + (square * extra[0] / (usual * widened) - jnp.log1p(extra[0] / usual)) / 2


def whiten(gram: AnyArray, noise: AnyArray, mask: AnyArray) -> AnyArray:
    """The whitener of `gram + diag(noise)` on the real rows, and zero on the others."""
    xp = namespace(gram, noise)
    gram = xp.where(mask[..., None] & mask[..., None, :], gram, 0)
    # Rounding moves the eigenvalues by about this much, and would break the factorisation.
    floor = 2 * xp.finfo(gram.dtype).eps * xp.trace(gram, axis1=-2, axis2=-1)[..., None]
    matrix = gram + xp.where(mask, xp.maximum(noise, floor), 1)[..., None] * xp.eye(mask.shape[-1])
    return (host_whitener if xp is np else whitener)(matrix) * mask[..., None, :]


def _solve(
    model: Arrays,
    gram: AnyArray,
    mean: AnyArray,
    noise: AnyArray,
    y: AnyArray,
    size: Size,
    mask: AnyArray,
) -> Solution:
    likelihood, arrays = named(model["likelihood"], LIKELIHOODS)
    departures, _ = named(model["departures"], DEPARTURES)

    def solve(sites: Sites, extra: AnyArray) -> tuple[AnyArray, AnyArray]:
        root = whiten(gram + extra[..., None], sites.scales * noise + sites.variances, mask)
        return root, (root * (sites.values - mean)[..., None, :]).sum(axis=-1)

    def residuals(root: AnyArray, whitened: AnyArray) -> Residuals:
        weighted, precision = (root * whitened[..., None]).sum(axis=-2), (root**2).sum(axis=-2)
        return Residuals(weighted, precision + ~mask, noise, mask)

    def refine(sites: Sites) -> Sites:
        return likelihood.refine(arrays, y, size, sites, residuals(*solve(sites, extra)))

    sites = likelihood.start(arrays, y, size)
    root, whitened = solve(sites, 0 * sites.task_scale)
    extra = departures.level_variance(whitened, root.sum(axis=-1), mask.sum(-1, keepdims=True))
    sites = repeat(likelihood.num_rounds, refine, sites)
    root, whitened = solve(sites, extra)
    inflation = departures.inflation(sites, residuals(root, whitened))
    is_admitted = (likelihood.admits(arrays, y, size) | ~mask).all(axis=-1, keepdims=True)
    return Solution(root, whitened, sites, extra, inflation, is_admitted)


def _latent(effects: list[Arrays], adapted: Adapted, new: Prior) -> Latent:
    projected, solution = _projected(effects, adapted, new), adapted.solution
    variance = mixed.variance(effects, new) + solution.level_variance
    variance = namespace(variance).maximum(variance - (projected**2).sum(axis=-2), 1e-7 * variance)
    mean = new.inputs.mean + (solution.whitened[..., None] * projected).sum(axis=-2)
    return Latent(mean, variance, solution.sites.task_scale * new.noise)


def _projected(effects: list[Arrays], adapted: Adapted, new: Prior) -> AnyArray:
    context, solution = adapted
    cross = mixed.covariance(effects, context, new) + solution.level_variance[..., None]
    return solution.root @ cross


def _only(models: Sequence[Arrays], *names: str) -> list[Arrays]:
    """Models that differ in their other parts then count as alike."""
    return [{name: model[name] for name in names} for model in models]
