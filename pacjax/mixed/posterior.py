"""Models on one task: conditioning on its context, and predicting other rows.

Each function takes a list of models, so that JAX can compile one program for those that are alike.
Under JAX it takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacjax import inference
from pacjax.core.arrays import each, host_whitener, namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jnp
from pacjax.mixed import model as mixed
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.departures.interface import Evidence
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Residuals, Sites, Size
from pacjax.mixed.model import Prior, named
from pacjax.mixed.priors import Arrays

_RESOLVED = 1e3


class Solution(NamedTuple):
    """What conditioning on a context found. The last four are `[..., 1]`.

    Attributes:
        root, whitened: The whitener of the sites' covariance, and their whitened residuals.
        outliers, level_variance, scale: See `Departure`.
        zero: The latent value about which `scale` acts.
        inflation: See `Departures`.
        is_admitted: Whether the likelihood could have given all of the targets.
    """

    root: AnyArray
    whitened: AnyArray
    sites: Sites
    outliers: AnyArray
    level_variance: AnyArray
    scale: AnyArray
    zero: AnyArray
    inflation: AnyArray
    is_admitted: AnyArray


class Baseline(NamedTuple):
    """Keeps float32 accurate where tasks' levels differ by far more than their noise.

    The prior variance along the context's mean features would swamp the noise. So it is cut to
    `_RESOLVED` times the noise, and the prior mean is moved towards the context by the share that
    was cut. The posterior is then the same, to one part in `_RESOLVED`.

    Attributes:
        direction: A unit vector among the features.
        cut, shift: `[1]`; the share of the features that goes, and the weight that they get.
    """

    direction: AnyArray
    cut: AnyArray
    shift: AnyArray

    def applied(self, rows: Prior) -> Prior:
        """To the prior of any rows."""
        along = rows.features @ self.direction
        return rows._replace(
            inputs=rows.inputs._replace(mean=rows.inputs.mean + self.shift * along),
            features=rows.features - self.cut * along[:, None] * self.direction,
        )


class Adapted(NamedTuple):
    """One model's posterior. NumPy's float64 needs no baseline."""

    context: Prior
    solution: Solution
    baseline: Baseline | None

    def prior(self, new: Prior) -> Prior:
        """Of new rows, as it goes with `context`."""
        return new if self.baseline is None else self.baseline.applied(new)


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
    baselines: list = [None] * len(models)
    if namespace(y) is not np and named(models[0]["likelihood"], LIKELIHOODS)[0].is_numeric:
        starts = each(lambda part: _start(part, y, size, mask), [m["likelihood"] for m in models])
        baselines, contexts = map(list, zip(*each(_rebased, contexts, starts), strict=True))
    solutions = each(
        lambda model, gram, marginal: _solve(model, gram, marginal[0], marginal[1], y, size, mask),
        _only(models, "likelihood", "departures"),
        each(mixed.gram, [model["effects"] for model in models], contexts),
        [(rows.inputs.mean, rows.noise) for rows in contexts],
    )
    return [*map(Adapted, contexts, solutions, baselines)]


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
        new, solution = adapted.prior(new), adapted.solution
        projected, extra = _projected(effects, adapted, new), solution.level_variance[..., None]
        found = mixed.gram(effects, new) + extra - projected.mT @ projected
        return found * solution.scale[..., None] ** 2

    return each(of_model, [model["effects"] for model in models], adapted, new)


def targets(models: Sequence[Arrays], found: Sequence[Latent], size: Size) -> list[AnyArray]:
    """What each model's likelihood predicts of the targets; see `Likelihood.predict`."""

    def of_model(part: Arrays, latent: Latent) -> AnyArray:
        likelihood, arrays = named(part, LIKELIHOODS)
        return likelihood.predict(arrays, latent.mean, latent.variance + latent.noise, size)

    return each(of_model, [model["likelihood"] for model in models], found)


def kl(effects: list[Arrays], adapted: Adapted) -> jax.Array:
    """Of one model's function and intercept: the KL of their posterior from the fixed prior."""
    context, (root, whitened, sites, _, extra, *_), _ = adapted
    units = jax.lax.rsqrt(sites.scales * context.noise + sites.variances)
    gram = (mixed.gram(effects, context) + extra) * units[:, None] * units
    residuals = (sites.values - context.inputs.mean) * units
    from_widened = inference.condition(gram, residuals, jnp.diagonal(root) > 0, 1.0).kl
    # The level's further variance depends on the context, so a certificate must pay for it.
    intercepts = (part["random_intercept"] for part in effects if "random_intercept" in part)
    usual = sum((jnp.exp(arrays["log_variance"]) for arrays in intercepts), 1e-12)
    ones = root.sum(axis=-1)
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
    return (host_whitener if xp is np else inference.factoring.whitener)(matrix) * mask[
        ..., None, :
    ]


def evidence_of(
    model: Arrays, gram: AnyArray, mean: AnyArray, noise: AnyArray, sites: Sites, mask: AnyArray
) -> Evidence:
    """Of a context with this prior and these sites."""
    likelihood, arrays = named(model["likelihood"], LIKELIHOODS)
    (zero, is_scalable), root = likelihood.zero(arrays), whiten(gram, noise + sites.variances, mask)
    return Evidence(
        root, sites.values - zero, mean - zero, mask, is_scalable, likelihood.has_outliers
    )


def _start(part: Arrays, y: AnyArray, size: Size, mask: AnyArray) -> tuple[Sites, AnyArray]:
    likelihood, arrays = named(part, LIKELIHOODS)
    return likelihood.start(arrays, y, size), mask & likelihood.observes(arrays, y)


def _rebased(context: Prior, start: tuple[Sites, jax.Array]) -> tuple[Baseline, Prior]:
    sites, mask = start
    weights = mask / (context.noise + sites.variances)
    shares = weights / (weights.sum() + 1e-30)
    features = shares @ context.features
    length = jnp.sqrt(features @ features + 1e-30)
    kept = jnp.minimum(_RESOLVED * (shares @ (context.noise + sites.variances)) + 1e-30, length**2)
    kept = kept / length**2
    shift = (1 - kept) * (shares @ (sites.values - context.inputs.mean)) / length
    baseline = Baseline(features / length, (1 - jnp.sqrt(kept))[None], shift[None])
    baseline = jax.lax.stop_gradient(baseline)
    return baseline, baseline.applied(context)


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
    departures, rule = named(model["departures"], DEPARTURES)
    is_impossible = mask & ~likelihood.admits(arrays, y, size)
    sites, mask = _start(model["likelihood"], y, size, mask)
    evidence, zero = evidence_of(model, gram, mean, noise, sites, mask), likelihood.zero(arrays)[0]
    level_variance, scale, outliers, outlier_variances = departures.find(rule, evidence)
    sites = sites._replace(values=sites.values + (sites.values - zero) * (1 / scale - 1))
    gram = gram + level_variance[..., None]

    def solve(sites: Sites) -> tuple[AnyArray, AnyArray]:
        root = whiten(gram, sites.scales * noise + sites.variances + outlier_variances, mask)
        return root, (root * (sites.values - mean)[..., None, :]).sum(axis=-1)

    def residuals(root: AnyArray, whitened: AnyArray) -> Residuals:
        weighted, precision = (root * whitened[..., None]).sum(axis=-2), (root**2).sum(axis=-2)
        return Residuals(weighted, precision + ~mask, noise, mask)

    def refine(sites: Sites) -> Sites:
        return likelihood.refine(arrays, y, size, sites, residuals(*solve(sites)))

    sites = repeat(likelihood.num_rounds, refine, sites)
    root, whitened = solve(sites)
    inflation = departures.inflation(sites, residuals(root, whitened))
    is_admitted = ~(is_impossible & (outliers < 0.5)).any(axis=-1, keepdims=True)
    found = outliers, level_variance, scale, zero + 0 * scale, inflation, is_admitted
    return Solution(root, whitened, sites, *found)


def _latent(effects: list[Arrays], adapted: Adapted, new: Prior) -> Latent:
    new, solution = adapted.prior(new), adapted.solution
    projected, scale = _projected(effects, adapted, new), solution.scale
    variance = mixed.variance(effects, new) + solution.level_variance
    variance = namespace(variance).maximum(
        variance - (projected**2).sum(axis=-2), _rounding(variance)
    )
    mean = new.inputs.mean + (solution.whitened[..., None] * projected).sum(axis=-2)
    noise = solution.sites.task_scale * new.noise
    return Latent(
        mean + (mean - solution.zero) * (scale - 1), variance * scale**2, noise * scale**2
    )


def _rounding(values: AnyArray) -> AnyArray:
    return namespace(values).finfo(values.dtype).eps * values


def _projected(effects: list[Arrays], adapted: Adapted, new: Prior) -> AnyArray:
    context, solution, _ = adapted
    cross = mixed.covariance(effects, context, new) + solution.level_variance[..., None]
    return solution.root @ cross


def _only(models: Sequence[Arrays], *names: str) -> list[Arrays]:
    """Models that differ in their other parts then count as alike."""
    return [{name: model[name] for name in names} for model in models]
