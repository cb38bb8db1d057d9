"""The terms of the stack's regressions, and how their coefficients are fitted.

A saved model lists its coefficients by their terms' names, so a name never changes its meaning.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `scipy.optimize` on first use, which predictions never make.

from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


class Term(NamedTuple):
    """A covariate, and the normal prior of its coefficient.

    Attributes:
        covariate: `(facts) -> [rows, members]` or `[rows, 1]`.
        std: None for a term that only older models have.
        per_member: Whether each member has a coefficient of its own.
    """

    covariate: Callable[[Any], AnyArray]
    std: float | None = None
    mean: AnyArray = 0.0
    per_member: bool = False

    def shape(self, num_members: int) -> tuple[int, ...]:
        """Of its coefficient."""
        return (num_members,) if self.per_member else ()


def contributions(known: Mapping[str, Term], coefficients: Arrays, facts: Any) -> list[AnyArray]:
    """Each term's covariate times its coefficient."""
    return [known[name].covariate(facts) * value for name, value in coefficients.items()]


def fitted(known: Mapping[str, Term]) -> dict[str, Term]:
    """Those that a new model gets."""
    return {name: term for name, term in known.items() if term.std is not None}


def blank(known: Mapping[str, Term], names: Sequence[str], num_members: int) -> Arrays:
    """The coefficients before any fitting."""
    return {name: np.full(known[name].shape(num_members), known[name].mean) for name in names}


def fit(
    terms: Mapping[str, Term],
    facts: Any,
    num_members: int,
    loss: Callable[[list[np.ndarray]], tuple[float, np.ndarray]],
    effective_size: float,
) -> Arrays:
    """The coefficients that minimise `effective_size` times a loss, under their priors.

    Args:
        loss: From the `contributions` to the loss, and its slope in each entry of any of them.
    """
    covariates = [term.covariate(facts) for term in terms.values()]
    ends = np.cumsum([num_members if term.per_member else 1 for term in terms.values()])

    def coefficients(vector: np.ndarray) -> list[np.ndarray]:
        parts = zip(terms.values(), np.split(vector, ends[:-1]), strict=True)
        return [(t.mean + t.std * part).reshape(t.shape(num_members)) for t, part in parts]

    def in_vector(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss([a * b for a, b in zip(covariates, coefficients(vector), strict=True)])
        sums = (np.einsum("rm,rm->m", *np.broadcast_arrays(slope, a)) for a in covariates)
        pairs = zip(terms.values(), sums, strict=True)
        return value, np.hstack([t.std * (s if t.per_member else s.sum()) for t, s in pairs])

    return dict(zip(terms, coefficients(mode(in_vector, ends[-1], effective_size)), strict=True))


def mode(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, effective_size: float
) -> np.ndarray:
    """Under a standard normal prior, for `effective_size` times a loss with its gradient."""

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(vector)
        return effective_size * value + vector @ vector / 2, effective_size * gradient + vector

    return scipy.optimize.minimize(
        objective, np.zeros(size), jac=True, method="L-BFGS-B", options={"maxiter": 80}
    ).x
