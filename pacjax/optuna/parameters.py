"""Optuna's parameters and trials as a search's arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

# Stands for no value, since None can be a choice.
ABSENT = ...


class Parameter(NamedTuple):
    """How one parameter becomes columns.

    Attributes:
        choices: Those of a category, each with a column. A number has none.
        typical: The columns' values in a trial that lacks the parameter.
    """

    choices: tuple[Any, ...]
    typical: np.ndarray

    @classmethod
    def learn(cls, name: str, trials: Sequence[FrozenTrial]) -> "Parameter | None":
        """None if it is a category in some trials, and a number in others."""
        having = [trial for trial in trials if name in trial.params]
        listed = [getattr(trial.distributions[name], "choices", ()) for trial in having]
        if all(listed):
            choices = tuple(dict.fromkeys(_key(c) for choices in listed for c in choices))
            return cls(choices, np.full(len(choices), 1 / len(choices)))
        values = [trial.params[name] for trial in having]
        return None if any(listed) else cls((), np.median(values, keepdims=True))

    def fits(self, distribution: BaseDistribution) -> bool:
        """Whether a new study's parameter of this name is of the same kind."""
        return bool(self.choices) == isinstance(distribution, CategoricalDistribution)

    def new(self, distribution: BaseDistribution) -> "Parameter | None":
        """Its choices that are not among these, if any."""
        offered = dict.fromkeys(map(_key, getattr(distribution, "choices", ())))
        choices = tuple(choice for choice in offered if choice not in self.choices)
        return Parameter(choices, np.zeros(len(choices))) if choices else None

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        """`[values, columns]`. One that is missing or of another kind gets the typical ones."""
        if not self.choices:
            return np.nan_to_num(_numbers(values), nan=self.typical[0])[:, None]
        places = {choice: i for i, choice in enumerate(self.choices)}
        codes = np.array([places.get(_key(value), -1) for value in values], int)
        return np.vstack([np.eye(len(places)), self.typical])[codes]


def settings_of(
    parameters: Mapping[str, Parameter], rows: Sequence[Mapping[str, Any]]
) -> np.ndarray:
    """`[rows, columns]`, from each row's values by name."""
    return np.hstack(
        [p.encode([r.get(name, ABSENT) for r in rows]) for name, p in parameters.items()]
    )


def losses_of(trials: Sequence[FrozenTrial], direction: StudyDirection) -> np.ndarray:
    """To be minimised. An unfinished trial has NaN, and a failed one infinity.

    Pruned trials lie between the complete and the failed ones: the later their last step and the
    better its value, the better.
    """
    sign = -1 if direction == StudyDirection.MAXIMIZE else 1
    losses, stops = np.full(len(trials), np.nan), {}
    for i, trial in enumerate(trials):
        if trial.state == TrialState.COMPLETE and trial.value is not None:
            losses[i] = sign * trial.value
        elif trial.state == TrialState.PRUNED and trial.last_step is not None:
            last = sign * trial.intermediate_values[trial.last_step]
            stops[i] = -trial.last_step, math.inf if math.isnan(last) else last
        elif trial.state.is_finished():
            losses[i] = math.inf
    finite = losses[np.isfinite(losses)] if np.isfinite(losses).any() else np.zeros(1)
    worst, reach = finite.max(), np.ptp(finite) or abs(finite.max()) or 1
    places = {stop: place for place, stop in enumerate(sorted({*stops.values()}), 1)}
    losses[list(stops)] = [worst + reach * places[stop] / len(places) for stop in stops.values()]
    return losses


def constraints_of(trial: FrozenTrial) -> dict[tuple[str, int], float]:
    """A sampler's `constraints_func` stores a list, and `Trial.set_constraint` a number each."""
    stored = {k: v for k, v in trial.system_attrs.items() if k.partition(":")[0] == "constraints"}
    return {
        (k, i): c for k, v in stored.items() if v is not None for i, c in enumerate(np.ravel(v))
    }


def values_at(distribution: Any, shares: np.ndarray) -> list[Any]:
    """The distribution's values at these quantiles, with Python's own types."""
    if isinstance(distribution, CategoricalDistribution):
        count = len(distribution.choices)
        return [distribution.choices[i] for i in (shares * count).astype(int).clip(0, count - 1)]
    low, high = _ends(distribution)
    values = low + shares * (high - low)
    values = np.exp(values) if distribution.log else values
    if distribution.step:
        steps = np.round((values - distribution.low) / distribution.step)
        values = distribution.low + steps * distribution.step
    values = values.clip(distribution.low, distribution.high).tolist()
    return [*map(int, values)] if isinstance(distribution, IntDistribution) else values


def shares_of(distribution: Any, values: Sequence[Any]) -> np.ndarray:
    """Undo `values_at`. A value that the distribution lacks gets the nearest, or else NaN."""
    if isinstance(distribution, CategoricalDistribution):
        places = {_key(choice): i + 0.5 for i, choice in enumerate(distribution.choices)}
        found = [places.get(_key(value), np.nan) for value in values]
        return np.array(found) / len(distribution.choices)
    low, high = _ends(distribution)
    numbers = _numbers(values).clip(distribution.low, distribution.high)
    return ((np.log(numbers) if distribution.log else numbers) - low) / (high - low or 1)


def _ends(distribution: Any) -> np.ndarray:
    """Half a step beyond the range, so that its ends are drawn as often as other values."""
    ends = np.array([distribution.low, distribution.high]) + np.array([-0.5, 0.5]) * (
        distribution.step or 0
    )
    return np.log(ends) if distribution.log else ends


def _numbers(values: Sequence[Any]) -> np.ndarray:
    return np.array(
        [v if isinstance(v, int | float | np.number) else np.nan for v in values], float
    )


def _key(choice: Any) -> Any:
    """Optuna allows choices that cannot be hashed, and NaN, which does not equal itself."""
    is_plain = isinstance(choice, str | int | float) and choice == choice
    return choice if is_plain else (repr(choice),)
