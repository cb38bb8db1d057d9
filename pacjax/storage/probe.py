"""A stored prediction, by which `load` notices that a learner's own code has changed."""

import json
import warnings
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import Data, Scaling
from pacjax.data.inputs import map_inputs, take_rows
from pacjax.data.scaling import scalings_in
from pacjax.deferred import canonical, jax

_CONTEXT, _QUERY = 4, 4
# Of the range of the predictions. Other hardware rounds differently, and inner loops magnify that.
_TOLERANCE = 0.02


def has_own_code(learner: MetaLearner) -> bool:
    """Whether its config leaves any part unstated."""
    return learner.config is None or '"custom":' in json.dumps(learner.config)


def make_probe(learner: MetaLearner, shared: Shared, rows: dict[str, Any]) -> dict[str, Any] | None:
    """The header's `probe`, or None for a learner that cannot predict made-up rows."""
    is_double = canonical(float) == np.float64
    try:
        return {"x64": is_double, "prediction": _predict(learner, shared, rows, is_double)}
    # Users' code may ask anything of its rows, and the model must be saved all the same.
    except Exception as error:
        warnings.warn(
            f"The learner could not predict made-up rows ({type(error).__name__}: {error}), so "
            "load will not notice a change in its code.",
            stacklevel=3,
        )
        return None


def require_same_prediction(
    learner: MetaLearner, shared: Shared, rows: dict[str, Any], probe: dict[str, Any]
) -> None:
    """Refuse a learner that no longer gives the stored prediction."""
    found = _predict(learner, shared, rows, probe["x64"])
    if list(map(len, found)) != list(map(len, probe["prediction"])) or not all(
        map(_is_close, found, probe["prediction"])
    ):
        raise ValueError(
            "The learner does not predict what the saved one did from the same parameters, so a "
            "network, kernel, loss or recipe of yours has changed. Pass the learner that was "
            "saved, or check=False if the change is meant."
        )


def _is_close(found: list[float], wanted: list[float]) -> bool:
    finite = np.array(wanted)[np.isfinite(wanted)]
    spread = np.ptp(finite) if finite.size else 0
    return np.allclose(found, wanted, rtol=1e-4, atol=_TOLERANCE * spread + 1e-30, equal_nan=True)


def _predict(
    learner: MetaLearner, shared: Shared, rows: dict[str, Any], is_double: bool
) -> list[list[float]]:
    def run(shared: Shared, context: Data, x: Any) -> Any:
        key = jax.random.key(0, impl="threefry2x32")
        return learner.predict(learner.adapt(key, shared, context), x)

    shared = trees.to_numpy(shared._replace(seen=None))
    x, y = _made_up_rows(shared, **rows)
    context = Data(take_rows(x, slice(_CONTEXT)), y[:_CONTEXT])
    with (
        jax.enable_x64(is_double),
        jax.threefry_partitionable(True),
        jax.default_matmul_precision("highest"),
    ):
        prediction = jax.jit(run)(shared, context, take_rows(x, slice(_CONTEXT, None)))
    return [np.asarray(leaf, float).ravel().tolist() for leaf in trees.leaves(prediction)]


def _made_up_rows(
    shared: Shared, x_shape: Any, x_dtype: Any, y_shape: list[int], num_classes: int | None
) -> tuple[Any, np.ndarray]:
    """Rows at the scale of those in training. The files' predictions depend on every detail."""
    # Unlike `default_rng`, this gives the same numbers in every release of NumPy.
    random, count = np.random.RandomState(0), _CONTEXT + _QUERY
    scaling = next(iter(scalings_in(shared.frozen)), Scaling())

    def inputs(shape: list[int], dtype: str, mean: Any = None, factor: Any = None) -> np.ndarray:
        noise = random.standard_normal((count, *shape))
        if mean is not None:
            return (mean + noise / np.where(factor > 0, factor, 1)).astype(mean.dtype)
        # Whole numbers may be ids, of which 0 and 1 are sure to be valid.
        return (noise > 0 if np.dtype(dtype).kind in "biu" else noise).astype(dtype)

    moments = () if scaling.x_mean is None else (scaling.x_mean, scaling.x_factor)
    x, y = map_inputs(inputs, x_shape, x_dtype, *moments), random.standard_normal((count, *y_shape))
    if scaling.y_mean is not None:
        return x, scaling.y_mean + scaling.y_std * y
    return x, y if num_classes is None else np.arange(count, dtype=np.int32) % min(num_classes, 2)
