"""What siblings share at one time, such as a storm over one region's shops.

A member takes it for each task's own, so single rows allow for it. Only sums over siblings need to
know that it is shared, and so it enters as a correlation between their draws.
"""

from typing import NamedTuple

import numpy as np


class Shocks(NamedTuple):
    """Of some rows.

    Attributes:
        correlation: Of two siblings' own errors at one time.
        tasks, moments: Each row's task, and a number for its parent and time.
        seed: That of the moments' values.
    """

    correlation: float
    tasks: np.ndarray
    moments: np.ndarray
    seed: int

    def at(self, rows: np.ndarray | slice, stream: int) -> "Shocks":
        """Of only these rows. Another `stream` gives independent values."""
        return Shocks(self.correlation, self.tasks[rows], self.moments[rows], self.seed + stream)

    def joined(self, normals: np.ndarray) -> np.ndarray:
        """`[rows, draws]` standard normals, now correlated between siblings, but not in a task."""
        if not self.correlation:
            return normals
        cells, places, counts = np.unique(
            np.c_[self.moments, self.tasks], False, True, True, axis=0
        )
        moments, of_cells = np.unique(cells[:, 0], return_inverse=True)
        generators = (np.random.default_rng([self.seed, moment]) for moment in moments)
        common = np.array([one.standard_normal(normals.shape[1], np.float32) for one in generators])
        roots, order = np.sqrt(counts, dtype=np.float32)[:, None], places.ravel().argsort()
        own = np.add.reduceat(normals[order], counts.cumsum() - counts) / roots
        change = (
            self.correlation**0.5 * common[of_cells] + ((1 - self.correlation) ** 0.5 - 1) * own
        )
        return normals + (change / roots)[places.ravel()]


def correlation(
    errors: np.ndarray, tasks: np.ndarray, parents: np.ndarray, times: np.ndarray, sets: np.ndarray
) -> float:
    """From standardised prediction errors. Those of different `sets` are not compared.

    What the tasks of all parents share at one time, the members know already.
    """
    cells, places = np.unique(np.c_[sets, parents, times, tasks], return_inverse=True, axis=0)
    errors = np.bincount(places.ravel(), errors) / np.bincount(places.ravel()) ** 0.5

    def pairs(*columns: int) -> np.ndarray:
        """Of cells that agree in these, the sum of their errors' products and their number."""
        groups = np.unique(cells[:, [0, *columns]], return_inverse=True, axis=0)[1].ravel()
        return np.array([np.sum(np.bincount(groups, a) ** 2) for a in (errors, None)])

    alone, at_once = pairs(2, 3), pairs(1, 2)
    both, others = at_once - alone, pairs(2) - at_once
    known = max(others[0], 0) / max(others[1], 1)
    if not both[1] or (rest := alone[0] / alone[1] - known) <= 0:
        return 0.0
    return float(np.clip((both[0] / both[1] - known) / rest, 0, 1))
