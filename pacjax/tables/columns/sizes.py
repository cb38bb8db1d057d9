"""The column that says how large each row is."""

import dataclasses
import logging

import numpy as np

from pacjax.data.wording import counted
from pacjax.tables.columns.column import Column
from pacjax.tables.files.table import Table

# By `fit`'s keyword: the role in the default, and the families that can go with it.
KEYWORDS = {
    "exposure": ("exposure", ("auto", "normal", "student", "positive", "count", "hurdle")),
    "trials": ("trials", ("auto", "count")),
    "weights": ("weight", ("auto", "normal", "student", "positive", "share")),
}
# float32 holds whole numbers of 24 bits.
MAX_TRIALS = 2**24

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Size:
    """Its keyword in `fit`, its column, and its divisor: the median, or one for trials."""

    keyword: str
    column: Column
    usual: float = 1.0

    @classmethod
    def learn(cls, table: Table, keyword: str, name: str, target: Column, family: str) -> "Size":
        """From the training rows that have a target."""
        if target.kind == "text":
            raise ValueError(
                f"`{keyword}` is for a target of numbers, and {target.name!r} is read as classes. "
                "Leave it out, or write the target as numbers."
            )
        if family not in (families := KEYWORDS[keyword][1]):
            raise ValueError(
                f"`{family=}` does not go with `{keyword}`. Choose from {', '.join(families)}."
            )
        found = cls(keyword, Column.learn(table, name, "number"))
        if not (values := found.encode(table)).any():
            raise ValueError(f"Every {name!r} in {table.source} is zero. Check `{keyword}`.")
        usual = 1.0 if keyword == "trials" else float(np.median(values[values > 0]))
        return dataclasses.replace(found, usual=usual)

    @property
    def role(self) -> str:
        """See `auto.sizes`."""
        return KEYWORDS[self.keyword][0]

    def encode(self, table: Table) -> np.ndarray:
        """Each row's, after checking it."""
        values, cure = self.column.values(table), "or drop the row."
        faults = {
            f"is missing, and `{self.keyword}` needs it in every row. Fill it in,": np.isnan(
                values
            ),
            f"is negative, which `{self.keyword}` cannot be. Correct it,": values < 0,
        }
        if self.keyword == "trials":
            faults["is no whole number of trials. Correct it,"] = values != np.round(values)
            faults[f"is over the limit of {MAX_TRIALS:,} trials. Split it,"] = values > MAX_TRIALS
        for problem, marked in faults.items():
            if marked.any():
                raise table.fault(self.column.name, marked, f"{problem} {cure}")
        return values / self.usual

    def observed(self, table: Table, target: Column) -> Table:
        """Without the rows of size zero, which say nothing, after checking the targets."""
        sizes, y, name = self.encode(table), target.values(table), self.column.name
        faults = {}
        if self.keyword == "trials":
            faults["is no count of successes. For a share, multiply it by the trials."] = (
                y != np.round(abs(y))
            )
            faults[f"is more successes than the row's {name!r}. Correct one of the two."] = (
                y > sizes
            )
        if self.keyword == "exposure":
            faults[f"cannot come from a {name!r} of zero. Correct one of the two."] = (
                sizes == 0
            ) & (y != 0)
        for problem, marked in faults.items():
            if marked.any():
                raise table.fault(target.name, marked, problem)
        if (is_empty := sizes == 0).any():
            log.warning(
                f"{table.source}: {counted(is_empty.sum(), 'row')} with a {name!r} of zero "
                f"(first at {table.first(is_empty)}), left out."
            )
        return table.keep(~is_empty)
