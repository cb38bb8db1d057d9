"""The families of predictive distributions. Each turns a mean and a width into a distribution."""

from pacjax.auto.families import count, normal, positive, share, student
from pacjax.auto.families.interface import UNLIMITED, Build, Family
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.model import named
from pacjax.mixed.priors import Arrays

__all__ = ["DISTRIBUTIONS", "FAMILIES", "UNLIMITED", "distribution"]

FAMILIES: dict[str, Family] = {
    "normal": normal.FAMILY,
    "student": student.FAMILY,
    "positive": positive.FAMILY,
    "count": count.FAMILY,
    "share": share.FAMILY,
}
# Saved models know these names.
DISTRIBUTIONS: dict[str, Build] = {
    "normal": normal.build,
    "clipped": normal.build_clipped,
    "positive": positive.build,
    "count": count.build,
    "share": share.build,
}


def distribution(part: Arrays, mean: AnyArray, std: AnyArray) -> Regression:
    """For rows with these `[rows, 1]` means and widths. `part` has one entry; see `mixed.model`."""
    build, arrays = named(part, DISTRIBUTIONS)
    return build(arrays, mean, std * arrays["widths"])
