"""What a training run reports."""

from typing import NamedTuple

import numpy as np

from pacjax.core.learner import MetaLearner, Shared
from pacjax.data.naming import stored_fields
from pacjax.training.step import State


@stored_fields(
    objective="objective",
    terms="terms",
    validation_steps="validation_steps",
    validation_loss="validation_loss",
)
class History(NamedTuple):
    """The course of a run, as NumPy arrays.

    Attributes:
        objective: `[steps]`, the training objective. It is not a bound on any risk.
        terms: The learner's task terms, each `[steps]`.
        validation_steps: The steps after which the validation tasks were scored.
        validation_loss: Their mean negative log-likelihood at those steps.
    """

    objective: np.ndarray
    terms: dict[str, np.ndarray]
    validation_steps: np.ndarray
    validation_loss: np.ndarray


class Progress(NamedTuple):
    """What a callback is told.

    Attributes:
        step: The number of steps taken.
        shared: What has been learned so far. Of an iterator's tasks it remembers only the first.
        scalars: The "objective" and the learner's task terms, averaged over the steps since the
            last call, and the "validation_loss" if there are validation tasks.
    """

    step: int
    shared: Shared
    scalars: dict[str, float]


class DivergenceError(FloatingPointError):
    """Training reached a NaN or an infinity.

    Attributes:
        step: The number of steps after which it appeared.
        state: The last state that was finite and had a finite objective, or else the initial one.
        history: The run up to that state.
        learner: Whose state it is. It does not cross to another process.
        fault: What was not finite in the first step, if the optimiser had no part in it.
    """

    def __init__(
        self,
        step: int,
        state: State,
        history: History,
        learner: MetaLearner | None = None,
        fault: str | None = None,
    ) -> None:
        advice = (
            "Lower the learning rate (the inner one too, if the method has one), or clip gradients "
            "with optax.clip_by_global_norm. The last finite state is in this error's `state`."
            if step > 0 and fault is None
            else "No update had been made, so check the learner's settings, and any loss or "
            "network of your own, rather than the optimiser. A root or a norm has no gradient at "
            "zero, which is what padded rows hold."
        )
        what = fault or "a value"
        super().__init__(f"Training diverged at step {step}: {what} is not finite. {advice}")
        self.step, self.state, self.history = step, state, history
        self.learner, self.fault = learner, fault

    def __reduce__(self) -> tuple[type, tuple[int, State, History, None, str | None]]:
        # Lets the error cross from a worker process to its parent.
        return type(self), (self.step, self.state, self.history, None, self.fault)
