"""Predictions as StableHLO programs, which run where pacjax is not installed."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data
from pacjax.data.checks import require_probability
from pacjax.data.devices import off_mesh
from pacjax.data.inputs import AnyInputs, map_inputs, row_dtype


def export_predict(
    learner: MetaLearner,
    posterior: PyTree,
    x: AnyInputs,
    *,
    level: float = 0.95,
    platforms: Sequence[str] | None = None,
) -> jax.export.Exported:
    """Export one task's `predict`, for any number of rows from 1 up.

    Args:
        posterior: From `learner.adapt`. It becomes a constant of the program.
        x: Example inputs, `[rows, ...]`, which fix the shape and type of a row.
        level: Of the interval from `lower` to `upper`.
        platforms: Such as `("cpu", "cuda")`. By default the present one.

    Returns:
        A program whose `call(x)` gives a dict: `mean`, `std`, `lower` and `upper` in the targets'
        shape, or a classifier's `probs`, `[rows, classes]`, and `label`, `[rows]`.

    >>> posterior = learner.adapt(key, state.shared, context)
    >>> content = pacjax.export_predict(learner, posterior, context.x).serialize()
    >>> jax.export.deserialize(content).call(context.x[:3])["mean"].shape
    (3,)
    """
    require_probability(level=level)
    posterior, (rows,) = off_mesh(posterior), jax.export.symbolic_shape("rows")

    def predict(x: AnyInputs) -> dict[str, jax.Array]:
        return _plain(learner.predict(posterior, x), level)

    return jax.export.export(jax.jit(predict), platforms=platforms)(_with_rows(x, rows))


def export_adapt_and_predict(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    context: Data,
    *,
    level: float = 0.95,
    platforms: Sequence[str] | None = None,
) -> jax.export.Exported:
    """Export `adapt` followed by `predict`, for any numbers of context and query rows from 1 up.

    The program does not check its inputs' values. The keywords are those of `export_predict`.

    Args:
        key, shared: As for `learner.adapt`. They become constants of the program.
        context: Example rows, which fix the shapes and types of a row.

    Returns:
        A program whose `call(context_x, context_y, x)` gives the dict of `export_predict`.

    >>> program = pacjax.export_adapt_and_predict(key, learner, state.shared, context)
    >>> program.call(context.x[:2], context.y[:2], context.x[2:])["std"].shape
    (3,)
    """
    require_probability(level=level)
    if not isinstance(shared, Shared) or not isinstance(context, Data):
        raise TypeError(
            f"Got a {type(shared).__name__} and a {type(context).__name__}. Call it as "
            "export_adapt_and_predict(key, learner, state.shared, pacjax.Data(x, y))."
        )
    key, shared = off_mesh((key, shared._replace(seen=None)))
    shots, rows = jax.export.symbolic_shape("shots, rows")

    def adapt_and_predict(context_x: AnyInputs, context_y: Any, x: AnyInputs) -> Any:
        posterior = learner.adapt(key, shared, Data(context_x, context_y))
        return _plain(learner.predict(posterior, x), level)

    shapes = _with_rows(context.x, shots), _with_rows(context.y, shots), _with_rows(context.x, rows)
    return jax.export.export(jax.jit(adapt_and_predict), platforms=platforms)(*shapes)


def _with_rows(values: AnyInputs, count: Any) -> AnyInputs:
    arrays = map_inputs(np.asarray, values)
    return map_inputs(lambda a: jax.ShapeDtypeStruct((count, *a.shape[1:]), row_dtype(a)), arrays)


def _plain(prediction: Any, level: float) -> dict[str, jax.Array]:
    """A dict, because reading a program back needs the classes of its results."""
    if isinstance(prediction, Classification):
        return {"probs": prediction.probs, "label": prediction.label}
    lower, upper = prediction.interval(level)
    return {"mean": prediction.mean, "std": prediction.std, "lower": lower, "upper": upper}
