"""Any learner on arrays, with intervals or label sets that are guaranteed to cover."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from pacjax.certificates import checks
from pacjax.certificates.calibration import Calibration, calibration_of, require_enough
from pacjax.certificates.intervals import Intervals, LabelSets
from pacjax.certificates.trial import trial_of
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data, Task, TaskSet, split_tasks, stack_tasks
from pacjax.data.inputs import count_rows, map_inputs, row_dtype, row_shape
from pacjax.data.ledger import ledger_of, merged
from pacjax.data.task import AnyArray
from pacjax.data.wording import counted
from pacjax.evaluation.predicting import predict_tasks
from pacjax.losses import Loss, judging


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibrated:
    """A model from `calibrate`. `print` gives its guarantee, and `pacjax.save` writes it.

    Attributes:
        shared: The trained parameters. They count the calibration tasks as seen.
        calibration: The guarantee's fields.
    """

    learner: MetaLearner
    shared: Shared
    calibration: Calibration
    _row_layout: dict[str, Any]

    def predict(self, key: jax.Array, context: Data, x: AnyArray) -> Intervals | LabelSets:
        """Adapt to one task's context, and give the `lower` and `upper`, or `members`, of rows `x`.

        It works on the host, and warns if the context is not of the size that was calibrated.
        """
        context, known = Data(*context), self.calibration
        y = np.asarray(context.y)
        blank = np.zeros((count_rows(map_inputs(np.asarray, x)), *y.shape[1:]), y.dtype)
        task = stack_tasks([Task(context, Data(x, blank))])
        size, (least, most) = len(task.data.y), known.shots_range or (known.shots or 0,) * 2
        if not least <= size <= most:
            shots = least if least == most else f"{least} to {most}"
            warnings.warn(
                f"The context has {counted(size, 'row')}, but the model was calibrated for "
                f"{shots}, so its guarantee does not hold here. Calibrate for this number.",
                stacklevel=2,
            )
        # As in `calibrate`. The learner's own `adapt` may work at another precision.
        return _past_rounding(known.sets(predict_tasks(key, self.learner, self.shared, task)))

    @property
    def miss(self) -> Loss:
        """For `certify`: one where a target is outside its calibrated interval or set."""
        known = self.calibration
        loss = Loss(lambda prediction, y: _miss(known.sets(prediction), y), known.miss_chance)
        vars(loss.function)["calibrated_shared"] = self.shared
        return judging(known.predictor, loss)

    def __repr__(self) -> str:
        return str(self.calibration)


def calibrate(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    shots: int | None = None,
    *,
    level: float = 0.95,
    delta: float | None = None,
    ordered: bool = False,
    groups: ArrayLike | None = None,
    assume_unseen: bool = False,
    mesh: Mesh | None = None,
) -> Calibrated:
    """Make a learner's intervals, or label sets, cover a new task's targets with a guarantee.

    The model may be as wrong as it likes: that only makes them wider. The other arguments are
    those of `certify`.

    Args:
        tasks: Held out from training. At a level of 95% it takes 19, or 59 with delta 0.05.
        level: The chance that a row of a new task is covered, with tasks weighing equally.
        delta: If given, that holds with probability 1 - delta over `tasks`. Otherwise it holds on
            average over them.

    Returns:
        A `Calibrated` model, whose `predict` gives an interval or a label set for each row.

    Raises:
        ValueError: If the learner saw one of the tasks, or they are too few.

    >>> model = pacjax.calibrate(key, learner, state.shared, new_tasks, 2, level=0.9)
    >>> model.predict(key, pacjax.Data(context.x[:2], context.y[:2]), context.x[2:]).lower.shape
    (3,)
    """
    checks.require_shared(shared)
    episodes = split_tasks(key, tasks, shots, ordered=ordered)
    trial = trial_of(tasks, episodes, shots, ordered=ordered, groups=groups)
    require_enough(trial, level, delta)
    if not assume_unseen:
        checks.require_unseen(tasks, shared, "The model", "Calibrate on tasks kept out of fit")
        checks.require_distinct(tasks)
    prediction = predict_tasks(jax.random.fold_in(key, 1), learner, shared, episodes, mesh=mesh)
    calibration = calibration_of(trial, prediction, level, delta, _miss)
    earlier = [] if shared.seen is None else [np.asarray(shared.seen)]
    seen = jax.device_put(merged(*earlier, ledger_of(tasks)))
    layout = layout_of(tasks.data.x, tasks.data.y, prediction)
    return Calibrated(learner, shared._replace(seen=seen), calibration, layout)


def layout_of(x: AnyArray, y: AnyArray, prediction: Any) -> dict[str, Any]:
    """What a model file says of the kind of rows, from some and a prediction for such."""
    count = prediction.log_probs.shape[-1] if isinstance(prediction, Classification) else None
    inputs = {"x_shape": row_shape(x), "x_dtype": row_dtype(x)}
    return inputs | {"y_shape": y.shape[1:], "num_classes": count}


def _past_rounding(sets: Intervals | LabelSets) -> Intervals | LabelSets:
    """A limit such as 0.7 is stored in float32, so a target at it could lie outside every set."""
    if isinstance(sets, LabelSets):
        return sets
    below, above = (np.where(end == np.round(end), 0, abs(end) * 2.0**-24) for end in sets)
    return Intervals(sets.lower - below, sets.upper + above)


def _miss(sets: Intervals | LabelSets, y: AnyArray) -> np.ndarray:
    return _past_rounding(sets).miss(y)
