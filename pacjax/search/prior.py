"""What earlier searches say about a new one."""

from typing import NamedTuple

import numpy as np

from pacjax.data.naming import stored_fields
from pacjax.search import space
from pacjax.search.evidence import Process

GOALS = "minimize", "maximize"


@stored_fields(
    sign="sign",
    knots="knots",
    relevance="relevance",
    centres="centres",
    weights="weights",
    process="process",
    plain_relevance="plain_relevance",
)
class Prior(NamedTuple):
    """A Gaussian process over a new task's scores, which rise as its results get better.

    Attributes:
        sign: 1 to maximise, and -1 to minimise.
        knots: `[columns, knots]`, which turn settings into ranks.
        relevance, centres, weights: The earlier tasks' mean score, and then the ways in which they
            depart from it, are the kernel at the `centres` times the `weights`.
        process: How much of those a new task has, and its own smooth part and noise.
        plain_relevance: Of every column, for a task that has nothing in common with them.
    """

    sign: np.ndarray
    knots: np.ndarray
    relevance: np.ndarray
    centres: np.ndarray
    weights: np.ndarray
    process: Process
    plain_relevance: np.ndarray

    @property
    def goal(self) -> str:
        """Either "minimize" or "maximize"."""
        return GOALS[int(self.sign > 0)]


class Points(NamedTuple):
    """Settings as a prior sees them.

    Attributes:
        mean, departures: Of the earlier tasks. The latter's inner product is their covariance.
        own, plain: In the length scales of a new task's smooth part, and of a task unlike them all.
    """

    mean: np.ndarray
    departures: np.ndarray
    own: np.ndarray
    plain: np.ndarray

    @classmethod
    def of(cls, prior: Prior, x: np.ndarray) -> "Points":
        """At `[rows, columns]` settings."""
        ranks = space.ranks(prior.knots, x)
        parts = space.segments(ranks)
        # Small blocks stay in the processor's cache.
        blocks = np.array_split(space.warped(prior.relevance, parts), len(x) // 64 + 1)
        earlier = np.concatenate([space.kernel(b, prior.centres) @ prior.weights for b in blocks])
        own = space.warped(prior.process.relevance, parts)
        return cls(earlier[:, 0], earlier[:, 1:], own, ranks * prior.plain_relevance)

    def rows(self, places: np.ndarray) -> "Points":
        """Only these."""
        return Points(*(field[places] for field in self))


def widened(prior: Prior, novel: np.ndarray) -> Prior:
    """With further columns, of which the earlier tasks say nothing. `novel` are their values."""
    zeros = np.zeros((novel.shape[1], space.NUM_SEGMENTS))
    own = np.concatenate([prior.process.relevance, zeros + prior.plain_relevance])
    return prior._replace(
        knots=np.concatenate([prior.knots, space.measure_knots(novel)]),
        relevance=np.concatenate([prior.relevance, zeros]),
        centres=np.pad(prior.centres, [(0, 0), (0, novel.shape[1])]),
        process=prior.process._replace(relevance=own),
    )


def as_settings(x: object, name: str) -> np.ndarray:
    """Finite `[rows, columns]` in float64, or an error."""
    x = np.asarray(x, np.float64)
    if x.ndim != 2 or not x.shape[1]:
        raise ValueError(f"{name} has the shape {x.shape}. Pass settings as [rows, columns].")
    if not (is_finite := np.isfinite(x).all(axis=1)).all():
        raise ValueError(f"{name} is not finite in row {is_finite.argmin()}. Drop or fill it.")
    return x


def as_trials(x: object, y: object, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Settings with a result for each, which may be infinite or NaN."""
    x, y = as_settings(x, name), np.asarray(y, np.float64)
    if y.shape != (len(x),):
        raise ValueError(
            f"{name} has {len(x):,} rows of settings, but results of the shape {y.shape}. "
            "Pass one number for each row."
        )
    return x, y
