"""Drawing the targets of many rows together, with what they share.

Each row keeps the distribution that `predict` gives it. They are joined by a normal copula, whose
correlations are those of the members' errors: in a task's own effects, and in the weights, parents,
levels and shocks that it shares with other tasks.
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from pacjax import trees
from pacjax.auto import blocks, packing, predicting, sizes
from pacjax.auto.stack import labels, numbers
from pacjax.core.learner import Shared
from pacjax.core.predictions import Classification
from pacjax.data.task_set import Rows
from pacjax.mixed import errors
from pacjax.mixed import posterior as mixed
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.model import Prior, named
from pacjax.mixed.shocks import Shocks

# Normal scores at which a distribution's quantiles are found, and the knots between two of those.
_SCORES, _BETWEEN = np.array([-4.7, -2.5, -1.2, 0, 1.2, 2.3, 3.4, 4.7]), 6
_GRID = np.linspace(-4, 4, 81)
_ROWS_AT_A_TIME, _STEP = 2_000, 0.01


class Signal(NamedTuple):
    """Draws of the error of each row's predicted function, in units of its target's deviation.

    Attributes:
        draws, variances: `[rows, draws]` and `[rows]`.
        shocks: What siblings share at one time, which the rows' noise has too.
    """

    draws: np.ndarray
    variances: np.ndarray
    shocks: Shocks


def signal(
    generator: np.random.Generator,
    shared: Shared,
    tasks: tuple[Rows, Rows],
    parents: np.ndarray | None,
    correlation: float,
    count: int,
) -> Signal:
    """Of the query's rows, for tasks with these contexts and queries; see `Shocks`."""
    (context, query), moments = tasks, np.zeros(len(tasks[1].y), int)
    if correlation and parents is not None:
        times = query.x[:, int(packing.on_host(shared)["roles"]["time"])]
        moments = np.unique(np.c_[parents[query.owners], times], return_inverse=True, axis=0)[1]
    shocks = Shocks(correlation, query.owners, moments.ravel(), int(generator.integers(2**62)))
    found = Signal(np.zeros((len(query.y), count), np.float32), np.zeros(len(query.y)), shocks)
    sources: dict[int, Any] = collections.defaultdict(lambda: errors.Source(generator, count))
    for ids in blocks.similar(context, query):
        model, (new, places) = packing.on_host(shared, ids), blocks.padded(query, ids)
        posterior = predicting.adapt(model, blocks.padded(context, ids)[0])
        priors, own = predicting.priors(model, new.x), ids if parents is None else parents[ids]
        for i, loading in enumerate(_loadings(posterior, priors, new.x)):
            member = model["members"][i], posterior.adapted[i], priors[i]
            shared_by = own, shocks.at(places[new.mask], 1 + i)
            draws, variances = errors.drawn(sources[i], *member, new.mask, *shared_by)
            found.draws[places[new.mask]] += (loading[..., None] * draws)[new.mask]
            found.variances[places[new.mask]] += (loading**2 * variances)[new.mask]
    return found


def targets(
    generator: np.random.Generator, prediction: Any, shared: Signal
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows at a time, with their `[rows, draws]` numbers, or places of classes."""
    for start in range(0, len(shared.draws), _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        (draws, variances), own = trees.map(lambda a, at=rows: a[at], (shared[:2], prediction))
        at, factor = functools.partial(_at, *_knots(own)), np.ones(len(draws))
        if not isinstance(own, Classification):
            # A skewed or discrete target keeps only part of its normal score's correlations.
            weights = scipy.special.softmax(-(_GRID**2) / 2)
            slopes = at(np.tile(_GRID, (len(draws), 1))) @ (weights * _GRID)
            factor = np.maximum(own.std / (slopes + 1e-30), 1)
        factor = np.minimum(factor, (variances + 1e-12) ** -0.5)
        rest = np.sqrt(np.maximum(1 - factor**2 * variances, 0))[:, None]
        noise = shared.shocks.at(rows, 0).joined(generator.standard_normal(draws.shape))
        yield rows, at(factor[:, None] * draws + rest * noise)


def _at(scores: np.ndarray, values: np.ndarray, is_whole: np.ndarray, z: np.ndarray) -> np.ndarray:
    found = np.array([np.interp(*row) for row in zip(z, scores, values, strict=True)])
    return np.where(is_whole[:, None], np.round(found) + 0.0, found)


def _knots(prediction: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`[rows, knots]` normal scores and their targets, and which rows are whole numbers."""
    if isinstance(prediction, Classification):
        at_most = np.cumsum(np.exp(prediction.log_probs.astype(float)), axis=1).T
        values, is_whole = np.arange(len(at_most))[:, None] + 0 * at_most, np.array(True)
        under = np.r_[0 * at_most[:1], at_most[:-1]]
    else:
        ends = np.array(
            [prediction.quantile(level) for level in scipy.special.ndtr(_SCORES)], float
        )
        values = np.linspace(ends[:-1], ends[1:], _BETWEEN, endpoint=False, axis=1)
        values, is_whole = (
            np.r_[np.concatenate(values), ends[-1:]],
            np.array(prediction.is_discrete),
        )
        values = np.where(is_whole, np.floor(values), values)
        under, at_most = (np.array([*map(f, values)]) for f in (prediction.below, prediction.cdf))
    # A value with a mass of its own spans the scores between its two knots.
    half, shape = 0.499 * is_whole, (-1, values.shape[1])
    levels = np.maximum.accumulate(np.stack([under, at_most], axis=1).reshape(shape))
    values = np.maximum.accumulate(np.stack([values - half, values + half], axis=1).reshape(shape))
    scores = scipy.special.ndtri(levels.astype(float).clip(1e-7, 1 - 1e-7))
    return scores.T, values.T, np.broadcast_to(is_whole, values.shape[1:])


def _loadings(posterior: predicting.Posterior, priors: list[Prior], x: np.ndarray) -> np.ndarray:
    """`[members, tasks, rows]`: how far an error in each one's latent value moves a row's score."""
    model, adapted = posterior.model, posterior.adapted
    members, stack, roles = model["members"], model["stack"], model["roles"]
    found = predicting.of_members(members, adapted, priors, roles)
    rows, context = predicting.by_row(posterior, found, x)
    latents = mixed.latents(members, adapted, priors)
    steps = np.array([np.sqrt(one.variance + one.noise) for one in latents])
    if not named(members[0]["likelihood"], LIKELIHOODS)[0].is_numeric:
        powers = labels.powers(stack, context)
        return np.sqrt(powers / powers.sum(axis=1, keepdims=True)).T.reshape(steps.shape) / steps

    def moments(shift: float) -> np.ndarray:
        moved = [one._replace(mean=one.mean + shift) for one in latents]
        return np.array(mixed.targets(members, moved, sizes.of(roles, x)))

    slopes = (moments(_STEP) - moments(-_STEP))[..., 0] / (2 * _STEP) / moments(0)[..., 1]
    facts, combined = numbers.combined(stack, rows, context)
    shares = facts.weights
    if combined.presence is not None:
        # A hurdle's variance divides between whether there is an amount, and how large it is.
        is_amount, count = stack["reference"]["is_conditional"] > 0, len(members) - shares.shape[1]
        of_amount = combined.variation**2 / (combined.variation**2 + 1 - combined.presence)
        of_presence = (shares @ is_amount)[:, None] * (1 - of_amount) / count
        shares = np.c_[shares * np.where(is_amount, of_amount, 1), of_presence.repeat(count, 1)]
    return np.sqrt(shares).T.reshape(steps.shape) * slopes
