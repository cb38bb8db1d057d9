"""The settings of a Gaussian process under which some tasks' scores are likeliest.

A task's scores are normal about `gain * mean`. Their covariance is the sum of a constant, which
frees the task's level, and of the four terms that `Process.variances` weigh.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.optimize` on first use, which suggestions never make.
from scipy.spatial.distance import cdist

from pacjax.core.arrays import host_whitener
from pacjax.data.naming import stored_fields
from pacjax.search import space

NUM_STEPS, LEAST_NOISE = 25, 1e-3
# Deviations of the normal priors: of the gain, of a log variance, and of a log relevance's parts
# that all columns share, that a column's segments share, and that is a segment's own.
_GAIN, _VARIANCE, _COMMON, _COLUMN, _SEGMENT = 0.3, 1.5, 0.7, 1.0, 0.7


@stored_fields(gain="gain", variances="variances", relevance="relevance")
class Process(NamedTuple):
    """A Gaussian process over settings.

    Attributes:
        gain: The factor on the earlier tasks' mean.
        variances: Of a further gain, of the earlier tasks' departures, of the kernel, of the noise.
        relevance: `[columns, segments]`; see `space.warped`.
    """

    gain: np.ndarray
    variances: np.ndarray
    relevance: np.ndarray


class Sample(NamedTuple):
    """Some rows of a task: their `space.segments`, their scores, and what other tasks say there."""

    parts: np.ndarray
    scores: np.ndarray
    mean: np.ndarray
    departures: np.ndarray


def likeliest(start: Process, samples: list[Sample]) -> Process:
    """The posterior's mode, under priors about `start`."""
    columns, count = start.relevance.shape

    def process(vector: np.ndarray) -> Process:
        gain, variances, common, shared, own = np.split(vector, np.cumsum([1, 4, 1, columns]))
        change = _COMMON * common + _COLUMN * shared[:, None] + _SEGMENT * own.reshape(-1, count)
        variances = start.variances * np.exp(_VARIANCE * variances)
        return Process(start.gain + _GAIN * gain[0], variances, start.relevance * np.exp(change))

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = zip(*(log_evidence(process(vector), one) for one in samples), strict=True)
        gain, variances, relevance = (sum(field) for field in zip(*slopes, strict=True))
        slope = [
            _GAIN * gain,
            _VARIANCE * variances,
            _COMMON * np.sum(relevance),
            _COLUMN * np.sum(relevance, axis=1),
            _SEGMENT * np.ravel(relevance),
        ]
        return vector @ vector / 2 - sum(values), vector - np.hstack(slope)

    if not samples:
        return start
    size = 6 + columns * (1 + count)
    found = scipy.optimize.minimize(
        loss, np.zeros(size), jac=True, bounds=[(-5, 5)] * size, options={"maxfun": NUM_STEPS}
    )
    best = process(found.x)
    return best._replace(variances=best.variances + np.array([0, 0, 0, LEAST_NOISE]))


def log_evidence(process: Process, sample: Sample) -> tuple[float, Process]:
    """Up to a constant, with its slopes in the gain, the log variances and log relevances."""
    parts, scores, mean, departures = sample
    points, identity = space.warped(process.relevance, parts), np.eye(len(scores))
    distances = cdist(points, points)
    kernel = space.matern(distances)
    terms = np.stack([np.outer(mean, mean), departures @ departures.T, kernel, identity])
    root = host_whitener(1 + np.tensordot(process.variances, terms, 1) + LEAST_NOISE * identity)
    whitened = root @ (scores - process.gain * mean)
    weights = whitened @ root
    slope = (np.outer(weights, weights) - root.T @ root) / 2
    pulls = -2 * process.variances[2] * slope * kernel / (1 + distances)
    of_points = pulls.sum(axis=1)[:, None] * points - pulls @ points
    return np.log(root.diagonal()).sum() - whitened @ whitened / 2, Process(
        weights @ mean,
        process.variances * np.tensordot(terms, slope, 2),
        np.einsum("rc,rcs->cs", of_points, parts) * process.relevance,
    )
