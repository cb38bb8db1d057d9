"""What a rule for departures provides."""

from collections.abc import Callable
from typing import NamedTuple

from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import Residuals, Sites


class Departures(NamedTuple):
    """Both functions return `[..., 1]`."""

    level_variance: Callable[[AnyArray, AnyArray, AnyArray], AnyArray]
    inflation: Callable[[Sites, Residuals], AnyArray]
