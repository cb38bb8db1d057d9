"""The default as a `MetaLearner`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pacjax
from pacjax import trees
from pacjax.auto import breaks, joint, packing, predicting
from pacjax.auto.predicting import Posterior
from pacjax.core.arrays import as_float64
from pacjax.core.config import recorded
from pacjax.core.learner import HostPath, MetaLearner, PyTree, Shared, Terms
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary, Task
from pacjax.data.naming import stored_as
from pacjax.data.thinning import MAX_CONTEXT_ROWS, thinned
from pacjax.deferred import jax, jnp
from pacjax.inference.threads import side_by_side
from pacjax.mixed.posterior import compressed
from pacjax.mixed.solving import LONG


class Base(NamedTuple):
    """See `BaseLearner` and `GibbsLearner`."""

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, Posterior, jax.Array], Prediction]
    sample: Callable[[jax.Array, PyTree, Posterior, jax.Array], Prediction] | None = None
    kl: Callable[[PyTree, Posterior], jax.Array] | None = None
    joint: Callable[[PyTree, Posterior, jax.Array], tuple[jax.Array, jax.Array]] | None = None


class _Transformation(NamedTuple):
    """Stands for optax's `GradientTransformation`."""

    init: Callable[..., Any]
    update: Callable[..., Any]


# Of a request's rows in all, and of the query rows that are predicted together.
_FEW_ROWS, _ROWS_AT_A_TIME = 256, 2_048
_EFFECTS = (
    ("intercept", 0, 0),
    ("linear", None, 0),
    ("cosine", None, 8),
    ("random_intercept", 0, 0),
    ("smooth", None, 0),
    ("noise", 0, 0),
)


@stored_as("mixed_stack")
@recorded
def stacked_model(
    *,
    members: tuple[packing.Member, ...] = (("student", "heavy_tailed", _EFFECTS),),
    stack: tuple[tuple[str, tuple[str, ...]], ...] = (
        ("weights", ("member",)),
        ("width", ("intercept",)),
    ),
    distribution: str = "normal",
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = (("widths", (1,)),),
    roles: tuple[str, ...] = (),
    ordered: bool = False,
) -> MetaLearner:
    """The learner that `fit_auto` returns. The arguments describe its arrays.

    `pacjax.fit` can train it too, or go on from `fit_auto`'s state. It then moves the members'
    parameters and shared weights, to predict half of each task from the other half.

    Args:
        members: Each one's likelihood, departures and effects, by their names in `pacjax.mixed`.
            An effect also has its number of columns, or None for all, and the size of its basis.
        stack: For a numeric target, each regression of the stack with the names of its terms.
        distribution, shapes: "labels" or a key of `DISTRIBUTIONS`, and the shapes of its arrays.
        roles: Those that columns have, such as "time".
        ordered: Whether it forecasts.
    """
    return _build(packing.Layout(members, stack, distribution, shapes, roles, ordered))


@functools.lru_cache(maxsize=32)
def _build(layout: packing.Layout) -> MetaLearner:
    """Cached, so that models of the same layout share their compiled programs.

    Only `init` and the `host_path` need no JAX. The rest is built when it is first called.
    """
    built, is_label = functools.cache(lambda: _under_jax(layout)), layout.distribution == "labels"

    def later(name: str) -> Callable[..., Any]:
        return lambda *given, **named: operator.attrgetter(name)(built())(*given, **named)

    names = ["task_terms", "objective", "adapt", "predict"]
    names += ["sample", "kl"] if is_label else ["joint"]
    parts: dict[str, Any] = {name: later(name) for name in names}
    on_host = functools.partial(_on_host, is_label)
    return MetaLearner(
        init=lambda key, summary: (packing.initial(layout, summary), None),
        precondition=_Transformation(later("precondition.init"), later("precondition.update")),
        host_path=HostPath(parts["adapt"], parts["predict"], on_host, MAX_CONTEXT_ROWS),
        tunable=True,
        **parts,
    )


@np.errstate(all="ignore")
def _on_host(
    is_label: bool,
    shared: Shared,
    ids: np.ndarray,
    contexts: Data,
    x: np.ndarray,
    outliers: Any = None,
) -> Prediction:
    """`outliers` is a list, which gets the inputs and targets of discounted rows."""
    model, scaling = packing.on_host(shared, ids), shared.frozen["scaling"]
    y_shape = () if is_label else np.shape(scaling.y_mean)
    if (contexts.x.shape[2:], contexts.y.shape[2:]) != (scaling.x_mean.shape, y_shape):
        # This refuses rows of another shape, as `adapt` does.
        first = trees.map(lambda leaf: leaf[0], contexts)
        jax.eval_shape(Scaling.rows, shared.frozen["scaling"], first)
    # Rounded as JAX would, so that a target at a limit equals the stored one.
    dtype = shared.frozen["scaling"].x_mean.dtype
    known, y = as_float64((contexts.x, contexts.y.reshape(contexts.mask.shape).astype(dtype)))
    known, new = (a.reshape(*a.shape[:2], -1) for a in (known, as_float64(x)))
    data, width = Data(known, y, contexts.mask), known.shape[1]
    if len(new) * (width + new.shape[1]) <= _FEW_ROWS:
        # For a few rows, a call costs more than its arithmetic.
        both = predicting.priors(model, np.concatenate([known, new], axis=1))
        posterior = predicting.adapt(model, data, [one.rows(slice(width)) for one in both])
        found = predicting.predict(posterior, new, [one.rows(slice(width, None)) for one in both])
    else:
        posterior = predicting.adapt(model, data)
        found = _in_pieces(posterior, new)
    if outliers is not None and (wild := predicting.are_outliers(posterior.adapted)).any():
        outliers.append((contexts.x[wild], contexts.y[wild]))
    if not is_label and model["stack"]["reference"]["step"] > 0:
        found = breaks.around(posterior, data, new, found)
    shape = *x.shape[:2], *contexts.y.shape[2:], -1
    return trees.map(lambda leaf: leaf.reshape(shape).astype(dtype), found)


def _in_pieces(posterior: Posterior, x: np.ndarray) -> Prediction:
    """Of many rows, side by side in threads."""
    if len(x) == 1 and x.shape[1] > posterior.adapted[0].context.noise.shape[1] > LONG:
        effects = [member["effects"] for member in posterior.model["members"]]
        posterior = posterior._replace(adapted=[*map(compressed, effects, posterior.adapted)])
    predict = np.errstate(all="ignore")(functools.partial(predicting.predict, posterior))
    pieces = side_by_side(predict, np.array_split(x, -(-x.shape[1] // _ROWS_AT_A_TIME), axis=1))
    return trees.map(lambda *leaves: np.concatenate(leaves, axis=1), *pieces)


def _under_jax(layout: packing.Layout) -> MetaLearner:
    # Matrix products on accelerators round too coarsely, by default, for the factorisations here.
    precise = jax.default_matmul_precision("highest")

    @precise
    def adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
        x, y, mask = thinned(key, data, latest=layout.ordered)
        return predicting.adapt(packing.unpack(particle), Data(x, y.ravel().astype(float), mask))

    @precise
    def predict(params: PyTree, posterior: Posterior, x: jax.Array) -> Prediction:
        found = predicting.predict(posterior, x)
        return found if layout.distribution == "labels" else trees.map(lambda a: a[:, None], found)

    @precise
    def sample(key: jax.Array, params: PyTree, posterior: Posterior, x: jax.Array) -> Prediction:
        return predicting.sample(key, posterior, x)

    @precise
    def moments(params: PyTree, posterior: Posterior, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, covariance = joint.moments(posterior, x)
        return mean[None], covariance[None]

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        rows = task.rows
        is_context = jnp.cumsum(rows.mask) <= rows.size // 2
        posterior = adapt(key, particle, rows._replace(mask=rows.mask & is_context))
        log_probs = predict(particle.params, posterior, rows.x).log_prob(rows.y).ravel()
        return {"loss": -rows._replace(mask=rows.mask & ~is_context).average(log_probs)}

    base = Base(
        lambda key, summary: packing.initial(layout, summary).params,
        functools.partial(packing.unit_scaling, layout),
        predict,
    )
    if layout.distribution == "labels":
        kl = precise(lambda params, posterior: predicting.kl(posterior))
        base = base._replace(sample=sample, kl=kl)
    else:
        base = base._replace(joint=moments)
    return pacjax.recipe(base, task_terms=task_terms, objective=pacjax.mean_of("loss"), adapt=adapt)
