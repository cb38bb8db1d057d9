"""The learners' gradients, against finite differences and closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import pacjax
from pacjax import base
from pacjax.data import Scaling, summarize
from pacjax.networks import MLP, Network
from tests.quadratic import quadratic_gradients
from tests.support import KEY, assert_trees_close, pairs, reference_cases, toy_tasks

SMALL = MLP((3,))
(X, Y), *_ = pairs(sizes=[7])
TASK = pacjax.Task(pacjax.Data(X[:3], Y[:3]), pacjax.Data(X[3:], Y[3:]))
# One weight, which is also the output.
SCALAR = Network(lambda key, x, outputs: jnp.zeros(()), lambda h, x: jnp.full((len(x), 1), h))


@functools.cache
def start_of(dtype):
    """The parameters and scaling of a small network, in the precision now in force."""
    learner = pacjax.maml(base.point(SMALL))
    shared = jax.jit(lambda: learner.init(KEY, summarize(toy_tasks()))[0])()
    return jax.tree.map(lambda a: a[0], shared.params), shared.frozen["scaling"]


def term_of_weights(learner, task=TASK, **hyper):
    """A learner's first term as a function of the flat weights, and those weights."""
    params, scaling = start_of(jnp.zeros(()).dtype)
    flat, unflatten = ravel_pytree(params["weights"])

    def term(flat):
        frozen = {"scaling": scaling, **hyper}
        particle = pacjax.Shared({**params, "weights": unflatten(flat)}, frozen)
        return next(iter(learner.task_terms(KEY, particle, None, task).values()))

    return term, flat


def gradient_of(learner, task=TASK, **hyper):
    term, flat = term_of_weights(learner, task, **hyper)
    return jax.jit(jax.grad(term))(flat)


@pytest.mark.parametrize(
    ("learner", "hyper"),
    [
        (pacjax.maml(base.point(SMALL)), {"inner_rate": 0.1}),
        (pacjax.maml(base.point(SMALL), score_support=True, remat=True), {"inner_rate": 0.1}),
        (pacjax.maml(base.point(SMALL, adapted="head")), {"inner_rate": 0.1}),
        (pacjax.maml(base.point(SMALL), inner_optimizer=optax.adam), {"inner_rate": 0.05}),
        (
            pacjax.implicit_maml(
                base.point(SMALL, adapted=("bias", "head")),
                inner_steps=500,
                inner_optimizer=optax.sgd,
                solver_steps=10,
            ),
            {"inner_rate": 0.05, "strength": 3.0},
        ),
    ],
    ids=["maml", "all-rows-remat", "anil", "adam", "implicit"],
)
def test_gradients_match_finite_differences(learner, hyper, float64):
    term, flat = term_of_weights(learner, **hyper)
    value_and_grad = jax.jit(jax.value_and_grad(term))
    steps = 1e-6 * np.eye(len(flat))
    differences = [value_and_grad(flat + e)[0] - value_and_grad(flat - e)[0] for e in steps]
    np.testing.assert_allclose(value_and_grad(flat)[1], np.array(differences) / 2e-6, 1e-5, 1e-7)


@pytest.mark.parametrize("optimizer", [optax.adam, optax.adagrad, optax.rmsprop])
def test_adaptive_inner_optimizers_give_finite_gradients_where_a_gradient_is_zero(optimizer):
    # With no support every inner gradient is zero; with inputs at the mean, the first kernel's.
    learner = pacjax.maml(base.point(SMALL), inner_optimizer=optimizer)
    x = np.broadcast_to(start_of(jnp.zeros(()).dtype)[1].x_mean, (3, 2))

    def gradient(mask):
        return gradient_of(
            learner, TASK._replace(data=pacjax.Data(x, Y[:3], mask)), inner_rate=0.01
        )

    found = jax.vmap(gradient)(np.array([[False] * 3, [True] * 3]))
    assert np.isfinite(found).all()
    assert np.any(found, axis=1).all()


def quadratic_task(a, y, a_support, y_support):
    """One support row and one query row, with the given quadratics on S' and on S."""
    a_query = 2 * a - a_support
    rows = (a_support, y_support), (a_query, (2 * a * y - a_support * y_support) / a_query)
    return pacjax.Task(*(pacjax.Data(jnp.zeros((1, 1)), jnp.array([row])) for row in rows))


QUADRATIC = base.custom_loss(lambda h, y: y[:, 0] * (h[:, 0] - y[:, 1]) ** 2)


def slope(learner, p, task, params=None, **hyper):
    def term(p):
        particle = pacjax.Shared(
            {"weights": p, "likelihood": {}} if params is None else params(p),
            {"scaling": Scaling(), **hyper},
        )
        return next(iter(learner.task_terms(KEY, particle, None, task).values()))

    return jax.grad(term)(p)


@pytest.mark.parametrize(("num_draws", "tolerance"), [(1, 1e-6), (6, 1e-3)])
def test_pacoh_and_pacmaml_match_the_quadratic_closed_forms(num_draws, tolerance, float64):
    def slopes(p, var, a, y, a_support, y_support, alpha, beta):
        network = base.first_order(
            SCALAR,
            QUADRATIC,
            prior_std=var**0.5,
            num_draws=num_draws,
            inner_steps=20000,
            inner_rate=1 / (1 / var + 2 * jnp.maximum(beta * a, alpha * a_support)),
            inner_optimizer=optax.sgd,
        )
        task = quadratic_task(a, y, a_support, y_support)
        hyper = {"temperature": beta / 2, "support_temperature": alpha}
        return [slope(make(network), p, task, **hyper) for make in (pacjax.pacoh, pacjax.pacmaml)]

    cases = [inputs for inputs, _ in reference_cases("quadratic_gradients")]
    inputs = {name: np.array([case[name] for case in cases], float) for name in cases[0]}
    wanted = quadratic_gradients(**inputs)
    found = jax.jit(jax.vmap(slopes))(**inputs)
    assert_trees_close(found, [wanted["grad_w1"], wanted["grad_w2_pacmaml"]], tolerance, tolerance)


# On S the loss is (h - 1)^2 and on S' it is (h - 2)^2 / 2, up to constants. Each starts at h = 0.
@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        # One step of 0.1 on S' reaches 0.2, where the slope on S is -1.6, and dq/dp is 0.9.
        (functools.partial(pacjax.maml, score_support=True), 0.9 * -1.6),
        (functools.partial(pacjax.maml, score_support=True, first_order=True), -1.6),
        (pacjax.reptile, 0 - 0.2),
        (pacjax.pretraining, -2.0),
    ],
    ids=["maml", "first-order", "reptile", "pretraining"],
)
def test_one_inner_step_gives_the_textbook_gradient(make, wanted):
    learner = make(base.point(SCALAR, QUADRATIC), inner_steps=1)
    found = jax.jit(lambda: slope(learner, 0.0, quadratic_task(1, 1, 0.5, 2), inner_rate=0.1))()
    assert found == pytest.approx(wanted, rel=1e-5)


def test_lbfgs_solves_the_proximal_problems():
    task, point = quadratic_task(1, 1, 0.5, 2), base.point(SCALAR, QUADRATIC)
    learners = pacjax.proximal_reptile(point), pacjax.implicit_maml(point, score_support=True)
    found = jax.jit(
        lambda: [slope(one, 0.0, task, inner_rate=1.0, strength=3.0) for one in learners]
    )()
    # The minimisers are 2 / 5 on S and 1 / 2 on S', where the Hessian is 1.
    assert_trees_close(found, [3 * (0 - 2 / 5), 2 * (1 / 2 - 1) / (1 + 1 / 3)])


def test_bmaml_with_one_particle_follows_its_leader():
    learner = pacjax.bmaml(base.point(SCALAR, QUADRATIC), num_particles=1, inner_steps=1)
    hyper = {"inner_rate": 0.1, "temperature": 1.0, "prior_std": np.inf}

    def params(p):
        return {"weights": 0.0, "likelihood": {}, "starts": p[None]}

    found = jax.jit(lambda p: slope(learner, p, quadratic_task(1, 1, 0.5, 2), params, **hyper))(0.0)
    chaser, leader = 0.2, 0.2 + 0.1 * 1.6
    assert found == pytest.approx(2 * (chaser - leader) * 0.9, rel=1e-5)


def test_support_and_query_sizes_may_differ_between_tasks():
    sizes = [(1, 5), (4, 1), (2, 3)]
    rows = pairs(sizes=[sum(size) for size in sizes])
    tasks = [
        pacjax.Task(pacjax.Data(x[:k], y[:k]), pacjax.Data(x[k:], y[k:]))
        for (x, y), (k, _) in zip(rows, sizes, strict=True)
    ]
    stacked = pacjax.stack_tasks(tasks)
    learner = pacjax.maml(base.point(MLP(())), inner_steps=1, inner_rate=0.1)
    init, step = pacjax.trainer(learner, optax.sgd(0.1))
    state = jax.jit(init)(KEY, stacked)
    head = jax.tree.map(lambda a: np.asarray(a[0]), state.shared.params["weights"]["head"])
    weights, scaling = (
        np.append(head["kernel"], head["bias"]),
        jax.device_get(state.shared.frozen["scaling"]),
    )

    def standard(data):
        x = (data.x - scaling.x_mean) * scaling.x_factor
        return np.c_[x, np.ones(len(x))], (data.y - scaling.y_mean) / scaling.y_std

    def query_loss(task):
        (x, y), (new_x, new_y) = standard(task.data), standard(task.query)
        adapted = weights - 0.1 * 2 * x.T @ (x @ weights - y) / len(y)
        return np.mean((new_x @ adapted - new_y) ** 2)

    found = jax.jit(step)(state, stacked)[1].objective
    assert found == pytest.approx(np.mean([query_loss(task) for task in tasks]), rel=1e-4)
