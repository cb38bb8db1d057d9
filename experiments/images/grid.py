"""Ding et al.'s comparison: a head adapted to 5-way 1-shot tasks, after observing larger ones.

Settings are traced arguments of `pacjax.trainer`'s step, so all of a cell's runs share a program.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from experiments.images.data import WAYS, Pools
from pacjax import base
from pacjax.networks import Conv4, Network

METHODS = ("fomaml", "maml", "bmaml", "pacoh", "pacmaml")
INNER_STEPS = 6
TASKS_PER_STEP = 4
# New tasks are scored this many at a time.
TASKS_PER_CALL = 20

Sampler = Callable[[jax.Array], pacjax.Task]
AnyNetwork = Conv4 | Network


class Setting(NamedTuple):
    """Adam's rate, the inner loop's, and the temperature alpha of a support set of 5 rows."""

    outer_rate: float
    inner_rate: float
    alpha: float = 1.0


class Budget(NamedTuple):
    """What each cell gets: `trials` runs of the first seed to choose a setting, then the others."""

    steps: int
    trials: int
    seeds: int
    validation_tasks: int
    test_tasks: int
    queries: int = 15


@functools.cache
def dense_block(width: int) -> Network:
    """A cheap stand-in for Conv4's last block and head: dense, normalised, ReLU, a zero head."""

    def init(key: jax.Array, x: jax.Array, outputs: int) -> Any:
        kernel = jax.random.normal(key, (x[0].size, width)) / math.sqrt(x[0].size)
        block = {"kernel": kernel, "log_scale": jnp.zeros(width), "bias": jnp.zeros(width)}
        head = {"kernel": jnp.zeros((width, outputs)), "bias": jnp.zeros(outputs)}
        return {"block": block, "head": head}

    def body(params: Any, x: jax.Array) -> jax.Array:
        block = params["block"]
        x = jax.nn.standardize(x.reshape(len(x), -1) @ block["kernel"])
        return jax.nn.relu(x * jnp.exp(block["log_scale"]) + block["bias"])

    def apply(params: Any, x: jax.Array) -> jax.Array:
        return body(params, x) @ params["head"]["kernel"] + params["head"]["bias"]

    return Network(init, apply, body)


def learner(method: str, network: AnyNetwork, setting: Setting) -> pacjax.MetaLearner:
    """One particle, six steps on the head, a prior of variance 1, and alpha / beta = 5 / m."""
    point = base.point(network, base.cross_entropy(WAYS), adapted="head")
    inner: dict[str, Any] = {"inner_steps": INNER_STEPS, "inner_rate": setting.inner_rate}
    if method in ("fomaml", "maml"):
        return pacjax.maml(point, score_support=True, first_order=method == "fomaml", **inner)
    inner["inner_optimizer"] = optax.adagrad
    if method == "maml-adagrad":
        return pacjax.maml(point, score_support=True, **inner)
    inner["prior_std"] = 1.0
    per_row = setting.alpha / WAYS
    if method == "bmaml":
        return pacjax.bmaml(
            point, num_particles=1, spread=1e-6, temperature=per_row, leader_steps=6, **inner
        )
    gibbs = base.first_order(network, base.cross_entropy(WAYS), adapted="head", **inner)
    # Every task is fresh, and against so many the hyper-prior has no weight.
    if method == "pacoh":
        return pacjax.pacoh(gibbs, temperature=per_row, hyper_prior_std=math.inf)
    return pacjax.pacmaml(
        gibbs, temperature=per_row, support_temperature=per_row, hyper_prior_std=math.inf
    )


def cell(
    method: str,
    size: int,
    network: AnyNetwork,
    pools: Pools,
    first: Setting,
    budget: Budget,
) -> list[Row]:
    """One row, with the test `accuracies`, `[seeds, tasks]`, of the setting that validates best.

    Every cell with the same seed starts from the same weights, and all score the same episodes.
    """
    began = time.process_time()
    episodes = functools.partial(pacjax.episode_sampler, ways=WAYS, shots=1)
    observed = episodes(pools.training, queries=size // WAYS - 1)
    validation, test = (episodes(pool, queries=budget.queries) for pool in pools[1:])
    sample = pacjax.sample_episodes(
        jax.random.key(0), pools.training, 50, ways=WAYS, shots=1, queries=1
    )

    def train(setting: Setting, seed: int) -> pacjax.Shared:
        init_key, key = jax.random.split(jax.random.key(seed))
        state = _start(method, network, setting, init_key, sample)
        return _train(method, network, setting, key, state, observed, budget.steps).shared

    def score(setting: Setting, shared: pacjax.Shared, new: Sampler, count: int) -> np.ndarray:
        batches = jax.random.split(jax.random.key(1000), (count // TASKS_PER_CALL, TASKS_PER_CALL))
        accuracy = functools.partial(_accuracy, method, network, setting, shared, new)
        return np.concatenate([accuracy(keys) for keys in batches])

    run = functools.cache(train)
    tried = search(
        lambda setting: score(setting, run(setting, 0), validation, budget.validation_tasks).mean(),
        first,
        budget.trials,
    )
    best = max(tried, key=tried.__getitem__)
    runs = [run(best, seed) for seed in range(budget.seeds)]
    accuracies = np.array([score(best, shared, test, budget.test_tasks) for shared in runs])
    if np.isnan(accuracies).any():
        raise FloatingPointError(f"{method} diverged with {best}, on tasks of {size} rows.")
    row = {
        "accuracies": accuracies.astype(float).round(5).tolist(),
        "chosen": best._asdict(),
        "validation": {
            f"{setting.outer_rate:.2g} {setting.inner_rate:.2g}": round(value, 4)
            for setting, value in tried.items()
        },
        "steps": budget.steps,
        "cpu_seconds": round(time.process_time() - began, 1),
    }
    return [row]


def search(score: Callable[[Setting], float], first: Setting, trials: int) -> dict[Setting, float]:
    """Climb from `first`, always to an untried neighbour of the best setting that has one.

    Neighbours differ by a factor of 3 in one rate. A run that diverges scores zero.
    """
    tried: dict[Setting, float] = {}
    untried = [first]
    for _ in range(trials):
        tried[untried[0]] = float(np.nan_to_num(score(untried[0])))
        near = (
            setting._replace(**{name: getattr(setting, name) * factor})
            for setting in sorted(tried, key=tried.__getitem__, reverse=True)
            for name in ("inner_rate", "outer_rate")
            for factor in (1 / 3, 3)
        )
        untried = [new for new in near if not any(np.allclose(new, old, atol=0) for old in tried)]
    return tried


def nearest_mean(pools: Pools, num_tasks: int) -> np.ndarray:
    """`[1, tasks]`, the accuracies of the likest support row by cosine, with nothing trained.

    Rows are centred on the training classes' mean.
    """
    key, centre = jax.random.key(2), pools.training.x.mean(axis=0, dtype=float)
    tasks = pacjax.sample_episodes(key, pools.test, num_tasks, ways=WAYS, shots=1, queries=5)

    def accuracy(support: pacjax.Data, query: Any, _: None) -> float:
        means, rows = ((part.x - centre).reshape(len(part.y), -1) for part in (support, query))
        likeness = rows @ means.T / np.linalg.norm(means, axis=1)
        return np.mean(support.y[likeness.argmax(axis=1)] == query.y)

    return np.array([[accuracy(*task) for task in tasks]])


def estimate(values: np.ndarray) -> Row:
    """The mean of `[seeds, tasks]`, with a standard error that counts the spread of both."""
    means = [values.mean(axis=axis) for axis in (0, 1)]
    spread = math.sqrt(sum(part.var(ddof=1) / len(part) for part in means if len(part) > 1))
    seeds, tasks = values.shape
    return {"value": float(values.mean()), "spread": spread, "seeds": seeds, "tasks": tasks}


@jax.jit(static_argnums=(0, 1))
def _start(
    method: str, network: AnyNetwork, setting: Setting, key: jax.Array, sample: pacjax.TaskSet
) -> pacjax.State:
    optimizer = optax.adam(setting.outer_rate)
    return pacjax.trainer(learner(method, network, setting), optimizer).init(key, sample)


@jax.jit(static_argnums=(0, 1))
def _train(
    method: str,
    network: AnyNetwork,
    setting: Setting,
    key: jax.Array,
    state: pacjax.State,
    observed: Sampler,
    num_steps: int,
) -> pacjax.State:
    _, step = pacjax.trainer(learner(method, network, setting), optax.adam(setting.outer_rate))

    def one(index: jax.Array, state: pacjax.State) -> pacjax.State:
        tasks = jax.vmap(observed)(jax.random.split(jax.random.fold_in(key, index), TASKS_PER_STEP))
        batch = pacjax.Batch(tasks, jnp.arange(TASKS_PER_STEP), jnp.ones(TASKS_PER_STEP))
        return step(state, batch)[0]

    return jax.lax.fori_loop(0, num_steps, one, state)


@jax.jit(static_argnums=(0, 1))
def _accuracy(
    method: str,
    network: AnyNetwork,
    setting: Setting,
    shared: pacjax.Shared,
    new: Sampler,
    keys: jax.Array,
) -> jax.Array:
    """For each key's task; NaN if the run diverged."""
    model = learner(method, network, setting)

    def of_task(key: jax.Array) -> jax.Array:
        support, query, _ = new(key)
        assert query is not None
        prediction = model.predict(model.adapt(key, shared, support), query.x)
        accuracy = jnp.mean(prediction.label == query.y)
        return jnp.where(jnp.isfinite(prediction.probs).all(), accuracy, jnp.nan)

    return jax.vmap(of_task)(keys)
