"""What a new task's trials say about its other settings.

The belief is a mixture of Gaussian processes, from one that trusts the earlier tasks to two that
start from scratch. The order of the trials' results weighs them.
"""

from typing import NamedTuple

import numpy as np
import scipy.special
from scipy.spatial.distance import cdist

from pacjax.search import ordering, space
from pacjax.search.acquisitions import log_expected_improvement
from pacjax.search.evidence import Process
from pacjax.search.prior import Points


class Hypotheses(NamedTuple):
    """Each field has an entry for each Gaussian process.

    Attributes:
        gain: The factor on the earlier tasks' mean.
        of_gain, of_departures, of_own, of_plain, noise: Variances; see `Points`.
        pace: A factor on the plain kernel's distances.
        enough: An improvement of the score beyond this counts no further. Near the top of a ranking
            the results differ little, and a task that is like the earlier ones starts there.
    """

    probability: np.ndarray
    gain: np.ndarray
    of_gain: np.ndarray
    of_departures: np.ndarray
    of_own: np.ndarray
    of_plain: np.ndarray
    pace: np.ndarray
    noise: np.ndarray
    enough: np.ndarray

    @classmethod
    def of(cls, process: Process) -> "Hypotheses":
        """A task is like the earlier ones, loosely like them, or else smooth or rough."""
        gain, (of_gain, departures, own, noise) = process.gain, process.variances
        rows = [
            (0.66, gain, of_gain, departures, own, 0, 1, noise, 0.5),
            (0.27, 0.7 * gain, of_gain + 0.1, departures, 2 * own, 0.1, 1, noise / 2, 0.5),
            (0.047, 0, 0.5, 0.2 * departures, 0, 1, 0.7, 0.02, 100),
            (0.023, 0, 0.5, 0.2 * departures, 0, 1, 2, 0.1, 100),
        ]
        return cls(*np.array(rows, float).T)

    def mean(self, points: Points) -> np.ndarray:
        """`[hypotheses, rows]`."""
        return np.outer(self.gain, points.mean)

    def variance(self, points: Points) -> np.ndarray:
        """`[hypotheses, rows]`, noise included."""
        spread = np.outer(self.of_departures, np.sum(points.departures**2, axis=1))
        level = self.of_own + self.of_plain + self.noise
        return np.outer(self.of_gain, points.mean**2) + spread + level[:, None]

    def covariance(self, a: Points, b: Points) -> np.ndarray:
        """`[hypotheses, rows of a, rows of b]`, without noise."""
        terms = np.outer(a.mean, b.mean), a.departures @ b.departures.T, space.kernel(a.own, b.own)
        found = np.tensordot(np.stack([self.of_gain, self.of_departures, self.of_own]).T, terms, 1)
        distances = cdist(a.plain, b.plain)
        for i in np.flatnonzero(self.of_plain):
            found[i] += self.of_plain[i] * space.matern(self.pace[i] * distances)
        return found


class Belief(NamedTuple):
    """The hypotheses, given the order of some trials, of which the first is the best.

    Attributes:
        among: The trials' prior covariance.
        root, whitened: See `Ordered`, but the root acts on covariances with the trials.
    """

    hypotheses: Hypotheses
    log_weights: np.ndarray
    trials: Points
    among: np.ndarray
    root: np.ndarray
    whitened: np.ndarray

    @classmethod
    def of(cls, hypotheses: Hypotheses, trials: Points, results: np.ndarray) -> "Belief":
        """Given falling `results` of the first trials. The others are taken not to beat the first.

        So a trial that is still running sends the next one to where it would help if that fails.
        """
        count = len(trials.mean)
        among = hypotheses.covariance(trials, trials)
        among += hypotheses.noise[:, None, None] * np.eye(count)
        lower = np.arange(1, count)
        gaps = np.eye(count)[np.where(lower < len(results), lower - 1, 0)] - np.eye(count)[lower]
        is_tie = results[1:] == results[:-1]
        found = ordering.condition(hypotheses.mean(trials) @ gaps.T, gaps @ among @ gaps.T, is_tie)
        log_weights = scipy.special.log_softmax(np.log(hypotheses.probability) + found.log_evidence)
        return cls(hypotheses, log_weights, trials, among, found.root @ gaps, found.whitened)

    def lead(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """`[hypotheses, rows]`, the mean and deviation of a score less the best trial's."""
        hypotheses = self.hypotheses
        cross = hypotheses.covariance(self.trials, points)
        projected = self.root @ (cross - self.among[:, :, :1])
        mean = hypotheses.mean(points) - hypotheses.mean(self.trials)[:, :1]
        variance = hypotheses.variance(points) + self.among[:, 0, :1] - 2 * cross[:, 0]
        variance -= np.sum(projected**2, axis=1)
        return mean + (self.whitened[:, None] @ projected)[:, 0], np.sqrt(variance.clip(1e-9))

    def log_worth(self, points: Points) -> np.ndarray:
        """`[rows]`, the logarithm of the expected improvement on the best trial, up to `enough`."""
        lead, enough = self.lead(points), self.hypotheses.enough[:, None]
        whole, beyond = (log_expected_improvement(*lead, best) for best in (0.0, enough))
        capped = whole + np.log(-np.expm1(beyond - whole))
        return scipy.special.logsumexp(self.log_weights[:, None] + capped, axis=0)
