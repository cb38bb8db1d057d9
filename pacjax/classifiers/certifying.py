"""A bound on one fixed classifier's error, from examples that it has never seen."""

import numpy as np
from scipy.spatial import KDTree

from pacjax.certificates import Certificate, clopper_pearson
from pacjax.certificates.checks import require_unseen
from pacjax.core.learner import Shared
from pacjax.data import Data, Pool, TaskSet, stack_tasks
from pacjax.data.origin import Origin
from pacjax.data.wording import listed

# Of a row's length: how far a TPU's rounding can move it.
_ROUNDING = 1e-2
_DIRECTIONS = 8


def certificate(
    is_wrong: np.ndarray, support: Data, delta: float, absent: list[str]
) -> Certificate:
    """The exact binomial bound, from examples of all classes but the `absent` ones."""
    count = len(is_wrong)
    scope = ["it is an average over the classes, in the shares in which these examples come"]
    if absent:
        scope.append(f"no example is of {listed(absent)}, so it says nothing of errors on those")
    setting = "on new examples, for this very classifier"
    return Certificate(
        bound=clopper_pearson(int(is_wrong.sum()), num_tasks=count, delta=delta),
        empirical_risk=float(is_wrong.mean()),
        num_tasks=1,
        population="rows of one task",
        context="given",
        shots=len(support.y),
        weighting="rows",
        independent="rows",
        num_independent=count,
        predictor="label",
        setting=setting,
        scope=tuple(scope),
        delta=float(delta),
        delta_spent={"rows": float(delta)},
        method=f"Clopper-Pearson bound from its {count:,} held-out examples",
        quantity=f"the share of wrong labels, {setting},",
        assumptions=(
            f"these {count:,} examples and new ones are drawn independently from one distribution",
            "none of them played a part in fitting or choosing the classifier, or in training its "
            "encoder",
        ),
    )


def require_fresh(
    pool: Pool, support: np.ndarray, inputs: np.ndarray | None, shared: Shared
) -> None:
    """Refuse examples of the support, whole classes of meta-training, and repeated examples.

    Args:
        inputs: The hashes of the support's inputs, which a file of format 2 lacks.
    """
    if shared.seen is not None:
        tasks = stack_tasks([(pool.x, pool.y)])
        tasks = TaskSet(tasks.data, None, tasks.num_classes, Origin(pool.fingerprints))
        require_unseen(tasks, shared, "The learner", "Certify on examples kept out of fit")
    new = pool.hashes[:, 1]
    _, places, counts = np.unique(new, return_inverse=True, return_counts=True)
    is_known = _are_near(pool.x, support) if inputs is None else np.isin(new, inputs)
    for same, fault in (is_known, "were adapted on"), (counts[places] > 1, "equal another of them"):
        if same.any():
            raise ValueError(
                f"{same.sum():,} of these {len(pool):,} examples {fault} (the first is example "
                f"{same.argmax()}), which would make the guarantee false. Certify on distinct "
                "examples kept out of fit, or pass assume_unseen=True if that is a coincidence."
            )


def _are_near(x: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Which rows are within rounding of one of the support, and far nearer to it than to others."""
    new = _sketch(x)
    nearest, second = KDTree(np.unique(_sketch(support), axis=0)).query(new, k=2)[0].T
    return nearest <= np.minimum(_ROUNDING * np.linalg.norm(new, axis=1), second / 4)


def _sketch(x: np.ndarray) -> np.ndarray:
    """A few random projections of each row, which keep equal rows close and others apart."""
    directions = np.random.default_rng(0).normal(size=(x[0].size, _DIRECTIONS))
    return np.array([row.ravel() @ directions for row in x])
