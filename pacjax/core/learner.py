"""The one interface behind every meta-learner."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from pacjax.core.config import Config
from pacjax.data import Data, Summary, Task
from pacjax.data.naming import stored_as, stored_fields
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, optax

PyTree: TypeAlias = Any
Terms: TypeAlias = "dict[str, jax.Array]"

# The entry of `Shared.frozen` for what a network holds besides its weights.
NETWORK_STATE = "network"


@stored_as("Shared")
@stored_fields(params="params", frozen="frozen", seen="seen")
class Shared(NamedTuple):
    """What all tasks share, and all that a prediction needs.

    Attributes:
        params: The trained parameters, with a leading particle axis. A *particle* is a `Shared`
            with that axis taken off.
        frozen: The scaling, the continuous hyper-parameters and a network's fixed state, by name.
            No optimiser or hyper-prior touches them.
        seen: Hashes of the training and validation tasks, so that `certify` can refuse them.
    """

    params: PyTree
    frozen: dict[str, PyTree]
    seen: AnyArray | None = None


class HostPath(NamedTuple):
    """Adapting and predicting in NumPy, which spares `predict_tasks` a compilation.

    Attributes:
        adapt, predict: The functions that it stands in for. A learner with others ignores it.
        run: `(shared, ids, contexts, x) -> prediction`, for padded tasks along a leading axis.
        most_rows: Of a context that it can take.
    """

    adapt: Callable[..., PyTree]
    predict: Callable[..., Any]
    run: Callable[[Shared, AnyArray, Data, AnyArray], Any]
    most_rows: int


class MetaLearner(NamedTuple):
    """A meta-learning algorithm, as pure functions. `pacjax.recipe` fills in the routine parts.

    Attributes:
        init: `(key, summary) -> shared, local`. `local` is trained state with one row for each
            task, or None.
        task_terms: `(key, particle, local_i, task) -> terms`, named arrays for one task and one
            particle. The history keeps the scalar ones. `particle.frozen["step_key"]` is a key
            that all tasks of a step share.
        objective: `(particle, terms, weights, summary) -> scalar` to minimise, from the terms of
            a whole batch. It need not be a mean over tasks, and must ignore tasks of weight zero.
        precondition: Transforms the gradients of all particles ahead of the optimiser.
        adapt: `(key, shared, data) -> posterior` for a new task.
        predict: `(posterior, x) -> prediction`, in the units and shape of the targets.
        config: Plain values that rebuild this learner from a file.
        sample: `(key, posterior, x) -> prediction` of one hypothesis drawn from the posterior,
            if the posterior is a distribution.
        kl: `(posterior) -> KL(posterior || prior)`, averaged over particles, if it is finite.
        sample_rows: Like `sample`, but each row gets an independent hypothesis of its own, if that
            is cheap. `certify_task` then counts every row as a draw, so whoever replaces `sample`
            must replace this too, or set it to None.
        host_path: The default's shortcut for `predict_tasks`.
        joint: `(posterior, x) ->` what `pacjax.joint` returns, if it has a closed form.
        tunable: Whether `predict` applies the widths that `fit` adds to `shared.frozen`.
    """

    init: Callable[[jax.Array, Summary], tuple[Shared, PyTree]]
    task_terms: Callable[[jax.Array, Shared, PyTree, Task], Terms]
    objective: Callable[[Shared, Terms, jax.Array, Summary], jax.Array]
    precondition: optax.GradientTransformation
    adapt: Callable[[jax.Array, Shared, Data], PyTree]
    predict: Callable[[PyTree, AnyArray], Any]
    config: Config | None = None
    sample: Callable[[jax.Array, PyTree, AnyArray], Any] | None = None
    kl: Callable[[PyTree], jax.Array] | None = None
    sample_rows: Callable[[jax.Array, PyTree, AnyArray], Any] | None = None
    host_path: HostPath | None = None
    joint: Callable[[PyTree, AnyArray], Any] | None = None
    tunable: bool = False

    def __hash__(self) -> int:
        # Leaves out the config, a dict, so that a learner can be a static argument of jit.
        return hash(tuple(field for field in self if not isinstance(field, dict)))


def is_network_state(name: str) -> bool:
    """Whether the array of this stored name is part of `NETWORK_STATE`."""
    return f"frozen/{NETWORK_STATE}/" in name


def task_mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The weighted mean of one term over a batch's tasks (its last axis).

    Returns:
        The mean, which ignores the tasks that pad a batch, as an `objective` must.

    >>> float(pacjax.task_mean(np.array([1.0, 3.0, 9.0]), np.array([1.0, 1.0, 0.0])))
    2.0
    """
    return (values * weights).sum(axis=-1) / weights.sum()
