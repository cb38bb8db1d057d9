"""What an optimiser sees, against plain optax loops on one network."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

import pacjax
from pacjax.training import optimizers, starting
from tests.linear import LINEAR
from tests.support import KEY, assert_trees_close, assert_trees_equal, toy_tasks

TASKS = toy_tasks()


def objective(params):
    hidden = jnp.tanh(jnp.array([[1.0, -2.0], [0.5, 0.3]]) @ params["kernel"] + params["bias"])
    return jnp.sum((params["scale"] * hidden - 0.3) ** 2)


def learner_of(count):
    """Its particles do not interact."""

    def init(key, summary):
        shapes = {"kernel": (count, 2, 3), "bias": (count, 3), "scale": (count,)}
        return pacjax.Shared({k: jax.random.normal(key, v) for k, v in shapes.items()}, {}), None

    return LINEAR._replace(
        init=init,
        task_terms=lambda key, particle, local, task: {"loss": objective(particle.params)},
        objective=pacjax.mean_of("loss"),
        precondition=optax.identity(),
    )


def plain_loop(optimizer, params, num_steps):
    def step(carry, _):
        updates, state = optimizer.update(jax.grad(objective)(carry[0]), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, (params, optimizer.init(params)), length=num_steps)[0]


def trained(count, optimizer, num_steps=10):
    init, step = pacjax.trainer(learner_of(count), optimizer)
    state = jax.jit(init)(KEY, TASKS)
    last, _ = jax.lax.scan(lambda state, _: step(state, TASKS), state, length=num_steps)
    return state.shared.params, last.shared.params


def kernels(params):
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


@pytest.mark.parametrize(
    ("count", "optimizer"),
    [
        (1, contrib.muon(0.05)),
        (2, optax.adamw(0.05, weight_decay=1.0, mask=kernels)),
        (2, optax.apply_if_finite(contrib.prodigy(estim_lr0=0.01), 3)),
    ],
)
def test_each_particle_moves_as_one_network_does_under_optax(count, optimizer):
    start, found = trained(count, optimizer)
    wanted = jax.vmap(lambda params: plain_loop(optimizer, params, 10)[0])(start)
    assert_trees_close(found, wanted, atol=1e-4)


def test_particles_get_their_own_noise():
    start, found = trained(2, optax.chain(optax.set_to_zero(), optax.add_noise(1.0, 0.0, key=0)))
    moves = found["kernel"] - start["kernel"]
    assert np.abs(moves[0] - moves[1]).min() > 1e-3


def test_a_schedule_free_run_gives_its_evaluation_parameters_from_any_start():
    free = contrib.schedule_free_adamw(0.1)
    only_kernels = optax.partition({True: free, False: optax.sgd(0.1)}, kernels)
    learner = learner_of(2)
    start = learner.init(jax.random.key(5), None)[0]
    state, _ = pacjax.fit(KEY, learner, TASKS, only_kernels, 10, start=start)
    params, own = jax.vmap(lambda one: plain_loop(only_kernels, one, 10))(start.params)
    own = own.inner_states[True].inner_state._replace(b1=0.9)
    wanted = contrib.schedule_free_eval_params(own._replace(z=own.z["kernel"]), params["kernel"])
    assert np.abs(wanted - params["kernel"]).max() > 0.01
    assert_trees_close(state.shared.params, params | {"kernel": wanted}, atol=1e-4)


def test_a_line_search_takes_several_particles_together():
    assert jax.vmap(objective)(trained(2, optax.lbfgs(), 30)[1]).max() < 1e-3


@pytest.mark.parametrize("optimizer", [contrib.muon(0.05), contrib.schedule_free_sgd(0.1)])
def test_a_checkpoint_of_an_optimiser_of_all_particles_goes_on_as_it_began(optimizer, tmp_path):
    learner = learner_of(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pacjax.training.step.initial_state", lambda own, params: own.init(params))
        start, _ = pacjax.fit(KEY, learner, TASKS, optimizer, 0)
        pacjax.fit(KEY, learner, TASKS, optimizer, 2, checkpoint_dir=tmp_path)
    starting.compile_begin.cache_clear()
    found, _ = pacjax.fit(KEY, learner, TASKS, optimizer, 5, checkpoint_dir=tmp_path)

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.vmap(jax.grad(objective))(params), state, params)
        return optax.apply_updates(params, updates), state

    carry = start.shared.params, optimizer.init(start.shared.params)
    for _ in range(5):
        carry = step(*carry)
    assert_trees_close(found.shared.params, carry[0], atol=1e-4)
    further, _ = pacjax.fit(KEY, learner, TASKS, optimizer, 1, start=found)
    assert_trees_close(further.shared.params, step(*carry)[0], atol=1e-4)


def test_adams_state_is_that_of_the_stacked_parameters():
    params, adam = learner_of(3).init(KEY, None)[0].params, optax.adam(0.1)
    assert_trees_equal(optimizers.initial_state(adam, params), adam.init(params))


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(optax.sgd(0.1), 3, 0.5),
        contrib.sophia(0.1),
        contrib.dpsgd(0.1, 1.0, 1.0, 0),
        contrib.sam(optax.sgd(0.1), optax.sgd(0.1)),
    ],
)
def test_an_optimiser_that_needs_more_than_a_gradient_is_refused(optimizer):
    with pytest.raises(ValueError, match=r"This optimiser cannot train here: .* optax.adam"):
        pacjax.fit(KEY, learner_of(1), TASKS, optimizer, 1)


def test_a_function_that_builds_an_optimiser_is_none():
    with pytest.raises(TypeError, match=r"Try optax.adam\(1e-3\)"):
        pacjax.fit(KEY, learner_of(1), TASKS, optax.adam, 1)
