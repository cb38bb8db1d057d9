"""What a model remembers of its training tasks' parents, and how siblings inform each other."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import siblings
from pacjax.core.learner import Shared
from pacjax.data.naming import stored_fields
from pacjax.data.task_set import Rows
from pacjax.data.wording import listed
from pacjax.mixed.parents import Message
from pacjax.tables.columns.column import loosely
from pacjax.tables.files.table import NESTED
from pacjax.tables.model.seen import Seen, hash_names

# What is kept of a parent is a sum over its rows. With fewer, that would give some of them away.
_LEAST_TASKS, _LEAST_ROWS = 2, 5


def names_of(tasks: np.ndarray) -> np.ndarray:
    """The parents of the tasks of these names."""
    return np.array([loosely(name.partition(NESTED)[0]) for name in tasks], object)


def numbers_of(tasks: np.ndarray) -> np.ndarray:
    """The same, numbered from zero up."""
    return np.unique(names_of(tasks), return_inverse=True)[1]


@stored_fields(names="names", num_rows="num_rows", precision="precision", shift="shift")
class Parents(NamedTuple):
    """Those of the training tasks.

    Attributes:
        names: Their hashes, in order.
        num_rows: In each one's record.
        precision, shift: For each member and parent, the `Message` of its tasks.
    """

    names: np.ndarray
    num_rows: np.ndarray
    precision: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(cls, shared: Shared, rows: Rows, tasks: np.ndarray) -> "Parents":
        """From the rows and the names of the training tasks."""
        names, numbers, counts = np.unique(hash_names(names_of(tasks)), False, True, True)
        sent = siblings.sent(shared, rows)
        least = max(_LEAST_ROWS, sent[0].shift.shape[1] + 1)
        sizes = np.bincount(numbers, rows.sizes)
        is_kept = (counts >= _LEAST_TASKS) & (sizes >= least)
        totals = (one.summed(numbers, len(names), is_kept[numbers]) for one in sent)
        return cls(names, sizes * is_kept, *map(np.array, zip(*totals, strict=True)))

    def told(self, shared: Shared, contexts: Rows, tasks: np.ndarray, seen: Seen | None) -> Shared:
        """See `siblings.told`. Unless names were `seen` in fitting, all parents are new.

        Rows of training tasks take the place of as many in their parent's record, so that none
        counts twice, and later ones count.
        """
        numbers, (places, is_known) = numbers_of(tasks), self._places(tasks)
        if seen is None:
            return siblings.told(shared, contexts, numbers)
        given = np.bincount(numbers, contexts.sizes * seen.has_names(tasks))[numbers]
        kept = is_known * np.maximum(1 - given / np.maximum(self.num_rows[places], 1), 0)
        earlier = [
            Message(precision[places] * kept[:, None, None], shift[places] * kept[:, None])
            for precision, shift in zip(self.precision, self.shift, strict=True)
        ]
        return siblings.told(shared, contexts, numbers, earlier)

    def require_new(self, tasks: np.ndarray, source: str, within: str) -> None:
        """Refuse, for a guarantee, tasks whose siblings the model was fitted to."""
        if len(known := np.unique(names_of(tasks)[self._places(tasks)[1]])):
            raise ValueError(
                f"{source}: the model was trained on tasks of {within!r} {listed(known)}. Siblings "
                "inform each other, so a guarantee needs new parents. Keep whole ones out of fit "
                "or, if the equal names are a coincidence, pass `names_coincide=True`."
            )

    def _places(self, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hashes = hash_names(names_of(tasks))
        places = self.names.searchsorted(hashes).clip(max=len(self.names) - 1)
        return places, self.names[places] == hashes
