"""The values that the default's numeric target can take."""

import dataclasses
import logging

import numpy as np

from pacjax.auto.families import FAMILIES
from pacjax.data.wording import counted
from pacjax.tables.columns.column import Column
from pacjax.tables.files.table import Table

# A target this many times its spread from zero is centred, to keep its digits in float32.
_FAR = 10

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TargetRange:
    """What training says about a target's range.

    Attributes:
        family: A key of `FAMILIES`, or "auto" until one is chosen.
        low, high: The least and the largest target in training.
        origin: What is subtracted from the target. Most families need its zero to stay put.
    """

    family: str
    low: float
    high: float
    origin: float

    @classmethod
    def learn(cls, table: Table, target: Column, family: str) -> "TargetRange":
        """From a training table, all of whose targets the family must admit."""
        values = target.values(table)
        if (
            family != "auto"
            and (wrong := ~FAMILIES[family].admits(values) & ~np.isnan(values)).any()
        ):
            problem = f"is outside `{family=}`, which is for {FAMILIES[family].values}."
            raise table.fault(target.name, wrong, f"{problem} Correct it, or choose another.")
        is_far = abs(target.centre) > _FAR * target.spread and family in (
            "auto",
            "normal",
            "student",
            "ordinal",
        )
        return cls(
            family, float(np.nanmin(values)), float(np.nanmax(values)), target.centre * is_far
        )

    def note_strays(self, table: Table, target: Column) -> None:
        """Warn of targets that no prediction can reach."""
        if self.family == "auto" or not len(table):
            return
        family, values = FAMILIES[self.family], target.values(table)
        strays, unless = ~family.admits(values), ""
        for end, families in ((0, ("positive", "share")), (1, ("share",))):
            if self.family in families and end not in (self.low, self.high) and end in values:
                strays, unless = strays | (values == end), f", and met no {end} in training"
        if strays.any():
            log.warning(
                f"{table.source}: {counted(strays.sum(), 'row')} with a {target.name!r} that the "
                f"model takes for impossible, first {values[strays][0]:g} at "
                f"{table.first(strays)}. Its family, {self.family}, is for {family.values}"
                f"{unless}. Check such values: as a context, they lift that limit for their task."
            )

    def exact(self, ends: np.ndarray) -> np.ndarray:
        """Ends of intervals in the user's units. One at a limit gets back what float32 rounded."""
        found = ends + self.origin
        for limit in (self.low, self.high):
            found[ends == np.float32(limit - self.origin)] = limit
        return found
