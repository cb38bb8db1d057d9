"""A shared curve in each column: cosines of the column's rank, which is flat beyond training.

Harmonic k has the variance v / k^decay. For time, every harmonic also gets one further variance,
which stands for shocks that all tasks share.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed import priors
from pacjax.mixed.effects.interface import Sample, SharedEffect, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Normal, Priors

_NUM_KNOTS = 17


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, is_time: bool = False
) -> tuple[Arrays, Priors]:
    # Quantiles of the distinct values, so that ties leave no gaps. A detailed curve also follows
    # the tails, where rows are few.
    levels = np.linspace(0, 1, _NUM_KNOTS)
    levels = np.sin(np.pi / 2 * levels) ** 2 if size > _NUM_KNOTS and not is_time else levels
    knots = np.array([np.quantile(np.unique(sample.x[:, i]), levels) for i in columns])
    found = {"decay": [Normal(3.0, 1.0)]}
    if is_time:
        found["log_variances"] = [LOG_VARIANCE._replace(groups=columns)]
        found["log_shocks"] = [Normal(-7.0, LOG_VARIANCE.std)]
    else:
        found["log_variances"] = priors.log_variances(columns, divided=True)
    return {"columns": columns, "knots": knots, "orders": np.arange(1, size + 1)}, found


def _basis(arrays: Arrays, x: AnyArray) -> AnyArray:
    xp, knots, orders = namespace(x), arrays["knots"], arrays["orders"]
    starts, gaps = knots[:, :-1], xp.maximum(knots[:, 1:] - knots[:, :-1], 1e-6)
    ranks = xp.vecdot(
        xp.minimum(xp.maximum(selected(arrays, x)[..., None] - starts, 0), gaps), 1 / gaps
    )
    waves = xp.cos(ranks[..., None] * (np.pi / gaps.shape[1] * orders))
    return waves.reshape(*x.shape[:-1], len(knots) * len(orders))


def _of_curves(arrays: Arrays) -> AnyArray:
    return arrays["log_variances"][:, None] - arrays["decay"] * np.log(arrays["orders"])


def _log_variances(arrays: Arrays) -> AnyArray:
    found = _of_curves(arrays).ravel()
    if "log_shocks" not in arrays:
        return found
    return namespace(found).logaddexp(found, arrays["log_shocks"])


def _gradient(arrays: Arrays, slope: np.ndarray) -> Arrays:
    curves = _of_curves(arrays)
    of_curves = (slope * np.exp(curves.ravel() - _log_variances(arrays))).reshape(curves.shape)
    return {
        "log_variances": of_curves.sum(axis=1),
        "decay": -np.sum(of_curves * np.log(arrays["orders"])),
        "log_shocks": slope.sum() - of_curves.sum(),
    }


EFFECT = SharedEffect(_build, _basis, _gradient, log_variances=_log_variances)
