"""Names and counts in messages."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# A cell of free text must not flood a message.
_LONGEST = 80
# What a terminal obeys: control characters but the line feed, and those that reorder text.
_CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With a terminal's control characters spelt out, as in `repr`."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def listed(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    shown = ", ".join(repr(name[:_LONGEST]) if quoted else name for name in names[:most])
    return printable(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int | np.integer, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as indented lines, in columns."""
    rows = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'   '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
