"""Names and counts in messages."""

from collections.abc import Iterable, Sequence

import numpy as np

# A cell of free text must not flood a message.
_LONGEST = 80


def listed(names: Iterable[str], most: int = 5, *, quoted: bool = True) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    shown = ", ".join(repr(name[:_LONGEST]) if quoted else name for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int | np.integer, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as indented lines, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'   '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
