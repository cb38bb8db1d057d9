"""The families of predictive distributions. Each turns a mean and a width into a distribution."""

from pacjax.auto.families import count, normal, positive, share, student
from pacjax.auto.families.interface import UNLIMITED, Build, Family

__all__ = ["FAMILIES", "SHAPES", "UNLIMITED"]

FAMILIES: dict[str, Family] = {
    "normal": normal.FAMILY,
    "student": student.FAMILY,
    "positive": positive.FAMILY,
    "count": count.FAMILY,
    "share": share.FAMILY,
}
# Saved models know these names.
SHAPES: dict[str, Build] = {
    "normal": normal.build,
    "clipped": normal.build_clipped,
    "positive": positive.build,
    "count": count.build,
    "share": share.build,
}
