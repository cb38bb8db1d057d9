"""Conditioning on a context: its departures are found, and then its sites are refined."""

from __future__ import annotations

import collections
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from pacjax import inference, trees
from pacjax.core.arrays import column_squares, host_whitener, matvec, namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.departures.interface import Evidence
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Residuals, Sites
from pacjax.mixed.low_rank import Factored
from pacjax.mixed.model import named
from pacjax.mixed.priors import Arrays

# The variance from which a site says next to nothing.
_WEAK = 10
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


def solve(model: Arrays, refines: bool, y: AnyArray, size: AnyArray, *problem: Any) -> Solution:
    """`problem` is the context's `Start`, and its prior's covariance, mean and noise."""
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

    def condition(sites: Sites) -> tuple[AnyArray, AnyArray]:
        own = variances(sites)
        root = factored.whitener(own) if factored else whiten(gram, own, mask)
        return root, matvec(root, sites.values - mean)

    def refine(sites: Sites) -> Sites:
        if factored:
            weighted, precision = factored.solved(variances(sites), sites.values - mean)
            fit = Residuals(weighted, precision + ~mask, noise, mask)
        else:
            fit = residuals(*condition(sites), noise, mask)
        return likelihood.refine(arrays, y, size, sites, fit)

    sites = repeat(likelihood.num_rounds * refines, refine, sites)
    root, whitened = condition(sites)
    inflation = departures.inflation(sites, residuals(root, whitened, noise, mask))
    is_admitted = ~(is_impossible & (outliers < 0.5)).any(axis=-1, keepdims=True)
    found = outliers, level_variance, scale, zero, inflation, is_admitted
    return Solution(root, whitened, sites, *found)


def solve_each(models: list[Arrays], problems: list[tuple], refines: bool) -> list[Solution]:
    """`solve` in NumPy. Small problems go as one, since a call costs more than their arithmetic."""
    alike, found = collections.defaultdict(list), dict[int, Solution]()
    for place, (model, (_, _, _, gram, *_)) in enumerate(zip(models, problems, strict=True)):
        ((name, arrays),) = model["likelihood"].items()
        # Thresholds differ in number.
        own = id(arrays) if "lower" in arrays else None
        is_small = gram.ndim == 3 and gram.size < _SMALL
        alike[(name, own, *model["departures"]) if is_small else place].append(place)
    for places in alike.values():
        solutions = _as_one([models[i] for i in places], [problems[i] for i in places], refines)
        found |= zip(places, solutions, strict=True)
    return [found[place] for place in range(len(models))]


def whiten(gram: AnyArray, noise: AnyArray, mask: AnyArray) -> AnyArray:
    """The whitener of `gram + diag(noise)` on the real rows, and zero on the others."""
    xp = namespace(gram, noise)
    gram = xp.where(mask[..., None] & mask[..., None, :], gram, 0)
    diagonal = xp.einsum("...ii->...i", gram)
    # Rounding moves the eigenvalues by about this much, and would break the factorisation.
    floor = 2 * xp.finfo(gram.dtype).eps * diagonal.sum(axis=-1, keepdims=True)
    noise = xp.where(mask, xp.maximum(noise, floor), 1)
    if xp is not np:
        return inference.factoring.whitener(gram + xp.diag(noise)) * mask
    diagonal += noise
    root = host_whitener(gram)
    np.einsum("...ii->...i", root)[:] *= mask
    return root


def residuals(root: AnyArray, whitened: AnyArray, noise: AnyArray, mask: AnyArray) -> Residuals:
    """From the whitener of the sites' covariance, and their whitened distance from the mean."""
    return Residuals(matvec(root.mT, whitened), column_squares(root) + ~mask, noise, mask)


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
        return [solve(models[0], refines, *problems[0])]
    counts = [len(y) for y, *_ in problems]

    def for_each_task(*values: AnyArray) -> AnyArray:
        if all(value is values[0] for value in values):
            return values[0]
        return np.array(values).T.repeat(counts, axis=-1)[..., None]

    model = trees.map(for_each_task, *models)
    found = solve(model, refines, *trees.map(lambda *parts: np.concatenate(parts), *problems))
    ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [trees.map(operator.itemgetter(slice(*own)), found) for own in ends]
