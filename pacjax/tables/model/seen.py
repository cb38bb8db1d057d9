"""Refusing a table's tasks if a model has seen them, or if they repeat each other."""

import logging

import numpy as np

from pacjax.certificates.seen import Hashes
from pacjax.data.encoded import hashes_of
from pacjax.data.wording import counted, listed
from pacjax.tables.columns.column import loosely
from pacjax.tables.columns.schema import Grouped

FITTED = "trained or validated"

log = logging.getLogger(__name__)


class Seen(Hashes):
    """The `Hashes` of a table's tasks."""

    __slots__ = ()

    @classmethod
    def of(cls, grouped: Grouped) -> "Seen":
        """From the names and the encoded rows."""
        values = np.concatenate([grouped.x, grouped.y[:, None]], axis=1, dtype="<f4")
        # This turns -0.0 into 0.0.
        values += 0.0
        names = hash_names(grouped.names)
        owners = np.repeat(np.arange(len(names), dtype=np.int32), grouped.sizes)
        return cls(names, hashes_of(row.tobytes() for row in values), owners)

    @classmethod
    def to_keep(cls, grouped: Grouped) -> "Seen":
        """What a model may remember of these tasks."""
        return cls.of(grouped).shortened(grouped.y)

    def has_names(self, names: np.ndarray) -> np.ndarray:
        """Which names are those of these tasks."""
        return np.isin(hash_names(names), self.names)


def require_fresh(
    grouped: Grouped,
    source: str,
    known: dict[str, Seen],
    *,
    names_coincide: bool,
    rows_coincide: bool,
) -> None:
    """Refuse tasks that are no new and independent evidence.

    Args:
        known: The tasks that a model has seen, by what it did with them, such as "calibrated".
    """
    new = Seen.of(grouped)
    for use, seen in known.items():
        for what, waived, same in (
            ("rows", rows_coincide, seen.same_rows),
            ("names", names_coincide, seen.same_names),
        ):
            if not waived and (found := same(new)).any():
                twins = new.num_twins if what == "rows" else 0
                hint = f" Among these tasks, too, {twins:,} equal another." if twins else ""
                raise ValueError(
                    f"{found.sum():,} of the {len(found):,} tasks in {source} have the {what} of "
                    f"tasks that the model was {use} on ({listed(grouped.names[found])}), so they "
                    f"prove nothing about new ones. Use tasks kept out of that or, if the equal "
                    f"{what} are a coincidence, pass `{what}_coincide=True`.{hint}"
                )
    if not rows_coincide and (again := new.repeats()).any():
        raise ValueError(
            f"{again.sum():,} of the {len(again):,} tasks in {source} repeat another of them "
            f"({listed(grouped.names[again])}), and would count as independent evidence. Keep "
            "each task once or, if that is a coincidence, pass `rows_coincide=True`."
        )


def without_twins(grouped: Grouped, source: str) -> Grouped:
    """Each task once. A copy under another name would be predicted from its original."""
    starts = np.cumsum(grouped.sizes) - grouped.sizes
    # Rows are hashed one by one, which most tables can be spared.
    totals = np.add.reduceat(grouped.y.astype(np.float32).view(np.uint32).astype(int), starts)
    if len(np.unique(totals)) == len(totals) or not (again := Seen.of(grouped).repeats()).any():
        return grouped
    log.warning(
        f"{source}: {counted(again.sum(), 'task')} left out as exact copies of others "
        f"({listed(grouped.names[again])}). If they are real, add a column that tells them apart."
    )
    return grouped.of_tasks(~again)


def require_new_groups(groups: np.ndarray, source: str, calibrated: np.ndarray) -> None:
    """Refuse groups whose names are among those hashes."""
    names = np.unique(groups).astype(object)
    if (found := np.isin(hash_names(names), calibrated)).any():
        raise ValueError(
            f"{found.sum():,} of the {len(found):,} groups in {source} have the names of groups "
            f"that the model was calibrated on ({listed(names[found])}), so they prove nothing "
            "about new ones. Keep whole groups out of that or, if the equal names are a "
            "coincidence, pass `names_coincide=True`."
        )


def hash_names(names: np.ndarray) -> np.ndarray:
    """Without differences of case or spacing."""
    return hashes_of(loosely(name).encode() for name in names)
