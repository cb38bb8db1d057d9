"""Accuracy on a few-shot task, with every task padded to the same few shapes."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from experiments.text.data import FewShotTask
from pacjax import Data, MetaLearner, Shared

# (support, x) -> labels
Classifier = Callable[[Data, np.ndarray], np.ndarray]

SUPPORT_WIDTHS = 64, 208
BLOCK = 256
VALIDATION_DRAWS = 4


def adapting(learner: MetaLearner, shared: Shared) -> Classifier:
    """The classifier that adapts a meta-learner's prior."""

    def classify(support: Data, x: np.ndarray) -> np.ndarray:
        size = len(support.y)
        rows = np.arange(min(width for width in SUPPORT_WIDTHS if width >= size))
        padded = Data(support.x[rows % size], support.y[rows % size], rows < size)
        posterior = learner.adapt(jax.random.key(0), shared, padded)
        blocks = np.arange(-(-len(x) // BLOCK) * BLOCK).reshape(-1, BLOCK) % len(x)
        found = np.concatenate([learner.predict(posterior, x[b]).log_probs for b in blocks])
        if not np.isfinite(found).all():
            raise FloatingPointError("Adapting to a new task diverged. Lower its inner rate.")
        return found[: len(x)].argmax(axis=1)

    return classify


def nearest_mean(reference: np.ndarray) -> Classifier:
    """The nearest class mean, of features standardised like `reference` and of unit length."""
    centre, spread = reference.mean(axis=0), reference.std(axis=0)

    def unit(x: np.ndarray) -> np.ndarray:
        x = (x - centre) / np.where(spread > 1e-6, spread, np.inf)
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def classify(support: Data, x: np.ndarray) -> np.ndarray:
        classes, features = np.unique(support.y), unit(support.x)
        means = np.stack([features[support.y == label].mean(axis=0) for label in classes])
        return classes[(2 * unit(x) @ means.T - (means**2).sum(axis=1)).argmax(axis=1)]

    return classify


def accuracy(classify: Classifier, support: Data, query: Data) -> float:
    """The share of the query's labels that are found."""
    return float(np.mean(classify(support, query.x) == query.y))


def validation_episodes(
    tasks: Sequence[FewShotTask], shots: Sequence[int]
) -> list[tuple[Data, Data]]:
    """Supports and queries from the training draws of the tasks that have a real test set."""
    generator, episodes = np.random.default_rng(0), []
    for x, y, _ in (task.spare for task in tasks if not task.is_stand_in):
        for count in list(shots) * VALIDATION_DRAWS:
            members = (np.flatnonzero(y == label) for label in np.unique(y))
            chosen = np.concatenate([generator.permutation(rows)[:count] for rows in members])
            rest = generator.permutation(np.setdiff1d(np.arange(len(y)), chosen))[:BLOCK]
            episodes.append((Data(x[chosen], y[chosen]), Data(x[rest], y[rest])))
    return episodes
