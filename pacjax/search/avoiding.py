"""Where not to try next, for reasons that the order of the results does not show."""

import numpy as np
import scipy.special

from pacjax.core.arrays import host_whitener
from pacjax.search import space

# Factors on the distances in `Points.plain`: for a region of failures, and about a running trial.
_FAILING_PACE, _RUNNING_PACE = 1.5, 8.0
_NOISE = 0.1


def log_clear_of_failures(new: np.ndarray, finished: np.ndarray, results: np.ndarray) -> np.ndarray:
    """The log chance of each new point not to tie with the worst result, if several trials do.

    Crashes, or yields of zero, have no order among them, and so could never overrule the prior. A
    Gaussian process is fitted to where they lie. A single one may be an accident.
    """
    has_failed = results == results.min(initial=np.inf)
    if has_failed.sum() < 2:
        return np.zeros(len(new))
    new, finished = _FAILING_PACE * new, _FAILING_PACE * finished
    root = host_whitener(space.kernel(finished, finished) + _NOISE * np.eye(len(finished)))
    projected = root @ space.kernel(finished, new)
    deviation = np.sqrt(1 - np.sum(projected**2, axis=0)) / 2
    return scipy.special.log_ndtr((0.5 - (root @ has_failed) @ projected) / deviation)


def chance_to_hold(new: np.ndarray, tried: np.ndarray, values: np.ndarray) -> np.ndarray:
    """That a constraint is at most zero at each new point of the unit cube, under a GP."""

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return 1 + 4 * (a - 0.5) @ (b - 0.5).T + space.kernel(2 * a, 2 * b)

    reach = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    root = host_whitener(kernel(tried, tried) + 1e-3 * np.eye(len(tried)))
    projected, whitened = root @ kernel(tried, new), root @ np.clip(values / reach, -1, 1)
    variance = 2.001 + 4 * np.sum((new - 0.5) ** 2, axis=1) - np.sum(projected**2, axis=0)
    return scipy.special.ndtr(
        -(whitened @ projected) / np.sqrt(variance * np.mean(whitened**2) + 1e-9)
    )


def log_clear_of_running(new: np.ndarray, running: np.ndarray) -> np.ndarray:
    """A penalty on near copies of running trials, which only luck could make better than those."""
    nearness = space.kernel(_RUNNING_PACE * running, _RUNNING_PACE * new).max(axis=0, initial=0)
    return np.log(1 + 1e-9 - nearness)
