"""How one column becomes numbers. What is learned here comes from the training table alone."""

import collections
import dataclasses
import logging
import re

import numpy as np
import pandas as pd

from pacjax.data.wording import counted, listed
from pacjax.tables.columns.dates import from_days, to_days
from pacjax.tables.columns.values import BOOLEAN, NUMBER, is_missing, to_numbers
from pacjax.tables.files.table import Table, fold, matches

MAX_CATEGORIES = 1_000
UNSEEN, MISSING = -1, -2
# One gap in a column of codes makes pandas write the others as 1.0, 2.0 and so on.
_WHOLE = r"^(-?\d+)[.,]0$"

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Column:
    """One column's encoding.

    Attributes:
        kind: "number", "date" or "text".
        centre: The median, subtracted in float64 so that a large offset costs no precision.
        spread: The range of the training values, or zero if they differ by rounding alone.
        notation: The decimal mark or date order in training, which settles a later ambiguity.
        categories: For text, each category's share of the filled cells.
        has_gaps: Whether cells were missing in training. If so, one more input marks them.
    """

    name: str
    kind: str
    centre: float = 0.0
    spread: float = 0.0
    notation: str = ""
    categories: dict[str, float] = dataclasses.field(default_factory=dict)
    has_gaps: bool = False

    @classmethod
    def learn(cls, table: Table, name: str, kind: str) -> "Column":
        """The encoding of a training table's column."""
        if kind == "text":
            return cls._learn_text(table, name)
        values, notation = (to_days if kind == "date" else to_numbers)(table, name, "")
        table.parsed[name, kind, notation] = values
        filled = values[~np.isnan(values)]
        if not len(filled):
            return cls(name, kind)
        centre, spread = float(np.median(filled)), float(np.ptp(filled))
        spread *= spread > 1e-12 * abs(centre)
        return cls(name, kind, centre, spread, notation, has_gaps=len(filled) < len(values))

    @classmethod
    def _learn_text(cls, table: Table, name: str) -> "Column":
        cells = table.text(name)
        filled = cells[~is_missing(cells)]
        if len(filled) and matches(filled, BOOLEAN).all():
            filled = filled.str.capitalize()
        elif len(filled) and matches(filled, NUMBER).all():
            filled = filled.str.replace(_WHOLE, r"\1", regex=True)
        else:
            # Among words, "NA" and "none" are words too.
            filled = cells[cells != ""]
        shares = filled.value_counts(normalize=True)
        if len(shares) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has {len(shares):,} different texts, over the limit of "
                f"{MAX_CATEGORIES:,} categories. If it is a row id or free text, leave it out with "
                "--exclude."
            )
        categories = {text: float(shares[text]) for text in sorted(shares.index, key=_sort_key)}
        return cls(name, "text", categories=categories, has_gaps=0 < len(filled) < len(cells))

    @property
    def width(self) -> int:
        """The number of inputs that it becomes."""
        return (len(self.categories) or 1) + self.has_gaps

    @property
    def is_constant(self) -> bool:
        """Whether training saw a single value, or none."""
        return not (self.spread or self.width > 1)

    def values(self, table: Table) -> np.ndarray:
        """The numbers, or the dates as days, with NaN where they are missing."""
        if (key := (self.name, self.kind, self.notation)) not in table.parsed:
            parse = to_days if self.kind == "date" else to_numbers
            table.parsed[key] = parse(table, self.name, self.notation)[0]
        return table.parsed[key]

    def codes(self, table: Table) -> np.ndarray:
        """Each text's place among the categories, or `UNSEEN` or `MISSING`."""
        exact = {name: i for i, name in enumerate(self.categories)}
        # Where training tells "AA" from "Aa", "aa" is neither.
        alike = collections.Counter(map(loosely, exact))
        folded = {loosely(name): i for name, i in exact.items() if alike[loosely(name)] == 1}
        if list(exact) in (["False", "True"], ["0", "1"]):
            folded = {"false": 0, "0": 0, "true": 1, "1": 1}
        index, texts = pd.factorize(table.text(self.name))
        otherwise = np.where(is_missing(pd.Series(texts)), MISSING, UNSEEN)
        pairs = zip(texts, otherwise, strict=True)
        codes = [exact.get(text, folded.get(loosely(text), code)) for text, code in pairs]
        return np.array(codes, np.int32)[index]

    def missing(self, table: Table) -> np.ndarray:
        """Which cells are missing."""
        return self.codes(table) == MISSING if self.kind == "text" else np.isnan(self.values(table))

    def note_far(self, table: Table) -> None:
        """Warn of values far from any in training."""
        if (
            self.spread
            and (far := np.abs(self.values(table) - self.centre) > 10 * self.spread).any()
        ):
            log.warning(
                f"{table.source}: {counted(far.sum(), 'row')} with a {self.name!r} far outside its "
                f"range in training, first at {table.first(far)}. Check the units."
            )

    def encode(self, table: Table) -> np.ndarray:
        """`[rows, width]`. Text is one-hot. What is missing or unseen gets the typical value."""
        if self.kind == "text":
            codes = self.codes(table)
            self._count_unseen(table, codes == UNSEEN)
            average = list(self.categories.values()) or [0.0]
            vectors = np.vstack([np.eye(len(average)), average]).astype(np.float32)
            x, missing = vectors[np.maximum(codes, -1)], codes == MISSING
        else:
            self.note_far(table)
            values = self.values(table) - self.centre
            missing = np.isnan(values)
            x = np.where(missing | (not self.spread), 0, values)[:, None]
        self._count_missing(table, missing)
        return np.column_stack([x, missing]) if self.has_gaps else x

    def describe(self, value: float) -> str:
        """A number, or a number of days as a date."""
        if self.kind == "date":
            return str(from_days(np.array(value)).astype("datetime64[D]"))
        return f"{value:.6g}"

    def _count_unseen(self, table: Table, unseen: np.ndarray) -> None:
        if unseen.any():
            log.warning(
                f"{table.source}: {counted(unseen.sum(), 'row')} with a {self.name!r} unseen in "
                f"training ({listed(table.text(self.name)[unseen].unique())}), treated as the "
                "average category."
            )

    def _count_missing(self, table: Table, missing: np.ndarray) -> None:
        if missing.any() and not self.is_constant:
            filler = f"the training median, {self.describe(self.centre)}"
            log.warning(
                f"{table.source}: {missing_cells(table, self.name, missing)}, filled with "
                f"{'the average category' if self.categories else filler}."
            )

    def __str__(self) -> str:
        if self.kind == "text":
            count = len(self.categories)
            detail = f"{count:,} categor{'y' if count == 1 else 'ies'}"
            detail += f" ({listed(self.categories, 5)})" if count else ""
        else:
            detail = f"median {self.describe(self.centre)}"
        notation = {",": "decimal comma", ".": ""}.get(self.notation, self.notation)
        notes = [notation, "gaps marked" * self.has_gaps, "constant, so ignored" * self.is_constant]
        return f"{self.name}: {', '.join(filter(None, [self.kind, detail, *notes]))}"


def loosely(text: str) -> str:
    """A name without differences of case or spacing, or a whole number without its ".0"."""
    return re.sub(_WHOLE, r"\1", fold(text))


def missing_cells(table: Table, name: str, missing: np.ndarray) -> str:
    """How many cells of a column are missing, how they were written, and where the first is."""
    words = [word for word in table.keep(missing).text(name).unique() if word]
    written = f"; some read {listed(words, 4)}" if words else ""
    where = f"first at {table.first(missing)}{written}"
    return f"{counted(missing.sum(), 'row')} with {name!r} missing ({where})"


def _sort_key(text: str) -> tuple[int, str, str]:
    """Whole numbers by size, and then words by the alphabet."""
    return len(text) if text.isdecimal() else 2**31, fold(text), text
