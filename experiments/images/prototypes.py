"""Conv4 with a head of class means, trained on wide episodes and certified on test classes."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from experiments.images.data import WAYS, Pools
from pacjax import base
from pacjax.networks import Conv4

SHIFT = 2
QUERIES = 5
DECIMALS = 4


class Training(NamedTuple):
    """One episode a step, of `ways * (shots + queries)` images."""

    steps: int
    ways: int
    shots: int
    queries: int
    filters: int = 64
    mirror: bool = False
    rate: float = 0.01


def classifier(training: Training, ways: int) -> pacjax.MetaLearner:
    """A prototypical network on features of unit length. One set of weights serves any `ways`."""
    head = base.class_means(ways, scale=10.0, normalize=True)
    return pacjax.maml(base.point(Conv4(training.filters), head), inner_steps=0)


def train(pool: pacjax.Pool, training: Training, checkpoint_dir: Path | None) -> pacjax.Shared:
    """Meta-train `classifier` on the training classes."""
    episodes = pacjax.episode_sampler(
        pool,
        ways=training.ways,
        shots=training.shots,
        queries=training.queries,
        augment=functools.partial(jitter, mirror=training.mirror),
    )
    state, _ = pacjax.fit(
        jax.random.key(0),
        classifier(training, training.ways),
        episodes,
        _muon(training),
        training.steps,
        tasks_per_step=1,
        tune=False,
        checkpoint_dir=checkpoint_dir,
        checkpoint_seconds=120,
    )
    return state.shared


def certified(
    learner: pacjax.MetaLearner, shared: pacjax.Shared, pool: pacjax.Pool, num_tasks: int
) -> list[Row]:
    """The accuracy on 5-way 1-shot tasks, and two certificates on the error, each at 95%.

    The first covers further episodes of this pool. The second, from episodes that share no class,
    covers new classes from the population that the pool's were drawn from.
    """
    draw_key, key = jax.random.split(jax.random.key(1))
    draw = functools.partial(pacjax.sample_episodes, draw_key, pool, ways=WAYS, shots=1)
    tasks = draw(num_tasks, queries=QUERIES)
    accuracy = pacjax.evaluate(key, learner, shared, tasks).accuracy
    assert accuracy is not None
    rows: list[Row] = [
        {"metric": "accuracy", "value": accuracy.mean, "spread": accuracy.standard_error}
        | {"tasks": num_tasks}
    ]
    apart = draw(queries=QUERIES, disjoint=True)
    for metric, episodes in (("certificate", tasks), ("certificate_disjoint", apart)):
        rows.append({"metric": metric, **certificate(key, learner, shared, episodes)})
    return rows


def certificate(
    key: jax.Array, learner: pacjax.MetaLearner, shared: pacjax.Shared, episodes: pacjax.TaskSet
) -> Row:
    """A bound on the error at 95%, rounded up so that the figure in a table is itself a bound."""
    found = pacjax.certify(key, learner, shared, episodes, loss=pacjax.losses.zero_one())
    value = math.ceil(found.bound * 10**DECIMALS) / 10**DECIMALS
    details = {"error": found.empirical_risk, "tasks": found.num_tasks, "delta": found.delta}
    return {"value": value, "inequality": found.method, **details}


def feature_pools(pools: Pools, training: Training, shared: pacjax.Shared, blocks: int) -> Pools:
    """The pools with each image replaced by the output of the trained network's first blocks."""
    body = jax.tree.map(lambda leaf: leaf[0], shared.params["weights"]["body"])

    network, scaling = Conv4(training.filters), shared.frozen["scaling"]
    features = jax.jit(lambda x: network.feature_maps(body, scaling.inputs(x), blocks))

    def mapped(pool: pacjax.Pool) -> pacjax.Pool:
        # The last batch wraps around, so that all have one shape.
        batches = np.arange(len(pool) + -len(pool) % 64).reshape(-1, 64) % len(pool)
        x = np.concatenate([features(pool.x[rows]) for rows in batches])
        return pacjax.Pool(x[: len(pool)], pool.y, pool.names, pool.groups)

    return Pools(*map(mapped, pools))


def jitter(key: jax.Array, x: jax.Array, *, mirror: bool) -> jax.Array:
    """Shift each image by up to `SHIFT` pixels each way and, if asked, mirror half of them."""
    shift_key, mirror_key = jax.random.split(key)
    if mirror:
        x = jnp.where(jax.random.bernoulli(mirror_key, shape=(len(x), 1, 1, 1)), x[:, :, ::-1], x)
    padded = jnp.pad(x, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)], mode="edge")
    corners = jax.random.randint(shift_key, (len(x), 3), 0, jnp.array([2 * SHIFT + 1] * 2 + [1]))
    return jax.vmap(jax.lax.dynamic_slice, (0, 0, None))(padded, corners, x.shape[1:])


def _muon(training: Training) -> optax.GradientTransformation:
    """Muon for the kernels, whose first axis is the particle's, and Adam for the rest."""
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=(1, 2, 3), output_axis=4)
    return optax.contrib.muon(
        optax.linear_schedule(training.rate, 0, training.steps),
        beta=0.9,
        weight_decay=0.05,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=functools.partial(
            jax.tree.map, lambda leaf: axes if leaf.ndim == 5 else None
        ),
    )
