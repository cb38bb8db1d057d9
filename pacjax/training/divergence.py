"""Finding why a run's objective or parameters are not finite."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.core.learner import MetaLearner, Shared, Terms, task_mean
from pacjax.data import Summary
from pacjax.data.devices import to_host
from pacjax.data.naming import named_leaves
from pacjax.data.wording import listed
from pacjax.training.chunks import compile_chunk
from pacjax.training.feeds import Feed
from pacjax.training.gradients import Info
from pacjax.training.history import History
from pacjax.training.step import State

# The parameters move by their gradient, so they show where that is not finite.
_REVEALING = optax.identity()


def require_terms_in_range(learner: MetaLearner, state: State, history: History) -> None:
    """Let the objective refuse the first finite terms that it made NaN of, as a bound does.

    Compiled, it cannot see that a loss lies outside [0, 1].
    """
    for step in np.flatnonzero(np.isnan(history.objective))[:1]:
        terms = {name: term[step][None] for name, term in history.terms.items()}
        shared, summary = to_host((state.shared, state.summary))
        particle = shared._replace(params=jax.tree.map(lambda a: a[0], shared.params))
        # The history lacks the terms that are no scalars.
        with contextlib.suppress(KeyError):
            if np.isfinite(list(terms.values())).all():
                learner.objective(particle, terms, jnp.ones(1), summary)


def first_fault(learner: MetaLearner, feed: Feed, state: State, info: Info) -> str | None:
    """What is not finite at `state`, before any optimiser has a say. `info` starts at its step."""
    if names := [name for name, term in info.terms.items() if not np.isfinite(term[0])]:
        return f"the term {listed(names)}"
    if not np.isfinite(info.objective[0]):
        return "the objective"
    if not (parameters := _bad_gradients(learner, feed, state)):
        return None
    names = [
        name
        for name in info.terms
        if _bad_gradients(learner._replace(objective=_mean_of(name)), feed, state)
    ]
    of = f"the term {listed(names)}" if names else "the objective"
    return f"the gradient of {of} in {listed(parameters)}"


def _bad_gradients(learner: MetaLearner, feed: Feed, state: State) -> list[str]:
    learner = learner._replace(precondition=_REVEALING)
    empty = optax.EmptyState()
    state = state._replace(
        optimizer_state=(empty, empty), local_optimizer_state=None if state.local is None else empty
    )
    chunk = compile_chunk(learner, _REVEALING, feed.draw, feed.mesh)
    moved = chunk(state, feed.inputs(0)[0], 1)[0]
    leaves = named_leaves(to_host({"params": moved.shared.params, "local": moved.local}))
    return [name for name, leaf in leaves.items() if not np.isfinite(leaf).all()]


def _mean_of(name: str) -> Callable[..., jax.Array]:
    def objective(particle: Shared, terms: Terms, weights: jax.Array, _: Summary) -> jax.Array:
        return task_mean(terms[name], weights)

    return objective
