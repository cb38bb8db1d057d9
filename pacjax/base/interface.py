"""What recipes ask of a base learner."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from pacjax.core.config import Config
from pacjax.core.learner import PyTree, Terms
from pacjax.core.needs import Needs
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.data.inputs import AnyInputs, map_inputs

# `(params, support) -> params` for one task, where its start depends on its support set, as with
# `class_means`. The learner's other functions take the result. `recipe` applies it before `adapt`.
Condition = Callable[[PyTree, Data], PyTree]


class BaseLearner(Protocol):
    """The part common to all base learners. `params` describe one prior, or one starting point."""

    @property
    def init(self) -> Callable[[jax.Array, Summary], PyTree]:
        """`(key, summary) -> params`."""

    @property
    def scaling(self) -> Callable[[Summary], Scaling]:
        """`(summary) -> scaling` of the rows that the other functions see."""

    @property
    def predict(self) -> Callable[[PyTree, PyTree, jax.Array], Prediction]:
        """`(params, posterior, x) -> prediction`."""


class GibbsLearner(NamedTuple):
    """A base learner whose posterior is, or approximates, Q(h) ~ P(h) exp(-t L(h, S)).

    L is the mean loss. A `temperature` is given per row, so t = temperature * rows: with a
    log-likelihood as loss, 1 is Bayes' rule for a task of any size.

    Attributes:
        init, scaling, predict: See `BaseLearner`.
        adapt: `(key, params, data, temperature) -> posterior`.
        log_partition: `(key, params, data, temperature) -> ln Z, diagnostics`.
        support_objective: `(key, params, support, data, support_temperature, temperature) ->`
            L(Q, data) + KL(Q || P) / t, with Q fitted on `support`: Ding et al.'s W2.
        sample: `(key, params, posterior, x) -> prediction` of one drawn hypothesis.
        kl: `(params, posterior) -> KL(Q || P)`, if it is finite.
        minibatches: Whether a subsample of a task estimates the whole task's mean loss. If not, it
            counts as a smaller task, as it must where the objective depends on each row's noise.
        condition: See `Condition`. The two objectives apply it themselves.
        needs: Those of its networks, if any, which `recipe` then supplies inside `x`.
        joint: `(params, posterior, x) ->` the noise-free function's `[outputs, rows]` mean and
            `[outputs, rows, rows]` covariance, if it is normal.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction]
    adapt: Callable[[jax.Array, PyTree, Data, jax.Array], PyTree]
    log_partition: Callable[[jax.Array, PyTree, Data, jax.Array], tuple[jax.Array, Terms]]
    support_objective: Callable[[jax.Array, PyTree, Data, Data, jax.Array, jax.Array], jax.Array]
    sample: Callable[[jax.Array, PyTree, PyTree, jax.Array], Prediction] | None = None
    kl: Callable[[PyTree, PyTree], jax.Array] | None = None
    minibatches: bool = False
    condition: Condition | None = None
    config: Config | None = None
    needs: Needs | None = None
    joint: Callable[[PyTree, PyTree, jax.Array], tuple[jax.Array, jax.Array]] | None = None


def conditioned(base: Any, params: PyTree, support: Data) -> PyTree:
    """The `params` of a task with this support set; see `Condition`."""
    condition = getattr(base, "condition", None)
    return params if condition is None else condition(params, support)


def example_row(summary: Summary, standardized: bool = True) -> AnyInputs:
    """One row of zeros, of the shapes and types that a network will get."""
    # In a dict, whole numbers are never standardised.
    is_float = standardized and isinstance(summary.x_dtype, str)

    def zeros(shape: tuple[int, ...], dtype: str) -> jax.Array:
        is_whole = not (is_float or jnp.issubdtype(dtype, jnp.floating))
        return jnp.zeros((1, *shape), dtype if is_whole else float)

    return map_inputs(zeros, summary.x_shape, summary.x_dtype)


def require_base(base: object, kind: type, recipe: str, *examples: str) -> None:
    """Refuse a base learner that a recipe cannot use."""
    if not isinstance(base, kind):
        raise TypeError(
            f"{recipe} cannot use a {type(base).__name__} as its base learner. "
            f"Pass one like {' or '.join(f'pacjax.base.{name}()' for name in examples)}."
        )
