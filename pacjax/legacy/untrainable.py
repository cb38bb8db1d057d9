"""A meta-learner that adapts and predicts with saved arrays, and refuses to be trained."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.meta.recipes import recipe


class _Base(NamedTuple):
    """See `BaseLearner` and `GibbsLearner`."""

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction]
    sample: Callable[[jax.Array, PyTree, PyTree, jax.Array], Prediction] | None
    kl: Callable[[PyTree, PyTree], jax.Array] | None


def untrainable(
    shapes: Callable[[Summary], Shared],
    adapt: Callable[[jax.Array, Shared, Data], PyTree],
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction],
    *,
    numeric: bool = True,
    sample: Callable[[jax.Array, PyTree, PyTree, jax.Array], Prediction] | None = None,
    kl: Callable[[PyTree, PyTree], jax.Array] | None = None,
) -> MetaLearner:
    """Its `init` gives zeros, which only tell `load` what to read.

    Args:
        shapes: Gives a particle without its scaling, with a shape in the place of each array.
        adapt, predict, sample, kl: See `recipe`.
        numeric: Whether the targets are standardised.
    """

    def blank(summary: Summary) -> Shared:
        return jax.tree.map(jnp.zeros, shapes(summary), is_leaf=lambda node: type(node) is tuple)

    def scaling(summary: Summary) -> Scaling:
        return Scaling.from_summary(summary, inputs=True, targets=numeric)

    base = _Base(lambda key, summary: blank(summary).params, scaling, predict, sample, kl)
    learner = recipe(base, task_terms=_refuse, objective=_refuse, adapt=adapt)

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        shared, _ = learner.init(key, summary)
        return shared._replace(frozen=shared.frozen | blank(summary).frozen), None

    return learner._replace(init=init)


def _refuse(*arguments: Any) -> NoReturn:
    raise ValueError(
        "This learner is the default of pacjax 0.1. Its saved models still adapt and predict, but "
        "it cannot be trained. Train a new model with pacjax.fit_auto."
    )
