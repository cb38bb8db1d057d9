"""Where not to try next, for reasons that the order of the results does not show."""

import numpy as np
import scipy.special

from pacjax.inference.factoring import host_whitener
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


def log_clear_of_running(new: np.ndarray, running: np.ndarray) -> np.ndarray:
    """A penalty on near copies of running trials, which only luck could make better than those."""
    nearness = space.kernel(_RUNNING_PACE * running, _RUNNING_PACE * new).max(axis=0, initial=0)
    return np.log(1 + 1e-9 - nearness)
