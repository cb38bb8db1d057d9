"""Choosing the threshold at which intervals or label sets are guaranteed to cover.

On average, this is hierarchical conformal prediction (Lee, Barber & Willett, 2023). With `delta`,
it is a risk-controlling prediction set (Bates et al., 2021). Both count tasks, never rows.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pacjax.bounds.checks import require_delta
from pacjax.certificates.facts import Facts, confidence, percent
from pacjax.certificates.intervals import Intervals, LabelSets, nested_sets
from pacjax.certificates.planning import MAX_TASKS
from pacjax.certificates.refuting import by_either, least_whole
from pacjax.certificates.trial import HELD_OUT, Trial
from pacjax.core.predictions import Classification
from pacjax.data.checks import require_finite, require_probability
from pacjax.data.wording import counted
from pacjax.evaluation.metrics import per_task

# Thresholds are searched among the positive float32 numbers, whose bits are in the same order.
_LARGEST = int(np.float32(1e30).view(np.int32))
# Many rows can tie at the threshold, and a prediction's last bits depend on its batch.
_MARGIN = 1 + 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration(Facts):
    """How far a model's intervals or label sets must reach to cover, and what that guarantees.

    The other fields are those of `Facts`.

    Attributes:
        level: The chance that a target is covered.
        delta: The probability that the guarantee is false. If None, it holds on average over the
            calibration tasks, and is no certificate.
        threshold: For numbers, the factor on each half of the model's own interval, around its
            median. For labels, minus the log of the least probability in a set.
        shots_range: The rows in the smallest and the largest context, if those differ.
    """

    level: float
    delta: float | None
    threshold: float
    shots_range: tuple[int, int] | None = None

    def sets(self, prediction: Any) -> Intervals | LabelSets:
        """The intervals or label sets of the calibrated model's prediction, in NumPy arrays."""
        return nested_sets(jax.device_get(prediction), self.level)(self.threshold)

    @property
    def miss_chance(self) -> str:
        """In words, the quantity that a certificate of these sets bounds."""
        what = "label is not in" if self.predictor == "label set" else "target falls outside"
        return f"the chance that a {what} its calibrated {percent(self.level)} {self.predictor}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {**dataclasses.asdict(self), "statement": str(self)}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Calibration":
        """Undo `dataclasses.asdict`, after JSON has made lists of the tuples."""
        lists: dict[str, Any] = {k: tuple(v) for k, v in values.items() if isinstance(v, list)}
        return cls(**values | lists)

    def __str__(self) -> str:
        if self.predictor == "label set":
            covers = "the label set holds the true label"
            least = f"a probability of at least {math.exp(-self.threshold):.3g}"
            how = f"A set has the likeliest label, and every other with {least}."
        else:
            covers = "the interval holds the true value"
            own = f"the model's own {percent(self.level)} interval"
            how = f"Each half of {own} is multiplied by {self.threshold:.3g}."
        claim = f"the chance that {covers}, {self.setting}, is at least {percent(self.level)}."
        if self.delta is None:
            claim = (
                f"On average over calibrations, {claim} This one calibration may cover less; one "
                "with delta holds with a stated confidence."
            )
        else:
            claim = f"With {confidence(self.delta)} confidence, {claim}"
        return self._statement(claim, f"It was calibrated on {self._evidence}. {how}")


def require_enough(trial: Trial, level: float, delta: float | None) -> None:
    """Refuse bad settings, and units too few for any finite threshold."""
    require_probability(level=level)
    if delta is not None:
        require_delta(delta)
    needed = least_whole(lambda n: _covers(np.zeros(1), np.array([n]), level, delta), MAX_TASKS)
    facts = trial.facts
    if needed is None or needed > trial.units.max() + 1:
        kind = "on average" if delta is None else f"with {confidence(delta)} confidence"
        small = f" ({counted(facts.num_left_out, 'task')} too small)" if facts.num_left_out else ""
        raise ValueError(
            f"Covering {percent(level)} {kind} needs at least {needed or MAX_TASKS:,} "
            f"{facts.independent}, and these are {facts.num_independent:,}{small}. Hold out more, "
            f"or lower the level{'' if delta is None else ', or leave out delta'}."
        )


def calibration_of(
    trial: Trial,
    prediction: Any,
    level: float,
    delta: float | None,
    miss: Callable[[Any, np.ndarray], np.ndarray] = lambda sets, y: sets.miss(y),
) -> Calibration:
    """The least threshold that carries the guarantee.

    Misses are counted on the very sets that will be handed out, so no rounding, clipping or point
    mass can come between the guarantee and them.

    Args:
        prediction: Of the trial's query rows.
        miss: `(sets, y) ->` which rows are missed, if the sets are changed before they are used.
    """
    query = trial.episodes.query
    assert query is not None
    sets, y = nested_sets(prediction, level), np.asarray(query.y)
    require_finite(y, "A target")

    def losses(bits: int) -> np.ndarray:
        return trial.per_unit(per_task(miss(sets(_threshold(bits)), y), query))

    ones = np.ones(trial.units.max() + 1)
    bits = least_whole(lambda bits: _covers(losses(bits), ones, level, delta), _LARGEST)
    if bits is None:
        raise ValueError(
            f"No interval or label set can cover {percent(level)}: {losses(_LARGEST).mean():.1%} "
            "of a task's rows have a label unseen in training, or a value that the model takes "
            "for impossible. Fit again on tasks that have such rows, or lower the level."
        )
    predictor = "label set" if isinstance(prediction, Classification) else "interval"
    sizes = np.asarray(trial.episodes.data.sizes)
    return Calibration(
        **vars(trial.stating(HELD_OUT, predictor=predictor).facts),
        level=float(level),
        delta=None if delta is None else float(delta),
        threshold=_threshold(bits) * _MARGIN,
        shots_range=(int(sizes.min()), int(sizes.max())) if trial.facts.shots is None else None,
    )


def _covers(losses: np.ndarray, counts: np.ndarray, level: float, delta: float | None) -> bool:
    if delta is None:
        # 1 - 0.9 rounds to below 0.1, which would cost a whole rank.
        return (losses @ counts + 1) / (counts.sum() + 1) <= (1 - level) * (1 + 1e-12)
    return by_either(losses, counts, 1 - level, delta)


def _threshold(bits: int) -> float:
    return float(np.int32(bits).view(np.float32))
