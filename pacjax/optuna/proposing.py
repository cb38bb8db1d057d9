"""Searching Optuna's distributions, by way of candidates drawn from them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState
from scipy.spatial.distance import cdist

from pacjax import search
from pacjax.optuna.parameters import (
    ABSENT,
    Parameter,
    constraints_of,
    losses_of,
    settings_of,
    shares_of,
    values_at,
)
from pacjax.search.avoiding import chance_to_hold
from pacjax.search.fitting import MAX_COLUMNS
from pacjax.search.prior import Prior, widened

Row = dict[str, Any]
NUM_DRAWN, NUM_NEARBY, NUM_REMEMBERED, NUM_LEADERS = 500, 200, 200, 3
# Over the number of trials, the share of a range by which a new one keeps away from them. Only the
# order of results counts, so the search would else settle for tiny steps that are sure to help.
GAP = 0.1


class Experience(NamedTuple):
    """What the earlier studies taught.

    Attributes:
        distributions: Each parameter's latest.
        good: The values in each study's best trials.
        left_out: The parameters for which the search had no room.
    """

    prior: Prior
    parameters: dict[str, Parameter]
    distributions: dict[str, BaseDistribution]
    good: list[Row]
    left_out: set[str]

    @classmethod
    def of(cls, studies: Sequence[Study], seed: int) -> "Experience | None":
        """Of the parameters that every complete trial of some study has, if there are any."""
        histories, everyone, names = [], [], set[str]()
        for study in studies:
            trials = [t for t in study.get_trials(deepcopy=False) if t.state.is_finished()]
            trials = [t for t in trials if t.params]
            complete = [t.params for t in trials if t.state == TrialState.COMPLETE]
            if complete and len(np.unique(losses := losses_of(trials, study.direction))) > 1:
                steady = set.intersection(*map(set, complete))
                # A trial that stopped before asking for a value would have stopped with any.
                spares = itertools.cycle({name: row[name] for name in steady} for row in complete)
                histories.append(([next(spares) | t.params for t in trials], losses))
                everyone += trials
                names |= steady
        learned = _learned(sorted(names), everyone)
        if not (parameters := _narrowest(learned)):
            return None
        searches = [(settings_of(parameters, rows), y) for rows, y in histories]
        each = max(NUM_REMEMBERED // len(histories), 1)
        good = [rows[i] for rows, y in histories for i in np.argsort(y, kind="stable")[:each]]
        latest = {name: d for trial in everyone for name, d in trial.distributions.items()}
        prior = search.fit(searches, goal="minimize", seed=seed)
        distributions = {name: latest[name] for name in parameters}
        return cls(prior, parameters, distributions, good, learned.keys() - parameters.keys())

    def knows(self, name: str, distribution: BaseDistribution) -> bool:
        """Whether it can choose this parameter."""
        return name in self.parameters and self.parameters[name].fits(distribution)

    def propose(
        self,
        generator: np.random.Generator,
        free: Mapping[str, BaseDistribution],
        fixed: Row,
        trials: Sequence[FrozenTrial],
        tried: tuple[list[Row], np.ndarray],
    ) -> Row | None:
        """Values of the `free` parameters, or None if all were tried.

        Args:
            trials: The new study's, which show what it has that the earlier ones lacked.
            tried: Their values and losses.
        """
        (rows, losses), novel = tried, self._novel(free, trials)
        has_order = np.array([not isinstance(d, CategoricalDistribution) for d in free.values()])
        stated = [(t.params, constraints_of(t)) for t in trials]
        limits = sorted({name for _, own in stated for name, value in own.items() if value > 0})
        # Drawn for each trial, so that some stay safe and others test the constraints' edges.
        caution = generator.random() if limits else 0

        def best(shares: np.ndarray) -> tuple[Row, np.ndarray] | None:
            columns = map(values_at, free.values(), shares.T)
            drawn = [
                fixed | dict(zip(free, row, strict=True)) for row in zip(*columns, strict=True)
            ]
            if rows and (is_apart := apart(drawn)).any():
                drawn, shares = list(itertools.compress(drawn, is_apart)), shares[is_apart]
            if limits:
                is_likely = likely(drawn)
                drawn, shares = list(itertools.compress(drawn, is_likely)), shares[is_likely]
            prior, x = self.prior, settings_of(self.parameters, drawn + rows)
            if novel:
                further = settings_of(novel, drawn + rows)
                prior, x = widened(prior, further), np.hstack([x, further])
            found = search.suggest(prior, x[: len(drawn)], (x[len(drawn) :], losses))
            return (drawn[found[0]], shares[found]) if len(found) else None

        def located(rows: list[Row]) -> np.ndarray:
            shares = np.array(
                [shares_of(d, [r.get(n, ABSENT) for r in rows]) for n, d in free.items()]
            ).T
            return np.where(np.isnan(shares), generator.random(shares.shape), shares)

        def apart(drawn: list[Row]) -> np.ndarray:
            # Any two categories are far apart.
            places = (located(some) * np.where(has_order, 1, 1e6) for some in (drawn, rows))
            return cdist(*places, "chebyshev").min(axis=1) >= GAP / len(rows)

        def likely(drawn: list[Row]) -> np.ndarray:
            """Which are among the likeliest to keep the constraints that a trial has broken."""
            chance = np.ones(len(drawn))
            for name in limits:
                rows, values = zip(
                    *[(r, own[name]) for r, own in stated if name in own], strict=True
                )
                chance *= chance_to_hold(located(drawn), located([*rows]), np.array(values))
            return chance >= caution * chance.max()

        def near(centres: np.ndarray) -> np.ndarray:
            shares = generator.choice(centres, NUM_NEARBY)
            steps = generator.normal(size=shares.shape) / 4
            steps *= 10 ** generator.uniform(-1.5, 0, (NUM_NEARBY, 1))
            shares = (shares + steps * has_order).clip(0, 1)
            jumps = generator.random(shares.shape) < 0.5 / len(free)
            return np.where(jumps, generator.random(shares.shape), shares)

        shares = [located(self.good), generator.random((NUM_DRAWN, len(free)))]
        if rows:
            shares.append(near(located([rows[i] for i in np.argsort(losses)[:NUM_LEADERS]])))
        if found := best(np.concatenate(shares)):
            found = best(np.concatenate([found[1], near(found[1])])) or found
        return found[0] if found else None

    def _novel(
        self, free: Mapping[str, BaseDistribution], trials: Sequence[FrozenTrial]
    ) -> dict[str, Parameter]:
        """New parameters and new choices, without which different trials would look equal."""
        latest = {name: d for t in trials for name, d in t.distributions.items()} | dict(free)
        found = _learned([name for name, d in latest.items() if not self.knows(name, d)], trials)
        for name, distribution in latest.items():
            if self.knows(name, distribution) and (more := self.parameters[name].new(distribution)):
                found[name] = more
        return found


def _learned(names: Sequence[str], trials: Sequence[FrozenTrial]) -> dict[str, Parameter]:
    return {name: found for name in names if (found := Parameter.learn(name, trials))}


def _narrowest(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    """As many as a search has columns for."""
    widths = {name: len(parameter.typical) for name, parameter in parameters.items()}
    while sum(widths.values()) > MAX_COLUMNS:
        del widths[max(widths, key=widths.__getitem__)]
    return {name: parameters[name] for name in widths}
