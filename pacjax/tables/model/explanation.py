"""The result of `TableModel.explain`."""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd

from pacjax.data.wording import aligned, counted, printable

_COLUMNS_SHOWN, _TASKS_SHOWN = 20, 3


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """What a model has found. These are estimates of how it predicts, and not of causes.

    Effects are in the target's units. For labels they are changes in a probability: that of the
    second of two classes, or else of each.

    Attributes:
        classes: Those of a classifier.
        importance: By column, the largest first: how much the RMSE, or for labels the log loss,
            rises when that column is shuffled among the rows predicted from `shots` others.
        importance_error: Its standard error over tasks.
        effects: For the 30 most important columns, the mean prediction with the column set to each
            `value`, less the average of those: `effect`, and `lower` and `upper` of a 95% interval.
            With over two classes there is also a `label`.
        cycles: For each of the default's cycles in time, such as "week", the shape that tasks
            share, in the columns of `effects`. A `value` is an hour, a weekday, a month, or for a
            stated season the time into it.
        slopes: For each column of numbers, the `slope` of a line through its effects, and its
            standard `error`. For dates it is per day.
        variance: The target's variance, in three parts: "shared" is what the columns explain in a
            new task, "tasks" what a task's own rows can add, and "noise" the rest.
        tasks: For each task, its `rows`, its `offset` from what a new task would be predicted to
            have in those rows, that one's standard error as `offset_error`, and its own
            `slope_<column>` for up to three columns. With an exposure or trials, these are for one
            unit of that.
    """

    target: str
    classes: list[str]
    shots: int
    importance: pd.Series
    importance_error: pd.Series
    effects: dict[str, pd.DataFrame]
    cycles: dict[str, pd.DataFrame]
    slopes: pd.DataFrame
    variance: pd.Series
    tasks: pd.DataFrame

    @property
    def outcome(self) -> str:
        """In words, what the effects change."""
        if len(self.classes) == 2:
            return f"the probability that {self.target} is {self.classes[1]}"
        return f"the probabilities of {self.target}" if self.classes else self.target

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""

        def plain(data: pd.DataFrame | pd.Series, orient: str = "index") -> Any:
            return json.loads(data.to_json(orient=orient, date_format="iso", double_precision=15))

        names = "importance", "importance_error", "slopes", "variance", "tasks"
        return {
            **{"target": self.target, "classes": self.classes, "shots": self.shots},
            **{name: plain(getattr(self, name)) for name in names},
            "effects": {name: plain(frame, "records") for name, frame in self.effects.items()},
            "cycles": {name: plain(frame, "records") for name, frame in self.cycles.items()},
        }

    def __repr__(self) -> str:
        columns = [["column", "importance", "effect"]] + [
            [name, _with_error(value, self.importance_error[name]), self._effect(name)]
            for name, value in self.importance.iloc[:_COLUMNS_SHOWN].items()
        ]
        shares = self.variance / (self.variance.sum() or 1)
        parts = [["part", "share", "deviation"]] + [
            [name, f"{shares[name]:.0%}", _short(value**0.5)]
            for name, value in self.variance.items()
        ]
        tasks = self.tasks.sort_values(self.tasks.columns[1])
        if len(tasks) > 2 * _TASKS_SHOWN:
            tasks = tasks.iloc[np.r_[:_TASKS_SHOWN, -_TASKS_SHOWN:0]]
        ends = [
            [name, f"{n:,}", *map(_short, rest)] for name, n, *rest in tasks.itertuples(name=None)
        ]
        hidden = len(self.importance) - _COLUMNS_SHOWN
        return "\n".join(
            [
                f"What moves {printable(self.outcome)} (estimates +/- standard error). Importance "
                "is the rise",
                f"in {'log loss' if self.classes else 'RMSE'} when a column is shuffled, with "
                f"{counted(self.shots, 'row')} of context:",
                aligned(columns) + f"\n  and {hidden:,} more" * (hidden > 0),
                *(f"The cycle of a {name} runs {_span(one)}." for name, one in self.cycles.items()),
                "How the variance divides:",
                aligned(parts),
                f"The lowest and the highest of {counted(len(self.tasks), 'task')}:",
                aligned([[str(tasks.index.name), *tasks.columns], *ends]),
            ]
        )

    def _effect(self, name: str) -> str:
        if name not in self.effects:
            return ""
        frame = self.effects[name]
        span = _span(frame)
        if name not in self.slopes.index:
            return span
        slope, error = self.slopes.loc[name]
        unit = "day" if frame["value"].dtype.kind == "M" else "unit"
        return f"{_with_error(slope, error)} per {unit}, {span}"


def _span(frame: pd.DataFrame) -> str:
    low, high = (frame.loc[i] for i in (frame["effect"].idxmin(), frame["effect"].idxmax()))
    return f"from {_point(low)} to {_point(high)}"


def _point(row: pd.Series) -> str:
    value = row["value"]
    where = f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
    label = f" for {row['label']}" if "label" in row else ""
    return f"{'+' * bool(row['effect'] > 0)}{_short(row['effect'])}{label} at {where}"


def _with_error(value: float, error: float) -> str:
    """A single task gives no standard error."""
    return _short(value) + ("" if np.isnan(error) else f" +/- {_short(error, 2)}")


def _short(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10**digits - 1 < abs(value) < 1e9 else f"{value:.{digits}g}"
