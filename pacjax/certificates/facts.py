"""What a guarantee is about. Its number is true only of the experiment that produced it."""

import dataclasses
import decimal

from pacjax.data.wording import counted

_PREDICTORS = {
    "mean": "the predictive mean",
    "label": "the likeliest label",
    "interval": "the interval",
    "label set": "the set of labels",
    "prediction": "the model's prediction, as the given loss scores it",
    "draw": "a hypothesis drawn at random from the posterior, not the averaged prediction",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    """The fields that a `Certificate` and a `Calibration` have in common.

    Attributes:
        num_tasks: The tasks that it rests on. Rows are never counted as tasks.
        population: What it is about: "new tasks", "tasks of new groups", "episodes of one pool",
            "episodes of new classes" or "rows of one task".
        context: The rows adapted on: "random" ones, the "first", those "given" with each task, or
            "all".
        shots: Their number, unless it varies between tasks.
        order_by: The column that says which rows of a table are first.
        weighting: What weighs equally in the average: "tasks", "groups", "episodes" or "rows".
        independent: What counts as independent: one of those four.
        num_independent: How many there are. With a cover, the tasks over its weight.
        predictor: What is judged: the "mean", "label", "interval" or "label set", a "draw" from
            the posterior, or the "prediction" under a loss of your own.
        num_left_out: Tasks too small to score. The guarantee does not cover tasks like them.
        setting: The population and the context, in words.
        scope: What it covers and what it does not, in words.
        assumptions: What must be true, in words.
    """

    num_tasks: int
    population: str = ""
    context: str = ""
    shots: int | None = None
    order_by: str | None = None
    weighting: str = ""
    independent: str = ""
    num_independent: float | None = None
    predictor: str = ""
    num_left_out: int = 0
    setting: str = ""
    scope: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    @property
    def _evidence(self) -> str:
        tasks = counted(self.num_tasks, "episode" if self.weighting == "episodes" else "task")
        if self.independent == "groups":
            return f"{tasks} in {counted(int(self.num_independent or 0), 'group')}"
        return tasks

    def _statement(self, *claims: str) -> str:
        """The claim, and then the rest as two short lists."""
        scope = [f"what is judged is {_PREDICTORS[self.predictor]}"] if self.predictor else []
        scope += self.scope
        if self.num_left_out:
            left_out = counted(self.num_left_out, "task")
            scope.append(f"it left out {left_out} as too small, and covers none that small")
        lines = list(claims)
        for title, items in (("Scope:", scope), ("This assumes that:", self.assumptions)):
            lines += [title, *(f"- {item}" for item in items)] if items else []
        return "\n".join(lines)


def confidence(delta: float) -> str:
    """1 - delta as a percentage, with no rounding."""
    return percent(1 - decimal.Decimal(str(delta)))


def percent(share: float | decimal.Decimal) -> str:
    """Such as "97.5%", with no rounding."""
    return f"{(100 * decimal.Decimal(str(share))).normalize():f}%"
