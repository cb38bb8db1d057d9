"""Learning the levels of `crossed` effects from all training tasks, by belief propagation.

In training, such a column numbers the pairs of a task and a level, and a pair's entry is what all
other tasks say of that level. So no task is fitted or scored on an estimate made from its own rows.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pacjax.core.arrays import column_squares, matvec
from pacjax.mixed import model as mixed
from pacjax.mixed import solving
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Sites
from pacjax.mixed.model import named
from pacjax.mixed.priors import Arrays
from pacjax.mixed.training import Tasks

_VARIANCES = np.geomspace(1e-5, 10, 80)[:, None]
# Tasks that each have few levels would otherwise overshoot together.
_DAMPING = 0.8


class Pairs(NamedTuple):
    """Of one column: each row's pair, each pair's level, and the number of levels."""

    of_row: np.ndarray
    levels: np.ndarray
    num_levels: int

    @classmethod
    def of(cls, codes: np.ndarray, owners: np.ndarray, count: int) -> "Pairs":
        """From each row's code and task."""
        both = (owners.astype(int) << 32) + codes.astype(int)
        pairs, of_row = np.unique(both, return_inverse=True)
        return cls(of_row, pairs.astype(np.int32).clip(0), count)


class Beliefs(NamedTuple):
    """So far.

    Attributes:
        pairs, messages: By column. A message is each pair's precision, and that times its mean.
        sites: Of each block of tasks, by its position.
    """

    pairs: Mapping[int, Pairs]
    messages: Mapping[int, np.ndarray] = {}
    sites: Mapping[int, Sites] = {}

    def updated(self, model: Arrays, blocks: Iterable[Tasks]) -> "Beliefs":
        """After one pass over the tasks."""
        model, sites = model | {"root": model["root"][:, :0]}, {}
        likelihood, arrays = named(model["likelihood"], LIKELIHOODS)
        found = {column: np.zeros((2, len(one.levels))) for column, one in self.pairs.items()}
        for i, (x, y, size, mask, _) in enumerate(blocks):
            rows = mixed.prior(model, x)
            own = self.sites.get(i) or likelihood.start(arrays, y, size)
            mask, noise = mask & likelihood.observes(arrays, y), own.scales * rows.noise
            root = solving.whiten(mixed.gram(model["effects"], rows), noise + own.variances, mask)
            whitened = matvec(root, own.values - rows.inputs.mean)
            fit = solving.residuals(root, whitened, rows.noise, mask)
            sites[i] = likelihood.refine(arrays, y, size, own, fit)
            for column, tables in _tables(model["effects"]):
                pairs = x[..., column].astype(int)
                is_same = 1.0 * (pairs[..., None] == pairs[..., None, :])
                precision = column_squares(root @ is_same)
                shift = matvec(is_same, fit.weighted) + precision * tables["means"][pairs]
                unexplained = np.maximum(1 - precision * tables["variances"][pairs], 1e-6)
                found[column][:, pairs] = np.stack([precision, shift]) / unexplained
        for column, old in self.messages.items():
            found[column] = old + _DAMPING * (found[column] - old)
        return self._replace(messages=found, sites=sites)

    def applied(self, effects: list[Arrays], *, to_pairs: bool) -> list[Arrays]:
        """The effects with an entry for each pair, or else for each level."""
        found = {}
        for column, tables in _tables(effects):
            (_, levels, count), messages = self.pairs[column], self.messages[column]
            messages = messages * (levels > 0)
            precision, shift = totals = np.array([np.bincount(levels, a, count) for a in messages])
            narrowing = 1 + _VARIANCES * precision
            evidences = np.sum(_VARIANCES * shift**2 / narrowing - np.log(narrowing), axis=1)
            precision, shift = totals[:, levels] - messages if to_pairs else totals
            variances = 1 / (1 / _VARIANCES[evidences.argmax()] + precision)
            found[id(tables)] = tables | {"means": shift * variances, "variances": variances}
        return [{name: found.get(id(a), a) for name, a in part.items()} for part in effects]


def _tables(effects: list[Arrays]) -> list[tuple[int, Arrays]]:
    return [(int(p["crossed"]["columns"][0]), p["crossed"]) for p in effects if "crossed" in p]
