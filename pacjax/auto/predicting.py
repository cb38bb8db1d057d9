"""The default on a new task: its members adapt side by side, and the stack combines them.

Under JAX each function takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from pacjax import trees
from pacjax.auto import sizes
from pacjax.auto.stack import stacked
from pacjax.auto.stack.context import Context
from pacjax.core.arrays import each, namespace
from pacjax.core.predictions import Prediction
from pacjax.data import Data
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jnp
from pacjax.mixed import parents
from pacjax.mixed import posterior as mixed
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.model import Prior, named, row_variance
from pacjax.mixed.priors import Arrays


class Posterior(NamedTuple):
    """All that a prediction needs: the default's arrays, each member's posterior, and a summary."""

    model: Arrays
    adapted: list[mixed.Adapted]
    context: Context


def adapt(model: Arrays, data: Data, known: list[Prior] | None = None) -> Posterior:
    """To rows with one target each, and a mask. `model` has the `members`, `stack` and `roles`.

    On the host, it may also have what each member has `heard` from the tasks' siblings. `known`
    are the rows' `priors`, if those are at hand.
    """
    members, size = model["members"], sizes.of(model["roles"], data.x)
    adapted = mixed.adapt(members, known or priors(model, data.x), data.y, size, data.mask)
    is_sound, times = data.mask & ~are_outliers(adapted), _times(model, data.x, 0)
    if any("rises" in part for part in model.get("stack", {}).get("distribution", {}).values()):
        # A running total keeps a jump, however large, unless a later row takes it back.
        whole = Context.of(data.y, size, times, data.mask)
        is_sound |= data.mask & (whole.last >= whole.highest)
    return Posterior(model, adapted, Context.of(data.y, size, times, is_sound))


def priors(model: Arrays, x: AnyArray) -> list[Prior]:
    """Of each member at the rows `x`."""
    found = mixed.priors(model["members"], x)
    if "heard" in model:
        return [*map(parents.informed, model["members"], found, model["heard"])]
    return found


def are_outliers(adapted: Sequence[mixed.Adapted]) -> AnyArray:
    """Which rows of a context the members, on average, take for gross errors."""
    return sum(one.solution.outliers for one in adapted) > len(adapted) / 2


def predict(posterior: Posterior, x: AnyArray, new: list[Prior] | None = None) -> Prediction:
    """Of the rows `x`. `new` are their `priors`, if those are at hand."""
    model = posterior.model
    found = of_members(model["members"], posterior.adapted, new or priors(model, x), model["roles"])
    return _combined(posterior, found, x)


def sample(key: jax.Array, posterior: Posterior, x: jax.Array) -> Prediction:
    """The prediction of one function from each member, whose value is drawn apart at each row."""
    members = posterior.model["members"]
    latents = mixed.latents(members, posterior.adapted, mixed.priors(members, x))
    drawn = [
        mixed.Latent(mean + variance**0.5 * jax.random.normal(key, mean.shape), 0 * variance, noise)
        for key, (mean, variance, noise) in zip(
            jax.random.split(key, len(members)), latents, strict=True
        )
    ]
    return _combined(posterior, mixed.targets(members, drawn, 1.0), x)


def kl(posterior: Posterior) -> jax.Array:
    """A hypothesis is one function from each member, drawn independently."""
    effects = [member["effects"] for member in posterior.model["members"]]
    return jnp.array(each(mixed.kl, effects, posterior.adapted)).sum()


def of_members(
    members: Sequence[Arrays], adapted: Sequence[mixed.Adapted], new: Sequence[Prior], roles: Arrays
) -> list[AnyArray]:
    """Each member's prediction. That of a number has the fields of `Predictions`."""
    latents = mixed.latents(members, adapted, new)
    # Standardising leaves the further columns as they are.
    size, own = sizes.of(roles, new[0].inputs.x), latents
    if has_usual := bool(roles.keys() & {"exposure", "weight"}):
        latents = [*map(functools.partial(_at_usual_size, roles), members, new, latents)]
    found = mixed.targets(members, latents, 1.0 if has_usual else size)
    if not named(members[0]["likelihood"], LIKELIHOODS)[0].is_numeric:
        return found
    xp, whole = namespace(found[0]), []
    for moments, one, (_, variance, noise) in zip(found, adapted, latents, strict=True):
        more = one.solution.inflation + 0 * variance, variance / (variance + noise)
        whole.append(xp.concatenate([moments, xp.stack(more, axis=-1)], axis=-1))
    if not has_usual:
        return whole
    factors = (
        sized[..., 1] / moments[..., 1] * xp.sqrt((a.variance + a.noise) / (b.variance + b.noise))
        for sized, moments, a, b in zip(
            mixed.targets(members, latents, size), found, own, latents, strict=True
        )
    )
    return [xp.concatenate([one, next(factors)[..., None]], axis=-1) for one in whole]


def _at_usual_size(
    roles: Arrays, member: Arrays, rows: Prior, latent: mixed.Latent
) -> mixed.Latent:
    inputs = rows.inputs._replace(x=sizes.usual(roles, rows.inputs.x))
    noise = row_variance(member["effects"], inputs, is_residual=True)
    return latent._replace(noise=latent.noise * noise / rows.noise)


def admitted(posterior: Posterior, found: list[AnyArray]) -> AnyArray:
    """Stacked. A logarithm cannot predict a task below zero, so the first member stands in."""
    xp = namespace(found[0])
    is_admitted = xp.stack([one.solution.is_admitted for one in posterior.adapted])
    return xp.where(is_admitted[..., None], xp.stack(found), found[0])


def by_row(posterior: Posterior, found: list[AnyArray], x: AnyArray) -> tuple[AnyArray, Context]:
    """What the stack takes, with the rows of all tasks along one axis."""
    together, context = admitted(posterior, found), posterior.context
    context = context.before(_times(posterior.model, x, 1), sizes.of(posterior.model["roles"], x))
    context = Context(*(field.ravel() for field in context))
    return together.reshape(len(found), -1, together.shape[-1]).swapaxes(0, 1), context


def _times(model: Arrays, x: AnyArray, otherwise: float) -> AnyArray:
    if "time" not in model["roles"]:
        return otherwise + 0 * x[..., 0]
    return x[..., model["roles"]["time"].astype(int)]


def _combined(posterior: Posterior, found: list[AnyArray], x: AnyArray) -> Prediction:
    together = stacked.predict(posterior.model["stack"], *by_row(posterior, found, x))
    return trees.map(lambda leaf: leaf.reshape(*x.shape[:-1], leaf.shape[-1]), together)
