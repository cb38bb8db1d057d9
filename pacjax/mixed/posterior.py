"""Models on one task: conditioning on its context, and predicting other rows.

Each function takes a list of models, so that JAX can compile one program for those that are alike.
Under JAX it takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `scipy.linalg` on first use.

from pacjax import inference, trees
from pacjax.core.arrays import column_squares, each, matvec, namespace
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jnp
from pacjax.mixed import model as mixed
from pacjax.mixed import solving
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.low_rank import pivoted
from pacjax.mixed.model import Prior, named
from pacjax.mixed.priors import Arrays
from pacjax.mixed.solving import Solution, Start

_RESOLVED = 1e3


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
    models: Sequence[Arrays], contexts: Sequence[Prior], y: AnyArray, size: AnyArray, mask: AnyArray
) -> list[Adapted]:
    """Condition on the rows where `mask` is true."""
    if namespace(y) is np:
        return adapt_each(models, contexts, [(y, size, mask)] * len(models))
    baselines: list = [None] * len(models)
    starts = each(lambda part: Start.of(part, y, size, mask), [m["likelihood"] for m in models])
    if named(models[0]["likelihood"], LIKELIHOODS)[0].is_numeric:
        baselines, contexts = map(list, zip(*each(_rebased, contexts, starts), strict=True))
    grams = each(mixed.gram, [model["effects"] for model in models], contexts)

    def solve(model: Arrays, *problem: Any) -> Solution:
        return solving.solve(model, True, y, size, *problem)

    means, noises = [rows.inputs.mean for rows in contexts], [rows.noise for rows in contexts]
    solutions = each(solve, _only(models, "likelihood", "departures"), starts, grams, means, noises)
    return [*map(Adapted, contexts, solutions, baselines)]


def adapt_each(
    models: Sequence[Arrays],
    contexts: Sequence[Prior],
    observed: Sequence[tuple[np.ndarray, AnyArray, np.ndarray]],
    *,
    refines: bool = True,
) -> list[Adapted]:
    """In NumPy, with each model's own targets, sizes and mask. Normal noise needs no `refines`."""
    problems = []
    for model, rows, (y, size, mask) in zip(models, contexts, observed, strict=True):
        start, gram = (
            Start.of(model["likelihood"], y, size, mask),
            mixed.gram(model["effects"], rows),
        )
        problems.append((y, size + 0 * y, start, gram, rows.inputs.mean, rows.noise))
    solutions = solving.solve_each(_only(models, "likelihood", "departures"), problems, refines)
    return [Adapted(*pair, None) for pair in zip(contexts, solutions, strict=True)]


def compressed(effects: list[Arrays], adapted: Adapted) -> Adapted:
    """For a batch of one long context, a posterior that is cheaper to predict from.

    A pivoted Cholesky factor finds the rows whose function values fix those of all others, to a
    hundredth of the noise's deviation. New rows are then compared with only those.
    """
    context, solution, _ = adapted
    is_used = solution.root[0].any(axis=0)
    gram = (mixed.covariance(effects, context, context) + solution.level_variance)[0]
    factor, pivots = pivoted(gram, is_used, 1e-4 * context.noise.min())
    if not 0 < (rank := factor.shape[1]) < len(gram) / 2:
        return adapted
    others = scipy.linalg.solve_triangular(factor[:rank], factor.T, trans="T", lower=True).T
    basis, root = np.linalg.qr(solution.root[0][:, pivots] @ others)
    solution = solution._replace(root=root[None], whitened=solution.whitened @ basis)
    return Adapted(trees.map(lambda a: a[:, pivots[:rank]], context), solution, None)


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
        cross, extra = projected(effects, adapted, new), solution.level_variance[..., None]
        found = mixed.gram(effects, new) + extra - cross.mT @ cross
        return found * solution.scale[..., None] ** 2

    return each(of_model, [model["effects"] for model in models], adapted, new)


def targets(models: Sequence[Arrays], found: Sequence[Latent], size: AnyArray) -> list[AnyArray]:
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


def _rebased(context: Prior, start: Start) -> tuple[Baseline, Prior]:
    sites, mask, *_ = start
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


def _latent(effects: list[Arrays], adapted: Adapted, new: Prior) -> Latent:
    new, solution = adapted.prior(new), adapted.solution
    cross, scale = projected(effects, adapted, new), solution.scale
    variance = mixed.variance(effects, new) + solution.level_variance
    variance = namespace(variance).maximum(variance - column_squares(cross), _rounding(variance))
    mean = new.inputs.mean + matvec(cross.mT, solution.whitened)
    noise = solution.sites.task_scale * new.noise
    return Latent(
        mean + (mean - solution.zero) * (scale - 1), variance * scale**2, noise * scale**2
    )


def _rounding(values: AnyArray) -> AnyArray:
    return namespace(values).finfo(values.dtype).eps * values


def projected(effects: list[Arrays], adapted: Adapted, new: Prior) -> AnyArray:
    """The covariance of the whitened context with new rows."""
    context, solution, _ = adapted
    cross = mixed.covariance(effects, context, new) + solution.level_variance[..., None]
    return solution.root @ cross


def _only(models: Sequence[Arrays], *names: str) -> list[Arrays]:
    """Models that differ in their other parts then count as alike."""
    return [{name: model[name] for name in names} for model in models]
