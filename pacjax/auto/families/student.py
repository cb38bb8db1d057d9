"""Targets with outliers. Student's t is a mixture of normals over their variance.

An equal mixture of a dozen stands in for it. The other families get heavy tails in the same way.
"""

import numpy as np
import scipy.special

from pacjax.auto.families.interface import Candidate, Family

DEGREES = 8.0, 4.0, 2.5


def widths(degrees: float, count: int) -> np.ndarray:
    """The components' deviations, of mean square one.

    Each has the mean variance of an equally likely slice of the inverse-gamma distribution.
    """
    if count == 1:
        return np.ones(1)
    edges = scipy.special.gammaincinv(degrees / 2, np.linspace(0, 1, count + 1))
    return np.sqrt(count * np.diff(scipy.special.gammainc(degrees / 2 - 1, edges)))


def with_tails(candidate: Candidate, count: int = 12) -> list[Candidate]:
    """The candidate with each weight of heavy tails."""
    return [candidate._replace(degrees=degrees, num_components=count) for degrees in DEGREES]


FAMILY = Family("any number", np.isfinite, lambda y: with_tails(Candidate("normal")))
