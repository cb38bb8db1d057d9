"""The eight methods of Table 3: their grids, their training, and their published RMSE."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import pacjax
from pacjax import MetaLearner, Metrics, Shared, TaskSet, base
from pacjax.environments import Splits
from pacjax.networks import MLP

Choice = dict[str, float]
Grid = dict[str, tuple[float, ...]]

TASKS_PER_STEP = 4
NETWORK = MLP((32, 32, 32, 32), activation="relu")


class Method(NamedTuple):
    """A learner and its grids.

    Attributes:
        short, full: The grid that every search starts from, and what a full search changes.
        light: A variant that adapts to a new task at a fraction of the cost, if that is high.
    """

    learner: MetaLearner
    short: Grid
    full: Grid
    light: MetaLearner | None = None
    trains: bool = True

    def choices(self, search: str) -> list[Choice]:
        """The settings to try, for a search that is "none", "short" or "full"."""
        grid = {"learning_rate": (5e-3,)} | self.short
        if search == "full":
            grid |= self.full | ({"learning_rate": (1e-3, 3e-3)} if self.trains else {})
        rows = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
        return rows[:1] if search == "none" else rows


_HYPER_PRIOR: Grid = {"hyper_prior_std": (0.1, 0.3, 1.0, 3.0, 10.0)}
_INNER_RATE: Grid = {"inner_rate": (0.001, 0.003, 0.01, 0.03, 0.1)}
_bnn = functools.partial(base.bnn, NETWORK, prior_std=0.05, num_prior_draws=10)
_BNN = _bnn(num_draws=5, inner_steps=100, inner_rate=0.03)
_LIGHT_BNN = _bnn(num_draws=2, inner_steps=50, inner_rate=0.06)

METHODS = {
    "plain-bnn": Method(
        pacjax.plain_bnn(),
        {"temperature": (1.0, 10.0)},
        {"temperature": (0.3, 1, 3, 10, 30)},
        pacjax.plain_bnn(base.bnn(prior_std=0.3, num_draws=4, inner_rate=0.2)),
        trains=False,
    ),
    "marginal-likelihood-gp": Method(pacjax.marginal_likelihood(), {}, {}),
    "mlap": Method(
        pacjax.mlap(base.mean_field(NETWORK)), {}, {"inner_rate": (0.001, 0.003, 0.01, 0.03)}
    ),
    "maml": Method(pacjax.maml(base.point(NETWORK)), {"inner_rate": (0.03, 0.003)}, _INNER_RATE),
    "bmaml": Method(pacjax.bmaml(base.point(NETWORK)), {}, _INNER_RATE),
    "pacoh-gp": Method(
        pacjax.pacoh(base.gp(), num_particles=5), {"hyper_prior_std": (3.0, 0.7)}, _HYPER_PRIOR
    ),
    "pacoh-nn": Method(
        pacjax.pacoh(_BNN, num_particles=3),
        {},
        _HYPER_PRIOR,
        pacjax.pacoh(_LIGHT_BNN, num_particles=3),
    ),
    "gohp-nn": Method(
        pacjax.gohp(_BNN, num_particles=3),
        {},
        _HYPER_PRIOR,
        pacjax.gohp(_LIGHT_BNN, num_particles=3),
    ),
}

_COLUMNS = "cauchy", "swissfel", "physionet_gcs", "physionet_hct", "berkeley"
_TABLE_3 = {
    "plain-bnn": (0.327, 0.529, 2.664, 3.938, 0.109),
    "marginal-likelihood-gp": (0.216, 0.974, 1.654, 2.634, 0.058),
    "mlap": (0.219, 0.486, 2.009, 2.470, 0.050),
    "maml": (0.219, 0.730, 1.895, 2.413, 0.045),
    "bmaml": (0.225, 0.577, 1.894, 2.500, 0.073),
    "pacoh-gp": (0.209, 0.376, 1.498, 2.361, 0.065),
    "pacoh-nn": (0.195, 0.372, 1.561, 2.405, 0.043),
    "gohp-nn": (0.198, 0.333, 1.521, 2.422, 0.043),
}
PUBLISHED_RMSE = {
    (setting, method): value
    for method, values in _TABLE_3.items()
    for setting, value in zip(_COLUMNS, values, strict=True)
}


class Budget(NamedTuple):
    """What a published method may spend on one setting."""

    seeds: int
    search: str
    steps: int
    max_rows: int
    validation_tasks: int
    light: bool = False


def run(
    method: Method, splits: Callable[[int], Splits], budget: Budget
) -> tuple[list[Metrics], Choice]:
    """Choose a setting by the first seed's validation RMSE, and test it with every seed."""
    if budget.light and method.light is not None:
        method = method._replace(learner=method.light)
    first, choices = splits(0), method.choices(budget.search)
    assert first.validation is not None
    validation = first.validation[: budget.validation_tasks]

    def score(seed: int, shared: Shared, tasks: TaskSet) -> Metrics:
        return pacjax.evaluate(jax.random.key(seed), method.learner, shared, tasks)

    def attempt(choice: Choice) -> tuple[float, Choice, Shared | None]:
        try:
            shared = _train(method, 0, first.training, choice, budget)
            error = score(0, shared, validation).scores["rmse"].mean if len(choices) > 1 else 0.0
        except FloatingPointError:
            return math.inf, choice, None
        return error, choice, shared

    _, best, shared = min(map(attempt, choices), key=lambda result: result[0])
    if shared is None:
        raise FloatingPointError(f"Every one of {choices} diverged. Add lower rates to the grid.")
    results = [score(0, shared, first.test)]
    for seed in range(1, budget.seeds):
        training, _, test = splits(seed)
        results.append(score(seed, _train(method, seed, training, best, budget), test))
    return results, best


def _train(method: Method, seed: int, tasks: TaskSet, choice: Choice, budget: Budget) -> Shared:
    # A sweep of one run takes its settings as arguments, so all of them share a compilation.
    steps = budget.steps if method.trains else 1
    grid = {name: [value] for name, value in (choice | {"steps": steps}).items()}
    key = jax.random.fold_in(jax.random.key(seed), 7)
    batch = min(TASKS_PER_STEP, len(tasks))
    result = pacjax.sweep(
        key,
        method.learner,
        tasks,
        _adam,
        steps,
        grid=grid,
        tasks_per_step=batch,
        max_rows=budget.max_rows,
    )
    return result.state().shared


def _adam(learning_rate: jax.Array, steps: jax.Array) -> optax.GradientTransformation:
    return optax.adam(lambda step: learning_rate * jnp.minimum(1, 2 * (1 - step / steps)))
