"""Models on one task: conditioning on its context, and predicting other rows.

Each function takes a list of models, so that JAX can compile one program for those that are alike.
Under JAX it takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from pacjax import inference, trees
from pacjax.core.arrays import column_squares, each, host_whitener, matvec, namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jnp
from pacjax.mixed import model as mixed
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.departures.interface import Evidence
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Residuals, Sites
from pacjax.mixed.low_rank import Factored, pivoted
from pacjax.mixed.model import Prior, named
from pacjax.mixed.priors import Arrays

_RESOLVED, _WEAK = 1e3, 10
# Of a covariance that costs less to work on than the calls that do it.
_SMALL = 40_000
# Of a context that is worth a factor of low rank.
LONG = 256


class Start(NamedTuple):
    """What a likelihood makes of a context by itself. For the last two, see `Likelihood.zero`."""

    sites: Sites
    mask: AnyArray
    is_impossible: AnyArray
    zero: AnyArray
    is_scalable: AnyArray

    @classmethod
    def of(cls, part: Arrays, y: AnyArray, size: AnyArray, mask: AnyArray) -> Start:
        """Of the rows where `mask` is true."""
        likelihood, arrays = named(part, LIKELIHOODS)
        sites, observed = likelihood.start(arrays, y, size), mask & likelihood.observes(arrays, y)
        zero, is_scalable = (a * sites.task_scale for a in likelihood.zero(arrays))
        return cls(sites, observed, mask & ~likelihood.admits(arrays, y, size), zero, is_scalable)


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
        return _solve(model, True, y, size, *problem)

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
    """In NumPy, with each model's own targets, sizes and mask. Normal noise needs no `refines`.

    Small problems are solved as one, since a call costs more than their arithmetic.
    """
    problems, alike, found = [], collections.defaultdict(list), dict[int, Solution]()
    for place, (model, rows) in enumerate(zip(models, contexts, strict=True)):
        (y, size, mask), gram = observed[place], mixed.gram(model["effects"], rows)
        start = Start.of(model["likelihood"], y, size, mask)
        problems.append((y, size + 0 * y, start, gram, rows.inputs.mean, rows.noise))
        ((name, arrays),) = model["likelihood"].items()
        # Thresholds differ in number.
        own = id(arrays) if "lower" in arrays else None
        is_small = gram.ndim == 3 and gram.size < _SMALL
        alike[(name, own, *model["departures"]) if is_small else place].append(place)
    for places in alike.values():
        solutions = _as_one([models[i] for i in places], [problems[i] for i in places], refines)
        found |= zip(places, solutions, strict=True)
    return [Adapted(rows, found[place], None) for place, rows in enumerate(contexts)]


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
    model: Arrays,
    start: Start,
    gram: AnyArray,
    mean: AnyArray,
    noise: AnyArray,
    factored: Factored | None = None,
) -> Evidence:
    """Of a context with this prior."""
    sites, mask, _, zero, is_scalable = start
    likelihood, _ = named(model["likelihood"], LIKELIHOODS)
    noise = noise + sites.variances
    root = factored.whitener(noise) if factored else whiten(gram, noise, mask)
    # The site of an event in a tiny exposure is wide and far out, and would pass for a departure.
    xp, reach = namespace(gram), 2 * sites.variances**0.5
    values = xp.where(sites.variances > _WEAK, xp.clip(sites.values, -reach, reach), sites.values)
    return Evidence(root, values - zero, mean - zero, mask, is_scalable, likelihood.has_outliers)


def _as_one(models: list[Arrays], problems: list[tuple], refines: bool) -> list[Solution]:
    """The tasks of all problems along one axis, each with the numbers of its own likelihood."""
    if len(models) == 1:
        return [_solve(models[0], refines, *problems[0])]
    counts = [len(y) for y, *_ in problems]

    def for_each_task(*values: AnyArray) -> AnyArray:
        if all(value is values[0] for value in values):
            return values[0]
        return np.array(values).T.repeat(counts, axis=-1)[..., None]

    model = trees.map(for_each_task, *_only(models, "likelihood", "departures"))
    found = _solve(model, refines, *trees.map(lambda *parts: np.concatenate(parts), *problems))
    ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [trees.map(operator.itemgetter(slice(*own)), found) for own in ends]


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


def _solve(model: Arrays, refines: bool, y: AnyArray, size: AnyArray, *problem: Any) -> Solution:
    start, gram, mean, noise = problem
    sites, mask, is_impossible, zero, _ = start
    likelihood, arrays = named(model["likelihood"], LIKELIHOODS)
    departures, rule = named(model["departures"], DEPARTURES)
    is_long = namespace(y) is np and y.ndim == 2 and y.shape[1] > LONG
    factored = Factored.of(gram, noise + sites.variances, mask) if is_long else None
    evidence = evidence_of(model, start, gram, mean, noise, factored)
    level_variance, scale, outliers, outlier_variances = departures.find(rule, evidence)
    sites = sites._replace(values=sites.values + (sites.values - zero) * (1 / scale - 1))
    factored = factored and factored.with_intercept(level_variance)
    gram = gram if factored else gram + level_variance[..., None]

    def variances(sites: Sites) -> AnyArray:
        return sites.scales * noise + sites.variances + outlier_variances

    def solve(sites: Sites) -> tuple[AnyArray, AnyArray]:
        own = variances(sites)
        root = factored.whitener(own) if factored else whiten(gram, own, mask)
        return root, matvec(root, sites.values - mean)

    def residuals(root: AnyArray, whitened: AnyArray) -> Residuals:
        return Residuals(matvec(root.mT, whitened), column_squares(root) + ~mask, noise, mask)

    def refine(sites: Sites) -> Sites:
        if not factored:
            return likelihood.refine(arrays, y, size, sites, residuals(*solve(sites)))
        weighted, precision = factored.solved(variances(sites), sites.values - mean)
        fit = Residuals(weighted, precision + ~mask, noise, mask)
        return likelihood.refine(arrays, y, size, sites, fit)

    sites = repeat(likelihood.num_rounds * refines, refine, sites)
    root, whitened = solve(sites)
    inflation = departures.inflation(sites, residuals(root, whitened))
    is_admitted = ~(is_impossible & (outliers < 0.5)).any(axis=-1, keepdims=True)
    found = outliers, level_variance, scale, zero, inflation, is_admitted
    return Solution(root, whitened, sites, *found)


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
