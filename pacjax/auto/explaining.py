"""What the default can say about itself beyond its predictions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.auto import packing, predicting
from pacjax.auto.learner import stacked_model
from pacjax.auto.stack import stacked
from pacjax.core.arrays import as_float64
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data
from pacjax.data.naming import stored_name
from pacjax.mixed import posterior as mixed
from pacjax.mixed.effects.interface import SharedEffect
from pacjax.mixed.model import effects_of

# A step in a member's latent value, which has about unit variance.
_STEP = 1e-3


def is_default(learner: MetaLearner) -> bool:
    """Whether the other functions here apply to it."""
    return (learner.config or {}).get("call") == stored_name(stacked_model)


def outputs_of(prediction: Any) -> np.ndarray:
    """`[rows, outputs]`: the mean, each class's probability, or of two classes the second's."""
    if not isinstance(prediction, Classification):
        return np.asarray(prediction.mean, np.float64)[:, None]
    probs = np.exp(np.asarray(prediction.log_probs, np.float64))
    return probs[:, 1:] if probs.shape[1] == 2 else probs


def without_last_value(shared: Shared) -> Shared:
    """A forecaster that no longer leans on a context's last value, and so can fill gaps."""
    stack = {name: part for name, part in shared.frozen["stack"].items() if name != "last_value"}
    return shared._replace(frozen=shared.frozen | {"stack": stack})


def only_cycle(shared: Shared, period: float) -> Shared:
    """The model with no shared effect of time but the cycle of this period, in the time's unit."""
    return _in_time(shared, lambda found: np.isclose(found, period, 1e-3, 0))


def without_cycles(shared: Shared) -> Shared:
    """The model with no shared cycle."""
    return _in_time(shared, lambda period: period == 0)


def _in_time(shared: Shared, keeps: Callable[[float], Any]) -> Shared:
    """With those shared effects of time whose period it `keeps`. Zero stands for no period."""
    params, frozen = trees.map(np.array, (shared.params, shared.frozen))
    model = packing.unpack(Shared(trees.map(lambda a: a[0], params), frozen))
    time = int(model["roles"]["time"])
    for member in model["members"]:
        x, start = np.zeros((1, len(member["inputs"]["mean"]))), 0
        factor = member["inputs"]["factor"][time]
        for _, effect, arrays in effects_of(member["effects"], SharedEffect):
            size, columns = effect.basis(arrays, x).shape[-1], arrays.get("columns", np.zeros(0))
            if time in columns and not keeps(arrays.get("period", 0) / factor):
                # The linear effect has a weight for each column. These are views of the copies.
                own = np.flatnonzero(columns == time) if len(columns) == size else np.arange(size)
                member["weights"][start + own] = member["root"][start + own] = 0
            start += size
    return Shared(params, frozen)


def noting_outliers(learner: MetaLearner, found: list) -> MetaLearner:
    """One under which `predict_tasks` adds the `(x, y)` of discounted context rows to a list."""
    if not is_default(learner) or learner.host_path is None:
        return learner
    run = functools.partial(learner.host_path.run, outliers=found)  # type: ignore[call-arg]
    return learner._replace(host_path=learner.host_path._replace(run=run))


def shared_contrasts(
    shared: Shared, x: np.ndarray, contrasts: np.ndarray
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
    flat = as_float64(x).reshape(-1, x.shape[-1])
    model = packing.on_host(shared)
    posterior = predicting.adapt(model, Data(flat[:1], np.zeros(1), np.zeros(1, bool)))
    members, priors = model["members"], mixed.priors(model["members"], flat)
    nudged = [p._replace(inputs=p.inputs._replace(mean=p.inputs.mean + _STEP)) for p in priors]
    usual, moved = (
        predicting.of_members(members, posterior.adapted, new, model["roles"])
        for new in (priors, nudged)
    )

    def outputs(found: list[np.ndarray]) -> np.ndarray:
        prediction = stacked.predict(model["stack"], *predicting.by_row(posterior, found, flat))
        return outputs_of(prediction).reshape(*x.shape[:2], -1)

    found, errors = outputs(usual), []
    for i, (member, prior) in enumerate(zip(members, priors, strict=True)):
        slopes = (outputs([*usual[:i], moved[i], *usual[i + 1 :]]) - found) / _STEP
        uncertainty = prior.features[:, : len(member["weights"])].reshape(*x.shape[:2], -1)
        sums = np.tensordot(contrasts, slopes.mT @ uncertainty / x.shape[1], 1)
        errors.append(np.linalg.norm(sums, axis=-1))
    return contrasts @ found.mean(axis=1), np.sum(errors, axis=0)
