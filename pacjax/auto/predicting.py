"""The default on a new task: its members adapt side by side, and their predictions are combined.

Under JAX each function takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from pacjax.auto.member import adapting
from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack import forms, labels, means, widths
from pacjax.auto.stack.scored import Context
from pacjax.auto.views import VIEWS
from pacjax.auto.views.interface import View
from pacjax.core.arrays import namespace
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Classification, Prediction
from pacjax.data import Data
from pacjax.data.task import AnyArray


class Posterior(NamedTuple):
    """A task's context, and all else that a prediction needs.

    Attributes:
        members, adapted: By kind of view, with a leading axis of members.
        stack: The arrays that combine them.
    """

    members: dict[str, Arrays]
    adapted: dict[str, adapting.Adapted]
    context: Context
    stack: Arrays


def adapt(members: dict[str, Arrays], stack: Arrays, data: Data) -> Posterior:
    """To rows with one target each, and a mask."""

    def of_member(kind: View, member: Arrays) -> adapting.Adapted:
        return adapting.adapt(kind, member, adapting.prior(member, data.x), data.y, data.mask)

    adapted = {kind: _each(of_member, VIEWS[kind], members[kind]) for kind in members}
    return Posterior(members, adapted, Context.of(data.y, data.mask), stack)


def predict(
    shape: str, posterior: Posterior, x: AnyArray, key: jax.Array | None = None
) -> Prediction:
    """The prediction of the rows `x`, or with a `key` that of one function from each member."""
    together = combined(shape, posterior.stack, *opinions_of(posterior, x, key))
    return jax.tree.map(lambda leaf: leaf.reshape(*x.shape[:-1], leaf.shape[-1]), together)


def opinions_of(
    posterior: Posterior, x: AnyArray, key: jax.Array | None = None
) -> tuple[AnyArray, Context]:
    """What `combined` takes, with the rows of all tasks along one axis."""

    def of_member(kind: View, member: Arrays, adapted: adapting.Adapted, key: PyTree) -> AnyArray:
        arguments = kind, member, adapted, adapting.prior(member, x)
        return adapting.read(*arguments) if key is None else adapting.read_draw(key, *arguments)

    xp, stacked = namespace(posterior, x), of_members(of_member, posterior, key)
    context = Context(*(xp.broadcast_to(f, x.shape[:-1]).ravel() for f in posterior.context))
    return stacked.reshape(len(stacked), -1, stacked.shape[-1]).swapaxes(0, 1), context


def of_members(
    function: Callable[..., AnyArray], posterior: Posterior, key: jax.Array | None = None
) -> AnyArray:
    """`function(kind, member, adapted, key)` of every member, stacked."""
    members, adapted, *_ = posterior
    found = []
    for kind in filter(members.__contains__, VIEWS):
        keys = None if key is None else jax.random.split(key, len(members[kind]["weights"]))
        found.append(_each(function, VIEWS[kind], members[kind], adapted[kind], keys))
    xp = namespace(found)
    stacked = xp.concatenate(found)
    # A logarithm has nothing to say of a task below zero. The first member's view is the raw one.
    admitted = xp.concatenate([adapted[kind].is_admitted for kind in VIEWS if kind in members])
    return xp.where(admitted[..., None], stacked, stacked[0])


def kl(posterior: Posterior) -> jax.Array:
    """A hypothesis is one function from each member, drawn independently."""
    members, adapted, *_ = posterior
    return jax.numpy.asarray(
        sum(jax.vmap(adapting.kl)(members[k], adapted[k]).sum() for k in members)
    )


def combined(shape: str, stack: Arrays, found: AnyArray, context: Context) -> Prediction:
    """The prediction of rows, from `[rows, members, ...]` of what the members read."""
    if shape == "labels":
        return Classification(labels.log_probs(stack, found, context))
    opinions = means.Opinions.of(found)
    mean = means.mean(stack["mean"], opinions, context)
    width = widths.width(stack["width"], opinions, context)
    form = (
        forms.without_broken_limits(stack["form"], context) if shape == "clipped" else stack["form"]
    )
    return forms.distribution(shape, form, mean, width)


def _each(function: Callable[..., PyTree], kind: View, *arguments: PyTree) -> PyTree:
    """Map over members. JAX then compiles one program for all that have a kind of view."""
    function = functools.partial(function, kind)
    if namespace(arguments) is not np:
        return jax.vmap(function)(*arguments)
    count = len(jax.tree.leaves(arguments)[0])
    results = [function(*jax.tree.map(lambda leaf, i=i: leaf[i], arguments)) for i in range(count)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)
