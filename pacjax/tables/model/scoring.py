"""When a prediction of a table's target counts as wrong."""

import dataclasses
import logging
from typing import Any

import numpy as np

from pacjax import losses
from pacjax.certificates import Calibration, Intervals, LabelSets
from pacjax.certificates.facts import percent
from pacjax.core.predictions import Regression
from pacjax.tables.columns.schema import Schema
from pacjax.tables.model import predictions

log = logging.getLogger(__name__)


def error_loss(schema: Schema, tolerance: float | str | None) -> losses.Loss:
    """A wrong label, or a mean that is off by more than a number or a percentage."""
    target = schema.target.name
    chance = f"the chance that the predicted {target!r} is"
    if schema.num_classes:
        if tolerance is not None:
            log.warning(f"A label of {target!r} is right or wrong, so `tolerance` is not used.")
        return dataclasses.replace(losses.zero_one(), description=f"{chance} wrong")
    if tolerance is None:
        raise ValueError(
            f"Pass `tolerance`: the largest error in {target!r} that still counts as right, such "
            "as 0.5 or 10%. Or pass `interval=True`, to certify the intervals."
        )
    if not isinstance(tolerance, str):
        loss = losses.tolerance(tolerance)
        return dataclasses.replace(loss, description=f"{chance} off by more than {tolerance:.12g}")
    relative = losses.relative_tolerance(share := _share(tolerance))

    def in_true_units(prediction: Any, y: np.ndarray) -> np.ndarray:
        mean = np.asarray(prediction.mean, np.float64)[:, None] + schema.origin
        return relative(Regression(mean, np.ones_like(mean)), y + schema.origin)  # type: ignore[arg-type]

    description = f"{chance} off by more than {100 * share:.12g}% of the true value"
    return losses.judging("mean", losses.Loss(in_true_units, description))


def interval_loss(schema: Schema, calibration: Calibration | None) -> losses.Loss:
    """A target outside the interval or label set that `predict` writes."""
    if calibration:
        predictor, level = calibration.predictor, f"calibrated {percent(calibration.level)}"
    elif schema.num_classes:
        raise ValueError(
            "A classifier has label sets only once it is calibrated. Calibrate it "
            "first, or leave out `interval=True` to certify its likeliest label."
        )
    else:
        predictor, level = "interval", percent(predictions.LEVEL)
    description = f"the chance that {schema.target.name!r} falls outside its {level} {predictor}"

    def missed(prediction: Any, y: np.ndarray) -> np.ndarray:
        return miss(schema, predictions.sets_of(prediction, calibration), y)

    return losses.judging(predictor, losses.Loss(missed, description))


def miss(schema: Schema, sets: Intervals | LabelSets, y: np.ndarray) -> np.ndarray:
    """Which encoded targets lie outside their sets, as those are written."""
    if isinstance(sets, Intervals):
        sets = Intervals(*(end - schema.origin for end in predictions.written(schema, sets)))
    return sets.miss(y)


def _share(tolerance: str) -> float:
    number, sign, rest = tolerance.strip().partition("%")
    try:
        if sign and not rest and 0 < float(number) < np.inf:
            return float(number) / 100
    except ValueError:
        pass
    raise ValueError(f"tolerance={tolerance!r}. Pass a number, or a percentage such as '10%'.")
