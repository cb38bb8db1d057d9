"""Checks on a bound's arguments. Traced values cannot be checked."""

import numpy as np
from jax.typing import ArrayLike

from pacjax.data.devices import is_traced


def require_delta(delta: ArrayLike) -> None:
    """Refuse a failure probability outside (0, 1)."""
    if not is_traced(delta) and not np.all((np.asarray(delta) > 0) & (np.asarray(delta) < 1)):
        raise ValueError(
            f"delta={delta}, but it must lie strictly between 0 and 1: it is the probability that "
            "the bound is false. For 95% confidence, pass 0.05."
        )


def require_catoni_constant(**constants: object) -> None:
    """Refuse a C that is not above 1."""
    for name, value in constants.items():
        if not is_traced(value) and not np.all(np.asarray(value) > 1):
            raise ValueError(
                f"{name}={value}, but Catoni's constant must be above 1. Pass C, not ln C."
            )


def require_cover_weight(**weights: ArrayLike) -> None:
    """Refuse a chi below 1, which would count each variable more than once."""
    for name, value in weights.items():
        if not is_traced(value) and not np.all(np.asarray(value) >= 1):
            raise ValueError(
                f"{name}={value}, but a cover weighs at least 1, as for independent data. "
                "Take it from pacjax.certificates.cover_graph(...).weight."
            )


def require_unit_risk(risk: ArrayLike) -> None:
    """Refuse a risk that no loss in [0, 1] can have."""
    if not is_traced(risk) and not np.all((np.asarray(risk) >= 0) & (np.asarray(risk) <= 1)):
        raise ValueError(
            f"The risk is {risk}, but this bound is for a loss in [0, 1]. Use min(loss, M) / M "
            "with M fixed in advance, base.bounded_cross_entropy for labels, or bounds.ding for a "
            "loss with a known tail."
        )
