"""What to expect of a fitted default on new tasks, estimated from its held-out predictions."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from pacjax.auto import settings
from pacjax.auto.stack import stacked
from pacjax.auto.stack.scored import Scored
from pacjax.core.predictions import Classification, outlyingness, ranks
from pacjax.data.wording import counted
from pacjax.mixed.priors import Arrays

if TYPE_CHECKING:
    from pacjax.auto.members import Member

_USUAL_SIZE = 5


@dataclasses.dataclass(frozen=True)
class Outlook:
    """Estimates, and no guarantees. Each list has an entry for each size of context.

    Attributes:
        family: That of a numeric target, or "labels".
        weights: The members' mean weights, by name.
        errors, baselines: The RMSE of the model and of the context's mean. For labels, the log
            loss of the model and of the context's shares of the classes.
        coverages: Of the 95% intervals, or for labels the accuracy.
        margins: By how many standard errors over tasks the model beats the baseline.
    """

    family: str
    weights: dict[str, float]
    sizes: list[int]
    num_tasks: list[int]
    errors: list[float]
    baselines: list[float]
    coverages: list[float]
    margins: list[float]

    @classmethod
    def of(
        cls, family: str, stack: Arrays, members: "list[Member]", scored: Scored, y: np.ndarray
    ) -> "Outlook":
        """From the members' predictions of episodes. `y` are all training targets."""
        predictions, context = (
            np.stack([one.predictions for one in members], axis=1),
            scored.context,
        )
        shares = scored.weights() @ stacked.shares(stack, predictions, context)
        weights = {one.formula.team: share for one, share in zip(members, shares, strict=True)}
        weights = {team: float(share / sum(weights.values())) for team, share in weights.items()}
        prediction = stacked.predict(stack, predictions, context)
        if isinstance(prediction, Classification):
            truth = scored.y.astype(int)
            losses, hits = -prediction.log_prob(truth), prediction.label == truth
            # The context's counts, plus one row that is shared out as in training.
            usual = np.bincount(y)[truth] / len(y)
            baseline_losses = -np.log((scored.repeats + usual) / (context.size + 1))
        else:
            losses = np.square(prediction.mean - scored.y)
            hits = outlyingness(*ranks(prediction, scored.y)) <= 0.95 / 2
            baseline_losses = (
                np.where(context.size > 0, context.average, y.mean()) - scored.y
            ) ** 2
        power, columns = 1 if family == "labels" else 0.5, []
        for size in np.unique(scored.context.size):
            rows = scored.context.size == size
            _, tasks = np.unique(scored.task[rows], return_inverse=True)
            own, other = (
                np.bincount(tasks, a[rows]) / np.bincount(tasks) for a in (losses, baseline_losses)
            )
            # As shares, or one task of large targets would decide the standard error alone.
            gains = (other**power - own**power) / (other**power + own**power + 1e-300)
            gains = gains if family != "labels" else other - own
            margin = gains.mean() * np.sqrt(len(gains) - 1) / (gains.std() or np.inf)
            errors = (float(a[rows].mean() ** power) for a in (losses, baseline_losses))
            columns.append(
                (int(size), len(gains), *errors, float(hits[rows].mean()), float(margin))
            )
        lists: Any = map(list, zip(*columns, strict=True))
        return cls(family, weights, *lists)

    @property
    def names(self) -> tuple[str, str]:
        """Of the error, and of the baseline."""
        if self.family == "labels":
            return "log loss", "the context's shares of the classes"
        return "RMSE", "the context's mean"

    @property
    def warning(self) -> str | None:
        """If the model is not shown to beat the baseline, or to make sound use of a context."""
        i, (_, baseline) = self._usual, self.names
        baseline = baseline if self.sizes[i] else "ignoring the features"
        if self.num_tasks[i] < settings.LEAST_TASKS_TO_TELL:
            return (
                f"Too few tasks to tell how well the model does: {self.num_tasks[i]} could be "
                "scored. It may be overconfident, so add tasks, or evaluate it on others."
            )
        if self.errors[i] >= self.baselines[i] or self.margins[i] < 2:
            verdict = "not clearly" if self.errors[i] < self.baselines[i] else "no"
            return (
                f"The model is {verdict} better than {baseline}. The features may say little "
                "about the target, or the tasks be too few to show it."
            )
        if not any(self.sizes):
            return (
                "Most tasks have a single row, so predictions from a context could not be checked, "
                "and may be overconfident. Check the column of tasks, or add tasks with more rows."
            )
        return None

    def __str__(self) -> str:
        i, (error, baseline) = self._usual, self.names
        context = f"{counted(self.sizes[i], 'row')} of context" if self.sizes[i] else "no context"
        baseline = baseline if self.sizes[i] else "ignoring the features"
        hits = "labels right" if self.family == "labels" else "targets inside their 95% intervals"
        family = "" if self.family == "labels" else f"Family: {self.family}. "
        heaviest = sorted(self.weights.items(), key=lambda item: -item[1])[:3]
        members = ", ".join(f"{name} {weight:.0%}" for name, weight in heaviest)
        return (
            f"{family}Heaviest members: {members}.\n"
            f"Expect on a new task with {context} (estimates, from predicting "
            f"{counted(self.num_tasks[i], 'training task')} as new ones):\n"
            f"  {error} {self.errors[i]:.4g}, against {self.baselines[i]:.4g} for {baseline}\n"
            f"  {self.coverages[i]:.0%} of {hits}"
        )

    @property
    def _usual(self) -> int:
        """The size to speak of: a few rows, which most tasks have with some to spare."""
        enough = [n >= self.num_tasks[0] / 2 for n in self.num_tasks]
        return max(i for i, size in enumerate(self.sizes) if size <= _USUAL_SIZE and enough[i])
