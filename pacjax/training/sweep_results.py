"""What a sweep reports."""

import dataclasses

import jax
import numpy as np

from pacjax.data.devices import map_arrays
from pacjax.training.step import State, with_seen


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `sweep`. Arrays are `[settings, draws, seeds]`, and each fold is a draw.

    Attributes:
        settings: Every combination of the grid's values, with the last name varying fastest.
        objective: The mean training objective of the last 100 steps. It does not rank settings
            that change the objective itself.
        loss: The mean negative log-likelihood of the validation tasks, or of the fold left out,
            and infinite for a run that diverged. None if there were neither.
        diverged: Which runs reached a NaN or an infinity.
        states: The final states, stacked.
        seen: Fingerprints of all tasks, since each had a say in the choice between runs.
        members: `[draws, tasks]`, the positions in `seen` of each draw's training tasks.
    """

    settings: list[dict[str, float]]
    objective: np.ndarray
    loss: np.ndarray | None
    diverged: np.ndarray
    states: State = dataclasses.field(repr=False)
    seen: np.ndarray = dataclasses.field(repr=False)
    members: np.ndarray = dataclasses.field(repr=False)

    @property
    def best_index(self) -> int:
        """The position of the setting with the lowest loss, averaged over draws and seeds."""
        if self.loss is None:
            raise ValueError("No tasks were held out to rank by. Pass `validation` or `folds`.")
        losses = self.loss.mean(axis=(1, 2))
        if not np.isfinite(losses).any():
            raise FloatingPointError(
                "Every setting had a run that diverged or could not predict; see `diverged`. "
                "Add lower learning rates to the grid."
            )
        return int(losses.argmin())

    @property
    def best(self) -> dict[str, float]:
        """The setting at `best_index`."""
        return self.settings[self.best_index]

    def state(self, setting: int | None = None, draw: int = 0, seed: int = 0) -> State:
        """One run's state, as `fit` returns it. By default that of the best, or only, setting."""
        if setting is None:
            setting = self.best_index if len(self.settings) > 1 else 0
        if self.diverged[setting, draw, seed]:
            raise FloatingPointError(
                f"This run diverged, with {self.settings[setting]}. Take another, or pass these "
                "settings to fit, which finds the step and keeps the last finite state."
            )
        state = map_arrays(lambda a: a[setting, draw, seed], self.states)
        # As after `fit`, the run's own tasks come first, in the order of their state.
        own = self.members[draw]
        seen = np.concatenate([self.seen[own], np.delete(self.seen, own, axis=0)])
        return jax.device_put(with_seen(state, seen))

    def __str__(self) -> str:
        name, values = ("objective", self.objective) if self.loss is None else ("loss", self.loss)
        lines = [f"Mean {name} over {values[0].size} runs of each setting:"]
        for setting, runs, failed in zip(self.settings, values, self.diverged, strict=True):
            label = ", ".join(f"{name}={value:g}" for name, value in setting.items())
            result = f"{failed.sum()} diverged" if failed.any() else f"{runs.mean():.4g}"
            lines.append(f"  {result:<12}{label}".rstrip())
        return "\n".join(lines)
