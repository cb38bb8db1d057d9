"""The families of predictive distributions. Each turns a mean and a width into a distribution."""

from pacjax.auto.families import (
    binomial,
    count,
    hurdle,
    limits,
    normal,
    ordinal,
    positive,
    share,
    student,
)
from pacjax.auto.families.interface import UNLIMITED, Build, Family, Moments
from pacjax.auto.stack.context import Context
from pacjax.core.predictions import Regression
from pacjax.mixed.model import named
from pacjax.mixed.priors import Arrays

__all__ = ["DISTRIBUTIONS", "FAMILIES", "UNLIMITED", "Moments", "distribution"]

FAMILIES: dict[str, Family] = {
    "normal": normal.FAMILY,
    "student": student.FAMILY,
    "positive": positive.FAMILY,
    "count": count.FAMILY,
    "share": share.FAMILY,
    "hurdle": hurdle.FAMILY,
    "ordinal": ordinal.FAMILY,
}
# Saved models know these names.
DISTRIBUTIONS: dict[str, Build] = {
    "normal": normal.build,
    "clipped": normal.build_clipped,
    "positive": positive.build,
    "count": count.build_with_floor,
    "negative_binomial": count.build,
    "binomial": binomial.build,
    "share": share.build,
    "hurdle": hurdle.build,
    "ordinal": ordinal.build,
}


def distribution(part: Arrays, moments: Moments, context: Context | None = None) -> Regression:
    """`part` has one entry; see `mixed.model`. Its limits yield to a `context` that breaks them."""
    build, arrays = named(part, DISTRIBUTIONS)
    if context is None or part.keys() & {"normal", "binomial"}:
        return build(arrays, moments)
    loosened, is_broken = limits.standing(arrays, context, moments.mean)
    if "clipped" in part:
        return build(loosened, moments)
    if "firm" not in arrays:
        return build(arrays, moments)
    return limits.Either.of(
        is_broken, build(arrays, moments), normal.build_clipped(loosened, moments)
    )
