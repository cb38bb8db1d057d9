"""Ragged tasks as padded blocks in float64, for work on the host beyond `predict_tasks`."""

from collections.abc import Iterator

import numpy as np

from pacjax.data import Data
from pacjax.data.task_set import Rows

_BLOCK_VALUES = 2**21


def similar(*parts: Rows) -> Iterator[np.ndarray]:
    """The tasks with rows in the last part, in groups whose parts are each of similar sizes."""
    octaves = [np.frexp(np.maximum(part.sizes, 4) - 1)[1] for part in parts]
    kinds, wanted = np.unique(octaves, axis=1, return_inverse=True)[1].ravel(), parts[-1].sizes > 0
    for kind in np.unique(kinds[wanted]):
        ids = np.flatnonzero((kinds == kind) & wanted)
        width = sum(int(part.sizes[ids].max()) for part in parts)
        most = max(_BLOCK_VALUES // (width * (width + 1000)), 1)
        yield from np.array_split(ids, -(-len(ids) // most))


def padded(rows: Rows, ids: np.ndarray) -> tuple[Data, np.ndarray]:
    """These tasks, and the places of their rows."""
    (x, y, mask), places = rows.window(ids, max(int(rows.sizes[ids].max()), 1))
    return Data(x.astype(float), y.astype(float), mask), places
