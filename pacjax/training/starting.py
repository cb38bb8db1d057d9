"""The state that a run starts from."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from pacjax.core.config import first_difference
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.widths import with_widths
from pacjax.data import Summary
from pacjax.data.devices import host_device, to_host
from pacjax.data.ledger import TASKS, entries
from pacjax.training.optimizers import initial_state
from pacjax.training.record import shapes
from pacjax.training.step import State, begin, with_seen
from pacjax.xla import compiled


def fresh_state(
    key: jax.Array,
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    summary: Summary,
    mesh: Mesh | None,
) -> State:
    """The state before the first step, whole."""
    if mesh is None:
        return compile_begin(learner, optimizer)(key, summary)
    # In the host's memory, because the state of all tasks may not fit on one accelerator.
    with jax.default_device(host_device()):
        return compile_begin(learner, optimizer)(to_host(key), summary)


@functools.lru_cache(maxsize=16)
def compile_begin(learner: MetaLearner, optimizer: optax.GradientTransformation) -> Any:
    """`(key, summary) -> state`."""
    return compiled(functools.partial(begin, learner, optimizer), runs_once=True)


def hyper_parameters(shared: Shared) -> dict[str, PyTree]:
    """The entries of `frozen` that are single numbers."""
    return {name: a for name, a in shared.frozen.items() if getattr(a, "shape", None) == ()}


def in_stored_layout(
    state: State, optimizer: optax.GradientTransformation, stored: dict[str, str]
) -> State:
    """With the state of an optimiser of all particles at once, if `stored` has those shapes."""
    if shapes(state) == stored:
        return state
    at_once = state.optimizer_state[0], jax.jit(optimizer.init)(state.shared.params)
    other = state._replace(optimizer_state=at_once)
    return other if shapes(other) == stored else state


def warm_state(
    fresh: State, start: State | Shared, seen: np.ndarray, optimizer: optax.GradientTransformation
) -> State:
    """`fresh` with what `start` has learned, and its scaling, but its own hyper-parameters.

    Args:
        seen: The ledger of the training tasks.
    """
    if isinstance(start, Shared):
        if fresh.local is not None:
            raise ValueError(
                "This learner keeps state for each task, which belongs with its shared "
                "parameters. Pass the whole state as `start`."
            )
        # Some optimisers keep a copy of the parameters that they began with.
        own = jax.jit(functools.partial(initial_state, optimizer))(start.params)
        start = fresh._replace(shared=start, optimizer_state=(fresh.optimizer_state[0], own))
    seen = entries(seen, TASKS)
    known = seen if start.shared.seen is None else start.shared.seen[: len(seen)]
    if start.local is not None and not np.array_equal(known, seen):
        raise ValueError(
            "`start` holds state for each of its own training tasks, and these are others. "
            "Pass the same tasks, in the same order."
        )
    frozen = with_widths(start.shared, None).frozen | hyper_parameters(fresh.shared)
    warm = start._replace(shared=Shared(start.shared.params, frozen), summary=fresh.summary)
    fresh = in_stored_layout(fresh, optimizer, shapes(warm))
    if difference := first_difference(shapes(warm), shapes(fresh), "", strict=True):
        raise ValueError(
            "`start` does not fit this learner, optimiser and data: its {} is {}, and they need "
            "{}. With another optimiser, pass state.shared.".format(*difference)
        )
    return with_seen(to_host(warm), None)
