"""A level in time that all tasks share: a random walk, plus shocks that fade.

It is linear between knots, which lie at the latest times of training, and further apart before and
after those. So it goes on from its last value, with a variance that grows.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Sample, SharedEffect, selected
from pacjax.mixed.priors import Arrays, Normal, Priors

_FARTHEST_STEP, _JITTER = 2_000, 1e-9


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, step: float = 0.01
) -> tuple[Arrays, Priors]:
    times, num_future = np.sort(sample.x[:, columns[0]])[::-1], size // 5
    _, firsts = np.unique(np.round((times[0] - times) / step * 1.2), return_index=True)
    latest = times[firsts][: None if len(firsts) < size - num_future else size // 2]
    first = min(times[-1], latest[-1] - (size - len(latest)) * step)
    earlier = np.linspace(first, latest[-1], size - num_future - len(latest), endpoint=False)
    # One step apart at first, and then ever further.
    ahead = np.arange(num_future) + np.geomspace(1, _FARTHEST_STEP, num_future) ** np.linspace(
        0, 1, num_future
    )
    knots = np.r_[earlier, latest[::-1], times[0] + step * ahead]
    return {"columns": columns, "knots": knots, "end": times[0], "step": step}, {
        "log_walk": [Normal(-7.0, 3.0)],
        "log_shock": [Normal(-5.0, 3.0)],
        "log_steps": [Normal(0.5, 1.5)],
    }


def _basis(arrays: Arrays, x: AnyArray) -> AnyArray:
    xp, knots = namespace(x), arrays["knots"]
    ramps = xp.clip((selected(arrays, x) - knots[:-1]) / xp.diff(knots), 0, 1)
    return -xp.diff(ramps, prepend=1.0, append=0.0)


def _parts(arrays: Arrays) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The covariance of the walk, which is zero at the end of training, and of the shocks."""
    xp, times = namespace(arrays["log_walk"]), (arrays["knots"] - arrays["end"]) / arrays["step"]
    gaps = np.abs(times[:, None] - times)
    lags = gaps * xp.exp(-arrays["log_steps"])
    walk = xp.exp(arrays["log_walk"]) * (np.abs(times[:, None]) + np.abs(times) - gaps) / 2
    return walk, xp.exp(arrays["log_shock"] - lags), lags


def _precision(arrays: Arrays) -> AnyArray:
    walk, shocks, _ = _parts(arrays)
    return namespace(walk).linalg.inv(walk + shocks + _JITTER * np.eye(len(walk)))


def _gradient(arrays: Arrays, slope: np.ndarray) -> Arrays:
    (walk, shocks, lags), precision = _parts(arrays), _precision(arrays)
    slope = -precision @ slope @ precision
    found = np.vdot(slope, walk), np.vdot(slope, shocks), np.vdot(slope, shocks * lags)
    return dict(zip(("log_walk", "log_shock", "log_steps"), found, strict=True))


EFFECT = SharedEffect(_build, _basis, _gradient, precision=_precision)
