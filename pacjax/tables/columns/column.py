"""How one column becomes numbers. What is learned here comes from the training table alone."""

import collections
import dataclasses
import functools
import logging
import re
from collections.abc import Iterable

import numpy as np

from pacjax.data.wording import counted, listed
from pacjax.tables.columns.dates import from_days, on_the_clock, to_days, zone_of
from pacjax.tables.columns.notation import GAPS, Parsed
from pacjax.tables.columns.numbers import BOOLEAN, NUMBER, to_numbers
from pacjax.tables.files.cells import fold, matches
from pacjax.tables.files.table import Table

MAX_CATEGORIES, MAX_INDICATORS = 5_000, 1_000
# The default holds a column of more categories as codes.
MOST_UNCODED = 200
UNSEEN, MISSING = -1, -2
# One gap in a column of codes makes pandas write the others as 1.0, 2.0 and so on.
_WHOLE = re.compile(r"^(-?\d+)[.,]0$")
_ZERO_DECIMALS = re.compile(r"^(-?\d+)(?:\.0+|,00?)$")

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Column:
    """One column's encoding.

    Attributes:
        kind: "number", "date" or "text".
        centre: The median, subtracted in float64 so that a large offset costs no precision.
        spread: The range of the training values, or zero if they differ by rounding alone.
        notation: The decimal mark, or the dates' order or format, in training. It settles a later
            ambiguity.
        categories: For text, each category's share of the filled cells.
        has_gaps: Whether cells were missing in training. If so, one more input marks them.
        sign: The per cent or currency sign of its numbers in training.
        zone: The time zone of a calendar's dates. Its cycles follow the clocks there.
        is_coded: Whether it has no inputs, since its `marks` hold its categories.
    """

    name: str
    kind: str
    centre: float = 0.0
    spread: float = 0.0
    notation: str = ""
    categories: dict[str, float] = dataclasses.field(default_factory=dict)
    has_gaps: bool = False
    sign: str = ""
    zone: str = ""
    is_coded: bool = False

    @classmethod
    def learn(cls, table: Table, name: str, kind: str) -> "Column":
        """The encoding of a training table's column."""
        if kind == "text":
            return cls._learn_text(table, name)
        values, notation, sign = found = cls(name, kind).parse(table)
        table.remember((name, kind, notation), lambda: found)
        filled = values[~np.isnan(values)]
        if not len(filled):
            return cls(name, kind)
        centre, spread = float(np.median(filled)), float(np.ptp(filled))
        spread *= spread > 1e-12 * abs(centre)
        return cls(name, kind, centre, spread, notation, {}, len(filled) < len(values), sign)

    @classmethod
    def _learn_text(cls, table: Table, name: str) -> "Column":
        codes, texts = table.levels(name)
        counts = dict(zip(texts, np.bincount(codes).tolist(), strict=True))
        filled = [text for text in texts if text.lower() not in GAPS]
        if filled and matches(filled, BOOLEAN).all():
            spellings = {text: text.capitalize() for text in filled}
        elif filled and matches(filled, NUMBER).all():
            spellings = {text: _WHOLE.sub(r"\1", text) for text in filled}
        else:
            # Among words, "NA" and "none" are words too.
            spellings = {text: text for text in texts if text}
        sizes = collections.Counter[str]()
        for text, category in spellings.items():
            sizes[category] += counts[text]
        if len(sizes) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has {len(sizes):,} different texts, over the limit of "
                f"{MAX_CATEGORIES:,} categories. Merge some, or leave the column out with "
                "`exclude`."
            )
        total = sizes.total()
        categories = {text: sizes[text] / total for text in sorted(sizes, key=_sort_key)}
        return cls(name, "text", categories=categories, has_gaps=0 < total < len(table))

    @property
    def width(self) -> int:
        """The number of inputs that it becomes."""
        return 0 if self.is_coded else (len(self.categories) or 1) + self.has_gaps

    @property
    def is_constant(self) -> bool:
        """Whether training saw a single value, or none."""
        return not (self.spread or self.width != 1)

    def parse(self, table: Table) -> Parsed:
        """A column of numbers or dates, with the notation that it turned out to have."""
        parse = to_days if self.kind == "date" else to_numbers
        key = self.name, self.kind, self.notation
        return table.remember(key, lambda: parse(table, self.name, self.notation))

    def values(self, table: Table) -> np.ndarray:
        """The numbers, or the dates as days, with NaN where they are missing."""
        values, _, sign = self.parse(table)
        # An amount is the same without its currency, but 12 could be 12% or 1200%.
        clash = sign != self.sign and ("%" in (sign, self.sign) or (sign and self.sign))
        if clash and (filled := ~np.isnan(values)).any():
            before = f"had the sign {self.sign}" if self.sign else f"had no sign {sign}"
            problem = f"may be in another unit: in training, the column {before}. Write it alike."
            raise table.fault(self.name, filled, problem)
        return (
            on_the_clock(values, self.zone) if self.zone and zone_of(table, self.name) else values
        )

    def codes(self, table: Table) -> np.ndarray:
        """Each text's place among the categories, or `UNSEEN` or `MISSING`."""
        (exact, folded), (index, texts) = self._places, table.levels(self.name)

        def nearest(text: str) -> int:
            found = folded.get(loosely(text), MISSING if text.lower() in GAPS else UNSEEN)
            # A stored category can have the apostrophe that guarded a CSV's cell, as in '+salt.
            return exact.get(f"'{text}", found)

        return np.array([exact[t] if t in exact else nearest(t) for t in texts], np.int32)[index]

    @functools.cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int]]:
        """Of the categories, by their exact and by their loose spellings."""
        exact = {name: i for i, name in enumerate(self.categories)}
        if list(exact) in (["False", "True"], ["0", "1"]):
            return exact, {"false": 0, "0": 0, "true": 1, "1": 1}
        # Where training tells "AA" from "Aa", "aa" is neither.
        alike = collections.Counter(map(loosely, exact))
        return exact, {loosely(name): i for name, i in exact.items() if alike[loosely(name)] == 1}

    def missing(self, table: Table) -> np.ndarray:
        """Which cells are missing."""
        return self.codes(table) == MISSING if self.kind == "text" else np.isnan(self.values(table))

    def note_far(self, table: Table, centred: np.ndarray) -> None:
        """Warn of values far from any in training."""
        if self.spread and (far := np.abs(centred) > 10 * self.spread).any():
            log.warning(
                f"{table.source}: {counted(far.sum(), 'row')} with a {self.name!r} far outside its "
                f"range in training, first at {table.first(far)}. Check the units."
            )

    def encode(self, table: Table) -> np.ndarray:
        """`[rows, width]`. Text is one-hot. What is missing or unseen gets the typical value."""
        if self.kind == "text":
            codes = self.codes(table)
            self._count_unseen(table, codes == UNSEEN)
            if self.is_coded:
                return np.zeros((len(codes), 0))
            x = np.zeros((len(codes), len(self.categories) or 1), np.float32)
            x[np.arange(len(codes)), np.maximum(codes, 0)] = 1
            x[codes < 0], missing = list(self.categories.values()) or 0, codes == MISSING
        else:
            values = self.values(table) - self.centre
            self.note_far(table, values)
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
                f"training ({listed(table.keep(unseen).levels(self.name).texts)}), treated as the "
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
        sign = {"": "", "%": "per cent, so 12% is 0.12"}.get(self.sign, f"in {self.sign}")
        notes = [
            notation,
            sign,
            "gaps marked" * self.has_gaps,
            "constant, so ignored" * self.is_constant,
        ]
        return f"{self.name}: {', '.join(filter(None, [self.kind, detail, *notes]))}"


def loosely(text: str) -> str:
    """A name without differences of case or spacing, or a whole number without its ".0"."""
    return _WHOLE.sub(r"\1", fold(text))


def require_one_spelling(names: dict[str, str], among: Iterable[str] | None = None) -> None:
    """Refuse tasks such as "308" and "308.0", or "n1" and "N1", which may be one or two.

    Args:
        names: Each task's name, and what messages call the table that has it.
        among: If given, only the twins of these names matter.
    """
    spellings = collections.defaultdict(list)
    for name in names:
        spellings[_ZERO_DECIMALS.sub(r"\1", fold(name))].append(name)
    wanted = set(names if among is None else among)
    if twins := [alike for alike in spellings.values() if alike[1:] and wanted & set(alike)]:
        one, other = twins[0][:2]
        second = "" if names[one] == names[other] else f"{names[other]} has "
        more = f", with {counted(len(twins) - 1, 'more such pair')}" if twins[1:] else ""
        raise ValueError(
            f"{names[one]} has a task {one!r} and {second}{other!r}{more}. Spell them alike if "
            "they are one task, or rename one if not."
        )


def missing_cells(table: Table, name: str, missing: np.ndarray) -> str:
    """How many cells of a column are missing, how they were written, and where the first is."""
    words = [word for word in table.keep(missing).levels(name).texts if word]
    written = f"; some read {listed(words, 4)}" if words else ""
    where = f"first at {table.first(missing)}{written}"
    return f"{counted(missing.sum(), 'row')} with {name!r} missing ({where})"


def _sort_key(text: str) -> tuple[int, str, str]:
    """Whole numbers by size, and then words by the alphabet."""
    return len(text) if text.isdecimal() else 2**31, fold(text), text
