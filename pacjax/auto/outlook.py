"""What to expect of a fitted default on new tasks, estimated from its predictions of episodes."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from pacjax.auto import settings
from pacjax.auto.problem import Problem, is_constant_within_tasks
from pacjax.auto.stack import stacked
from pacjax.auto.stack.scored import Scored
from pacjax.core.predictions import Classification, Prediction, outlyingness, ranks
from pacjax.data.wording import counted
from pacjax.mixed import shocks
from pacjax.mixed.priors import Arrays

if TYPE_CHECKING:
    from pacjax.auto.members import Member


_FAMILIES = {
    "labels": "labels",
    "normal": "numbers with normal errors (family normal)",
    "student": "numbers with outliers (family student)",
    "positive": "positive amounts (family positive)",
    "count": "counts (family count)",
    "share": "shares from 0 to 1 (family share)",
    "hurdle": "amounts that are often zero (family hurdle)",
    "ordinal": "steps of a scale (family ordinal)",
}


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
        biases, total_ratios: For numbers, the mean of prediction less target, and if no target is
            negative, the predicted total over the actual one.
        is_forecast: Whether the contexts were each task's first rows, and not random ones.
        forecast: If not, but the table has a time column, the same for one size of such contexts.
        new_parent: If tasks have parents, these figures are for a known one, and it has those for a
            new one, whose other tasks have contexts of the same size.
        sibling_correlation: Of the errors of one parent's tasks at one time, beyond what the model
            explains. Draws and totals allow for it.
    """

    family: str
    weights: dict[str, float]
    sizes: list[int]
    num_tasks: list[int]
    errors: list[float]
    baselines: list[float]
    coverages: list[float]
    margins: list[float]
    biases: list[float] | None = None
    total_ratios: list[float] | None = None
    is_forecast: bool = False
    forecast: "Outlook | None" = None
    new_parent: "Outlook | None" = None
    sibling_correlation: float = 0.0

    @classmethod
    def of(
        cls, family: str, stack: Arrays, members: "list[Member]", scored: Scored, problem: Problem
    ) -> "Outlook":
        """From the members' predictions of episodes."""
        predictions = np.stack([one.predictions for one in members], axis=1)
        # Where a context gives the answer away, the figures that matter are those without one.
        is_constant = is_constant_within_tasks(problem.rows)
        usual = ~scored.is_extra & ~((scored.context.size > 0) & is_constant)

        def of_rows(wanted: np.ndarray, **more: Any) -> Outlook:
            rows, own = scored.take(wanted), predictions[wanted]
            shares = rows.weights() @ stacked.shares(stack, own, rows.context)
            teams = dict(zip((one.formula.team for one in members), shares, strict=False))
            weights = {team: float(share / sum(teams.values())) for team, share in teams.items()}
            prediction = stacked.predict(stack, own, rows.context)
            if more.get("new_parent") and problem.roles.time is not None:
                more["sibling_correlation"] = _sibling_correlation(prediction, rows, problem)
            return cls(family, weights, **_figures(prediction, rows, problem), **more)

        has_forecast = scored.is_extra.any() and not is_constant
        forecast = of_rows(scored.is_extra, is_forecast=True) if has_forecast else None
        is_new, kind = scored.is_new_parent, {"is_forecast": problem.ordered}
        new_parent = of_rows(usual & is_new, **kind) if is_new.any() else None
        return of_rows(usual & ~is_new, forecast=forecast, new_parent=new_parent, **kind)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Outlook":
        """Undo `dataclasses.asdict`."""
        inner: Any = {
            k: cls.from_dict(values[k]) for k in ("forecast", "new_parent") if values.get(k)
        }
        return cls(**values | inner)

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
                "scored. Its intervals allow for that, and more tasks would narrow them."
            )
        if self.errors[i] >= self.baselines[i] or self.margins[i] < 2:
            verdict = "not clearly" if self.errors[i] < self.baselines[i] else "no"
            return (
                f"The model is {verdict} better than {baseline}. The features may say little "
                "about the target, or the tasks be too few to show it."
            )
        if not any(self.sizes):
            return (
                "Most tasks have a single row, or a single target, so predictions from a context "
                "could not be checked. Check the column of tasks, if you mean to use contexts."
            )
        return None

    def __str__(self) -> str:
        curved = sum(weight for name, weight in self.weights.items() if "flexible" in name)
        size, tasks = self.sizes[self._usual], counted(self.num_tasks[self._usual], "training task")
        context = f"{counted(size, 'row')} of context" if size else "no context"
        use = ""
        if size and (self.is_forecast or self.forecast):
            use = ", forecasting later rows" if self.is_forecast else ", filling gaps between them"
        task = "a new task of a known parent" if self.new_parent else "a new task"
        lines = [
            f"It predicts {_FAMILIES[self.family]}. Models with curves have {curved:.0%} of the "
            "weight, and straight lines the rest.",
            f"Expect on {task} with {context}{use} "
            f"(estimates, from predicting {tasks} as new ones):",
            *self._lines(),
        ]
        if self.new_parent:
            lines += ["Of a new parent, whose tasks all have as many:", *self.new_parent._lines()]
        if self.forecast:
            lines += ["Forecasting later rows from the first ones:", *self.forecast._lines()]
        return "\n".join(lines)

    def _lines(self) -> list[str]:
        i, (error, baseline) = self._usual, self.names
        baseline = baseline if self.sizes[i] else "ignoring the features"
        hits = "labels right" if self.family == "labels" else "targets inside their 95% intervals"
        lines = [f"  {error} {self.errors[i]:.4g}, against {self.baselines[i]:.4g} for {baseline}"]
        if self.biases:
            total = (
                self.total_ratios
                and f"; predictions add up to {self.total_ratios[i]:.0%} of the total"
            )
            lines.append(f"  bias {self.biases[i]:+.3g}{total or ''}")
        return [*lines, f"  {self.coverages[i]:.0%} of {hits}"]

    @property
    def _usual(self) -> int:
        """The size to speak of: a few rows, which most tasks have with some to spare."""
        enough = [n >= self.num_tasks[0] / 2 for n in self.num_tasks]
        return max(i for i, k in enumerate(self.sizes) if k <= settings.USUAL_SIZE and enough[i])


def _sibling_correlation(prediction: Prediction, scored: Scored, problem: Problem) -> float:
    """From the normal scores of targets after the longer contexts, which show a task's level."""
    assert problem.parents is not None
    if isinstance(prediction, Classification):
        probs, classes = np.exp(prediction.log_probs), np.arange(problem.num_classes or 0)
        ends = [np.sum(probs * (classes < scored.target[:, None] + k), axis=1) for k in (0, 1)]
    else:
        ends = [*ranks(prediction, scored.target)]
    scores = scipy.special.ndtri(np.mean(ends, axis=0).clip(1e-3, 1 - 1e-3))
    columns = scores, scored.task, problem.parents[scored.task], scored.time, scored.context.size
    is_long = scored.context.size >= np.median(np.unique(scored.context.size))
    return shocks.correlation(*(column[is_long] for column in columns))


def _figures(prediction: Prediction, scored: Scored, problem: Problem) -> dict[str, Any]:
    """The lists of an `Outlook`."""
    context, truth, figures, y = scored.context, scored.target, dict[str, list](), problem.rows.y
    if isinstance(prediction, Classification):
        losses, hits, errors = -prediction.log_prob(truth), prediction.label == truth, None
        # The context's counts, plus one row that is shared out as in training.
        usual = np.bincount(y)[truth.astype(int)] / len(y)
        others, power = -np.log((scored.repeats + usual) / (context.size + 1)), 1.0
    else:
        errors, hits = prediction.mean - truth, outlyingness(*ranks(prediction, truth)) <= 0.95 / 2
        rates = np.where(context.size > 0, context.average, y.mean() / problem.sizes.mean())
        others = (rates * context.row_size - truth) ** 2
        losses, power = errors**2, 0.5
    for size in np.unique(context.size):
        rows = context.size == size
        _, tasks = np.unique(scored.task[rows], return_inverse=True)
        own, other = (
            (np.bincount(tasks, a[rows]) / np.bincount(tasks)) ** power for a in (losses, others)
        )
        # As shares, or one task of large targets would decide the standard error alone.
        gains = other - own if errors is None else (other - own) / (other + own + 1e-300)
        found = {
            "sizes": int(size),
            "num_tasks": len(gains),
            "errors": float(losses[rows].mean() ** power),
            "baselines": float(others[rows].mean() ** power),
            "coverages": float(hits[rows].mean()),
            "margins": float(gains.mean() * np.sqrt(len(gains) - 1) / (gains.std() or np.inf)),
        }
        if errors is not None:
            found["biases"] = float(errors[rows].mean())
            if y.min() >= 0 and y.any():
                found["total_ratios"] = 1 + found["biases"] / float(truth[rows].mean() or y.mean())
        for name, value in found.items():
            figures.setdefault(name, []).append(value)
    return figures
