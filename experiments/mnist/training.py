"""Meta-training: a warm start on the pooled tasks, then the method's own steps."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import pacjax
from experiments.mnist.methods import plain_network
from experiments.mnist.presets import Rates, Study
from experiments.mnist.tasks import NUM_TASKS, Observed
from pacjax.base.variational import Diagonal

POOLED_ROWS = 256
_INIT_KEY, _WARM_KEY, _META_KEY = (functools.partial(jax.random.key, seed) for seed in range(3))


def warm_start(study: Study, observed: Observed) -> pacjax.State:
    """One plain network, trained on warped rows of all the tasks."""
    learner, optimizer = plain_network(study), _warm_optimizer(study.warm_steps, study.warm_rate)
    state = _begin(learner, optimizer, observed)
    return _train(learner, optimizer, _pooled, (), study.warm_steps, _WARM_KEY(), state, observed)


def meta_train(
    study: Study, learner: pacjax.MetaLearner, observed: Observed, warm: pacjax.Shared | None
) -> pacjax.State:
    """`learner` after its own steps, from `warm` if there is one."""
    is_maml = learner.kl is None
    optimizer = _meta_optimizer(study.meta_steps, study.meta_tasks / NUM_TASKS, study.meta_rates)
    state = _begin(learner, optimizer, observed)
    params = state.shared.params
    if is_maml and warm is not None:
        params = params | {"weights": warm.params["weights"]}
    elif not is_maml:
        mean, log_var = params["prior"]
        if study.first_layer_std is not None:
            first = optax.tree.full_like(log_var["layer_0"], 2 * math.log(study.first_layer_std))
            log_var = log_var | {"layer_0": first}
        first_scale, scale = study.init_scale
        mean = _by_name(lambda name, a: (first_scale if "layer_0" in name else scale) * a, mean)
        mean = mean if warm is None else warm.params["weights"]
        params = params | {"prior": params["prior"]._replace(mean=mean, log_var=log_var)}
    state = state._replace(shared=state.shared._replace(params=params))
    shape = observed.num_tasks, study.meta_tasks, study.meta_rows
    steps = study.meta_steps
    return _train(learner, optimizer, _by_task, shape, steps, _META_KEY(), state, observed)


def _pooled(key: jax.Array, step: jax.Array, observed: Observed) -> pacjax.Batch:
    owners_key, key = jax.random.split(key)
    owners = jax.random.randint(owners_key, (1, POOLED_ROWS), 0, observed.num_tasks)
    return observed.draw(key, owners, warp=True)


def _by_task(
    key: jax.Array, step: jax.Array, observed: Observed, total: int, count: int, rows: int
) -> pacjax.Batch:
    """`rows` of each of `count` tasks, which the `total` supply in turn."""
    ids = jnp.arange(total) if count >= total else (step * count + jnp.arange(count)) % total
    owners = jnp.broadcast_to(ids[:, None], (len(ids), rows))
    return observed.draw(key, owners, warp=False)._replace(ids=ids)


def _begin(
    learner: pacjax.MetaLearner, optimizer: optax.GradientTransformation, observed: Observed
) -> pacjax.State:
    return _compiled_init(learner, optimizer)(_INIT_KEY(), observed.sample())


@functools.cache
def _compiled_init(
    learner: pacjax.MetaLearner, optimizer: optax.GradientTransformation
) -> Callable[..., pacjax.State]:
    return jax.jit(pacjax.trainer(learner, optimizer).init)


def _train(
    learner: pacjax.MetaLearner,
    optimizer: optax.GradientTransformation,
    draw: Callable[..., pacjax.Batch],
    shape: tuple[int, ...],
    num_steps: int,
    key: jax.Array,
    state: pacjax.State,
    observed: Observed,
) -> pacjax.State:
    if num_steps == 0:
        return state
    keys = jax.random.split(key, num_steps)
    state, objectives = _scan(learner, optimizer, draw, shape, keys, state, observed)
    if not jnp.isfinite(objectives).all():
        raise FloatingPointError("Meta-training diverged. Lower the study's rates.")
    return state


@jax.jit(static_argnums=(0, 1, 2, 3))
def _scan(
    learner: pacjax.MetaLearner,
    optimizer: optax.GradientTransformation,
    draw: Callable[..., pacjax.Batch],
    shape: tuple[int, ...],
    keys: jax.Array,
    state: pacjax.State,
    observed: Observed,
) -> tuple[pacjax.State, jax.Array]:
    def advance(state: pacjax.State, key: jax.Array) -> tuple[pacjax.State, jax.Array]:
        batch = draw(key, state.step, observed, *shape)
        state, info = pacjax.trainer(learner, optimizer).step(state, batch)
        return state, info.objective

    return jax.lax.scan(advance, state, keys)


@functools.cache
def _warm_optimizer(num_steps: int, rate: float) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(0, rate, num_steps // 50, max(num_steps, 1))
    return optax.adamw(schedule, weight_decay=0.15)


@functools.cache
def _meta_optimizer(num_steps: int, share: float, rates: Rates) -> optax.GradientTransformation:
    """Adam. If log-variances have a rate of their own, all rates decay to zero.

    A task's posterior counts only the steps that it is in, which are a `share` of all.
    """
    if rates.variance is None:
        return optax.adam(rates.mean)
    faster, free = rates.variance / rates.mean, rates.first_layer is not None

    def adam(steps: float, decay: float, first: float, others: float, spread: float) -> Any:
        def factor(name: str) -> float:
            if "log_var" in name:
                return faster * (spread if "layer_0" in name else others)
            return first if "layer_0" in name else others

        means = functools.partial(_by_name, lambda name, _: "log_var" not in name)
        return optax.chain(
            _adam_by_unit() if free else optax.scale_by_adam(),
            optax.add_decayed_weights(decay, mask=means),
            optax.stateless(lambda tree, _: _by_name(lambda name, a: factor(name) * a, tree)),
            optax.scale_by_learning_rate(
                optax.cosine_decay_schedule(rates.mean, max(round(steps), 1))
            ),
        )

    boost, (first, others) = rates.first_layer or 1.0, rates.of_task
    of_prior = adam(num_steps, rates.weight_decay, boost, 1, 0 if free else 1)
    of_task = adam(share * num_steps, 0, boost * first, others, others)

    def update(updates: Any, *others: Any) -> Any:
        return (of_task if isinstance(updates, Diagonal) else of_prior).update(updates, *others)

    return optax.GradientTransformation(of_prior.init, update)


def _adam_by_unit() -> optax.GradientTransformation:
    """Adam, with one second moment for all the weights into a unit of the first layer.

    Plain Adam moves the weight of a pixel that is nearly always blank as fast as any other, and a
    new task may move ink there.
    """
    adam = optax.scale_by_adam()

    def pooled(name: str, update: jax.Array, moment: jax.Array) -> jax.Array:
        if "log_var" in name or "layer_0" not in name or "kernel" not in name:
            return update
        return update * jnp.sqrt(moment / (moment.mean(axis=-2, keepdims=True) + 1e-30))

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = adam.update(updates, state)
        return _by_name(pooled, updates, state.nu), state

    return optax.GradientTransformation(adam.init, update)


def _by_name(function: Callable[..., Any], *trees: Any) -> Any:
    return jax.tree.map_with_path(lambda path, *a: function(jax.tree_util.keystr(path), *a), *trees)
