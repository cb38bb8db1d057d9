"""`fit_certified` beside the risk that it bounds, and how often its bound is false."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import ndtr

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from pacjax import base
from pacjax.environments import sinusoid
from pacjax.networks import MLP

SHOTS, ROWS, TOLERANCE = 5, 20, 0.5
LOSS = pacjax.losses.tolerance(TOLERANCE)
ADAM, SGD = optax.adam(5e-3), optax.sgd(0.2)
NETWORK = MLP((16, 16))
LEARNERS = {
    "PACOH-GP": pacjax.pacoh(base.gp(NETWORK, base.kernels.deep(MLP((16,))))),
    "MAML": pacjax.maml(base.point(NETWORK), support_size=SHOTS, inner_steps=2),
    "plain GP": pacjax.pacoh(base.gp(None, base.kernels.squared_exponential())),
}
# Training on all tasks gains most where a run was cut short, and pays least for few parameters.
RUNS = ("PACOH-GP", 1500), ("MAML", 1500), ("MAML", 50), ("plain GP", 50)


class Preset(NamedTuple):
    draws: int
    repetitions: int
    sizes: tuple[int, ...] = (30, 400)


PRESETS = {"quick": Preset(0, 5, ()), "cpu": Preset(3, 500), "paper": Preset(50, 10_000)}


def draws_of(name: str, steps: int, size: int, preset: Preset) -> list[Row]:
    """Both routes on the same tasks, with their risks on 5,000 fresh ones."""
    fresh: Any = pacjax.split_tasks(
        jax.random.key(0), sinusoid(jax.random.key(1), 5000, ROWS), SHOTS
    )

    def run(seed: int, try_all_tasks: bool) -> dict[str, float]:
        tasks_key, key = jax.random.split(jax.random.key(100 + seed))
        learner, shared, certificate = pacjax.fit_certified(
            key,
            LEARNERS[name],
            sinusoid(tasks_key, size, ROWS),
            ADAM,
            steps,
            shots=SHOTS,
            loss=LOSS,
            try_all_tasks=try_all_tasks,
            tasks_per_step=8,
        )
        risk = float(
            np.mean(LOSS(pacjax.predict_tasks(key, learner, shared, fresh), fresh.query.y))
        )
        found = {"bound": certificate.bound, "risk": risk, "gap": certificate.bound - risk}
        return found | ({"wins": certificate.shared is not None} if try_all_tasks else {})

    rows = []
    for method, try_all_tasks in ("held out", False), ("try_all_tasks", True):
        results = [run(seed, try_all_tasks) for seed in range(preset.draws)]
        for metric in results[0]:
            values = np.round([float(result[metric]) for result in results], 5)
            where = {
                "setting": f"{name}, {steps:,} steps, {size} tasks",
                "method": method,
                "metric": metric,
            }
            rows.append(where | {"value": values.mean(), "draws": values.tolist(), "decimals": 3})
    return rows


def _predict(weights: jax.Array, x: jax.Array) -> pacjax.Regression:
    return pacjax.Regression(x @ weights.T, jnp.ones((len(x), 1)))


# One linear model for all tasks. With more inputs than training rows, it memorises those.
MEMORISER = pacjax.MetaLearner(
    init=lambda key, summary: (pacjax.Shared(jnp.zeros((1, *summary.x_shape)), {}), None),
    task_terms=lambda key, particle, local, task: {
        "loss": task.data.average((task.data.x @ particle.params - task.data.y) ** 2)
    },
    objective=pacjax.mean_of("loss"),
    precondition=optax.identity(),
    adapt=lambda key, shared, data: shared.params,
    predict=_predict,
)


def margin(seed: int, **options: Any) -> float:
    """The bound less the exact risk, on 90 tasks of one row whose target is pure noise."""
    rng = np.random.default_rng(seed)
    tasks = pacjax.TaskSet.from_arrays(rng.normal(size=(90, 1, 40)), rng.normal(size=(90, 1)))
    _, shared, certificate = pacjax.fit_certified(
        jax.random.key(seed), MEMORISER, tasks, SGD, 100, shots=0, loss=LOSS, **options
    )
    deviation = np.sqrt(1 + np.sum(np.square(shared.params)))
    return certificate.bound - 2 * ndtr(-TOLERANCE / deviation)


def simulation(delta: float, count: int) -> list[Row]:
    false = np.mean([margin(seed, delta=delta) < 0 for seed in range(count)])
    where = {"setting": f"delta {delta}", "method": "held out", "metric": "false"}
    return [where | {"value": float(false), "repetitions": count, "decimals": 3}]


def all_rows(name: str, cache: Path | None) -> list[Row]:
    preset, rows = PRESETS[name], []
    for size, (learner, steps) in itertools.product(preset.sizes, RUNS):
        compute = functools.partial(draws_of, learner, steps, size, preset)
        rows += cached(cache, f"one_call.{name}.{learner}.{steps}.{size}", compute)
    for delta in 0.05, 0.5:
        compute = functools.partial(simulation, delta, preset.repetitions)
        rows += cached(cache, f"one_call.{name}.{delta}", compute)
    return rows
