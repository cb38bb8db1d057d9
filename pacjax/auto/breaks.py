"""A series whose level has jumped, as after a shop's move, is forecast from its rows since then.

No normal prior expects that, so all members would take the jump for noise, and return to the old
level. This is for models of calendar time, which predict on the host.
"""

import functools
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.auto import predicting
from pacjax.data import Data
from pacjax.mixed.posterior import Adapted

# Of the members' median t statistic for a step. Two rows alone may be a promotion.
_THRESHOLD, _LEAST_AFTER, _LEAST_BEFORE = 5.0, 3, 8


def around(posterior: predicting.Posterior, data: Data, x: np.ndarray, usual: Any) -> Any:
    """The `usual` prediction at `x`, but for a series with a jump, that from a row's own side."""
    model, starts = posterior.model, _starts(posterior.adapted, data.mask)[:, None]
    if not starts.any():
        return usual
    time, is_after = int(model["roles"]["time"]), np.arange(data.mask.shape[1]) >= starts
    is_later = (x[..., time] >= np.take_along_axis(data.x[..., time], starts, 1))[..., None]
    for side, wanted in ((is_after, is_later), (~is_after, ~is_later)):
        if (wanted := wanted & (starts[..., None] > 0)).any():
            own = predicting.predict(
                predicting.adapt(model, data._replace(mask=data.mask & side)), x
            )
            usual = trees.map(functools.partial(np.where, wanted), own, usual)
    return usual


def _starts(adapted: list[Adapted], mask: np.ndarray) -> np.ndarray:
    """For each task, whose rows are in time order, the first after a jump, or else zero."""
    statistics, size = [], mask.sum(axis=-1, keepdims=True)
    for _, solution, _ in adapted:
        steps = np.cumsum(solution.root[..., ::-1], axis=-1)[..., ::-1]
        explained = (solution.whitened[:, None] @ steps)[:, 0] ** 2
        explained /= np.einsum("trs,trs->ts", steps, steps) + 1e-300
        rest = np.sum(solution.whitened**2, axis=-1, keepdims=True) - explained
        statistics.append(explained / np.maximum(rest / np.maximum(size - 1, 1), 1e-2))
    places = np.arange(mask.shape[-1])
    is_possible = (places >= _LEAST_BEFORE) & (places <= size - _LEAST_AFTER)
    found = np.median(statistics, axis=0) * is_possible
    return found.argmax(axis=-1) * (found.max(axis=-1) > _THRESHOLD**2)
