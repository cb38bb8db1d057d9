"""The eight methods of Table 3: their learners, their training, and their published RMSE."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import pacjax
from pacjax import MetaLearner, Shared, TaskSet, base
from pacjax.networks import MLP

# Every setting of one run, by name. Those left out take the values in `TRAINING`, or the learner's.
Choice = dict[str, Any]

TRAINING: Choice = {"steps": 1500, "learning_rate": 5e-3, "tasks_per_step": 4, "max_rows": 24}
# The reference code's network, and one of its shape that starts out nearly linear.
NETWORKS = {
    "relu": MLP((32, 32, 32, 32), activation="relu"),
    "small elu": MLP((32, 32, 32, 32), activation="elu", init_scale=0.3),
}


class Method(NamedTuple):
    """How a `Choice` becomes a learner.

    Attributes:
        build: Takes the settings that are not already continuous hyper-parameters.
        new_task: The settings that training ignores, so that one run serves all their values.
        traced: Those of `build` that are swept too, with their defaults. Each value of its other
            settings needs a compilation.
    """

    build: Callable[..., MetaLearner]
    new_task: tuple[str, ...] = ()
    traced: tuple[tuple[str, float], ...] = ()

    def learner(self, choice: Choice) -> MetaLearner:
        """The learner, which is one object for all choices that can share its compilations."""
        return _built(self, **{name: choice[name] for name in self._static if name in choice})

    def swept(self, choice: Choice) -> Choice:
        """The choice's continuous hyper-parameters."""
        return {name: v for name, v in choice.items() if name not in (*TRAINING, *self._static)}

    @property
    def _static(self) -> list[str]:
        return [n for n in inspect.signature(self.build).parameters if n not in dict(self.traced)]

    def of_training(self, choice: Choice) -> Choice:
        """The part of the choice that decides what is learned."""
        return {name: value for name, value in choice.items() if name not in self.new_task}

    def train(self, seed: int, tasks: TaskSet, choice: Choice) -> Shared:
        """Train by Adam, whose rate falls to zero over the second half of the steps."""
        choice = TRAINING | self.of_training(choice)
        grid = self.swept(choice) | {name: choice[name] for name in ("learning_rate", "steps")}
        # A sweep of one run takes its settings as arguments, so all of them share a compilation.
        result = pacjax.sweep(
            jax.random.fold_in(jax.random.key(seed), 7),
            self.learner(choice),
            tasks,
            _adam,
            choice["steps"],
            grid={name: [value] for name, value in grid.items()},
            tasks_per_step=min(choice["tasks_per_step"], len(tasks)),
            max_rows=choice["max_rows"],
        )
        return result.state().shared

    def score(self, seed: int, shared: Shared, tasks: TaskSet, choice: Choice) -> pacjax.Metrics:
        """Adapt to the tasks with the choice's settings, and score their queries."""
        hyper = {name: jnp.float32(value) for name, value in self.swept(choice).items()}
        shared = shared._replace(frozen=shared.frozen | hyper)
        return pacjax.evaluate(jax.random.key(seed), self.learner(choice), shared, tasks)


@functools.cache
def _built(method: Method, **settings: Any) -> MetaLearner:
    build = functools.partial(method.build, **settings)
    return pacjax.sweepable(build, **dict(method.traced)) if method.traced else build()


def _adam(learning_rate: jax.Array, steps: jax.Array) -> optax.GradientTransformation:
    return optax.adam(lambda step: learning_rate * jnp.minimum(1, 2 * (1 - step / steps)))


def _plain_bnn(
    prior_std: float,
    inner_rate: float,
    network: str = "relu",
    num_draws: int = 4,
    inner_steps: int = 100,
) -> MetaLearner:
    inner: Choice = {"num_draws": num_draws, "inner_steps": inner_steps, "inner_rate": inner_rate}
    return pacjax.plain_bnn(base.bnn(NETWORKS[network], prior_std=prior_std, **inner))


def _marginal_likelihood(length_scale: float = 1.0, mean: str = "network") -> MetaLearner:
    kernel = base.kernels.squared_exponential(length_scale=length_scale)
    return pacjax.marginal_likelihood(base.gp(MLP() if mean == "network" else None, kernel))


def _mlap(
    network: str = "relu", initial_log_var: float = -7.0, inner_steps: int = 100
) -> MetaLearner:
    mean_field = base.mean_field(NETWORKS[network], initial_log_var=initial_log_var)
    return pacjax.mlap(mean_field, inner_steps=inner_steps)


def _maml(network: str = "relu", inner_steps: int = 3) -> MetaLearner:
    return pacjax.maml(base.point(NETWORKS[network]), inner_steps=inner_steps)


def _bmaml(network: str = "relu", spread: float = 0.05) -> MetaLearner:
    return pacjax.bmaml(base.point(NETWORKS[network]), spread=spread)


def _pacoh_gp() -> MetaLearner:
    return pacjax.pacoh(base.gp(MLP(), base.kernels.deep()), num_particles=5)


def _gibbs_network(
    recipe: Callable[..., MetaLearner],
    prior_std: float,
    inner_rate: float,
    network: str = "relu",
    num_prior_draws: int = 4,
    proposal_rank: int = 0,
    num_draws: int = 2,
    inner_steps: int = 50,
) -> MetaLearner:
    bnn = base.bnn(
        NETWORKS[network],
        prior_std=prior_std,
        num_prior_draws=num_prior_draws,
        proposal_rank=proposal_rank,
        num_draws=num_draws,
        inner_steps=inner_steps,
        inner_rate=inner_rate,
    )
    return recipe(bnn, num_particles=3, new_task_temperature=1.0)


_RECIPES: dict[str, Callable[..., MetaLearner]] = {"pacoh-nn": pacjax.pacoh, "gohp-nn": pacjax.gohp}
_SVGD = "num_draws", "inner_steps", "inner_rate"
METHODS = {
    "plain-bnn": Method(
        _plain_bnn, (*_SVGD, "prior_std", "temperature"), (("prior_std", 0.3), ("inner_rate", 0.2))
    ),
    "marginal-likelihood-gp": Method(_marginal_likelihood),
    "mlap": Method(_mlap, ("inner_steps", "inner_rate")),
    "maml": Method(_maml),
    "bmaml": Method(_bmaml),
    "pacoh-gp": Method(_pacoh_gp),
    **{
        name: Method(
            functools.partial(_gibbs_network, recipe),
            (*_SVGD, "new_task_temperature"),
            (("prior_std", 0.05), ("inner_rate", 0.06)),
        )
        for name, recipe in _RECIPES.items()
    },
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
