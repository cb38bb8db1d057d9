"""What the default can say about itself beyond its predictions."""

from typing import Any

import jax
import numpy as np

from pacjax.auto import packing, predicting
from pacjax.auto.member import adapting
from pacjax.auto.stack.scored import Context
from pacjax.auto.views import VIEWS
from pacjax.core.arrays import as_float64
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification

# A step in a member's latent value, which has about unit variance.
_STEP = 1e-3


def is_default(learner: MetaLearner) -> bool:
    """Whether the other functions here apply to it."""
    return (learner.config or {}).get("call") == "stacked_model"


def outputs_of(prediction: Any) -> np.ndarray:
    """`[rows, outputs]`: the mean, each class's probability, or of two classes the second's."""
    if not isinstance(prediction, Classification):
        return np.asarray(prediction.mean, np.float64)[:, None]
    probs = np.exp(np.asarray(prediction.log_probs, np.float64))
    return probs[:, 1:] if probs.shape[1] == 2 else probs


def without_last_value(shared: Shared) -> Shared:
    """A forecaster that no longer leans on a context's last value, and so can fill gaps."""
    if "last_value" not in (stack := shared.frozen["stack"]).get("mean", {}):
        return shared
    stack = stack | {"mean": {"members": stack["mean"]["members"]}}
    return shared._replace(frozen=shared.frozen | {"stack": stack})


def shared_contrasts(
    learner: MetaLearner, shared: Shared, x: np.ndarray, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted sums of the mean `outputs_of` groups of rows of a new task, and their deviations.

    A deviation is that of the shared weights' posterior, by the delta method. The members learned
    from the same rows, so their errors are taken to move together.

    Args:
        x: `[groups, rows, inputs]`.
        contrasts: `[sums, groups]`.

    Returns:
        Two arrays of `[sums, outputs]`.
    """
    assert learner.config is not None
    shape, flat = learner.config["arguments"]["shape"], as_float64(x).reshape(-1, x.shape[-1])
    params, frozen = as_float64((shared.params, shared.frozen))
    members, stack = packing.unpack(Shared(jax.tree.map(lambda a: a[0], params), frozen))
    opinions, moved, doubts = [], [], []
    for kind in filter(members.__contains__, VIEWS):
        for i in range(len(members[kind]["weights"])):
            member = jax.tree.map(lambda leaf, i=i: leaf[i], members[kind])
            prior, view = adapting.prior(member, flat), VIEWS[kind]
            one_row = jax.tree.map(lambda leaf: leaf[:1], prior)
            unadapted = adapting.adapt(view, member, one_row, np.zeros(1), np.zeros(1, bool))
            opinions.append(adapting.read(view, member, unadapted, prior))
            nudged = prior._replace(mean=prior.mean + _STEP)
            moved.append(adapting.read(view, member, unadapted, nudged))
            doubts.append(prior.doubt.reshape(*x.shape[:2], -1))
    empty = Context(*np.zeros((len(Context._fields), len(flat))))

    def outputs(opinions: list[np.ndarray]) -> np.ndarray:
        found = outputs_of(predicting.combined(shape, stack, np.stack(opinions, axis=1), empty))
        return found.reshape(*x.shape[:2], -1)

    found, errors = outputs(opinions), []
    for i, doubt in enumerate(doubts):
        slopes = (outputs([*opinions[:i], moved[i], *opinions[i + 1 :]]) - found) / _STEP
        sums = np.tensordot(contrasts, slopes.mT @ doubt / x.shape[1], 1)
        errors.append(np.linalg.norm(sums, axis=-1))
    return contrasts @ found.mean(axis=1), np.sum(errors, axis=0)
