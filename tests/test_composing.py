"""Users' own meshes, optimisers and dicts of inputs, and what goes wrong in a first step."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import pacjax
from pacjax import base
from pacjax.core.learner import task_mean
from pacjax.data import summarize
from tests.learners import ADAM, CASES, NETWORK, train
from tests.linear import LINEAR, SGD, WITH_STATE
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, assert_trees_equal, pairs, toy_tasks

TASKS = toy_tasks()


def test_an_average_takes_one_value_for_each_row():
    data = pacjax.Data(np.zeros((3, 1)), np.zeros(3), np.array([True, True, False]))
    assert data.average(jnp.array([[1.0], [3.0], [100.0]])) == 2
    with pytest.raises(ValueError, match=r"shape \(3, 3\) for 3 rows.*sum\(axis=-1\)"):
        data.average(jnp.ones((3, 3)))


def test_everything_runs_inside_the_callers_own_mesh():
    def work(**keywords):
        key, named = jax.random.key(0), {"task_axis": "data"} if keywords else {}
        state, _ = pacjax.fit(
            key, WITH_STATE, jax.device_put(TASKS), SGD, 100, tasks_per_step=6,
            validation=toy_tasks(seed=1), callback=note_the_mesh, **keywords, **named,
        )  # fmt: skip
        scores = pacjax.evaluate(key, WITH_STATE, state.shared, toy_tasks(seed=2), 3, **keywords)
        swept = pacjax.sweep(key, LINEAR, TASKS, SGD, 30, num_seeds=3, **keywords)
        posterior = WITH_STATE.adapt(key, state.shared, TASKS[0].data)
        return state, scores.rmse.per_task, swept.objective, posterior

    def note_the_mesh(_):
        ambient.append(jax.sharding.get_abstract_mesh().axis_names)

    mesh, ambient = mesh_of(data=2, model=2), []
    with jax.set_mesh(mesh):
        found = work(mesh=mesh)
    assert_trees_close(found, work())
    assert ambient == [("data", "model"), ()]


def test_the_named_axis_is_the_one_that_splits_the_tasks():
    mesh = mesh_of(model=1, data=4)
    assert pacjax.data.devices.standard_mesh(mesh, "data").shape == {"tasks": 4, "particles": 1}
    for keywords in ({"mesh": mesh}, {"mesh": mesh, "task_axis": "batch"}):
        with pytest.raises(ValueError, match=r"axes \('model', 'data'\).* task_axis='model'"):
            pacjax.fit(KEY, LINEAR, TASKS, SGD, 1, **keywords)
    with pytest.raises(ValueError, match="there is no mesh"):
        pacjax.fit(KEY, LINEAR, TASKS, SGD, 1, task_axis="data")


def learner_of(**terms):
    """Linear weights and an offset, whose objective is the sum of `term(params, data)`."""
    return LINEAR._replace(
        init=lambda key, summary: (
            pacjax.Shared({"w": jnp.ones((1, 2)), "b": jnp.zeros(1)}, {}),
            None,
        ),
        task_terms=lambda key, particle, _, task: {
            name: term(particle.params, task.data) for name, term in terms.items()
        },
        objective=lambda _, found, weights, summary: task_mean(sum(found.values()), weights),
        precondition=optax.identity(),
    )


def robust(params, data):
    return data.average(jnp.sqrt(1 + (data.x @ params["w"] + params["b"] - data.y) ** 2))


@pytest.mark.parametrize("axes", [None, {"tasks": 4}])
def test_lbfgs_finds_scipys_minimum(axes):
    def objective(v):
        return np.mean([np.hypot(1, x @ v[:2] + v[2] - y).mean() for x, y in pairs()])

    wanted, mesh = scipy.optimize.minimize(objective, np.zeros(3)), axes and mesh_of(**axes)
    state, history = pacjax.fit(KEY, learner_of(fit=robust), TASKS, optax.lbfgs(), 12, mesh=mesh)
    found = np.append(state.shared.params["w"], state.shared.params["b"])
    assert_trees_close((found, history.objective[-1]), (wanted.x, wanted.fun), atol=2e-3)


def test_reduce_on_plateau_sees_the_objective():
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=2, rtol=0.05)
    state, history = pacjax.fit(KEY, WITH_STATE, TASKS, optax.chain(SGD, plateau), 30)
    replayed = plateau.init(0.0)
    for value in history.objective:
        _, replayed = plateau.update(0.0, replayed, value=value)
    assert optax.tree.get(state.optimizer_state, "scale") == replayed.scale < 1
    assert (optax.tree.get(state.local_optimizer_state, "scale") == replayed.scale).all()


def test_a_line_search_over_each_tasks_state_is_refused():
    with pytest.raises(ValueError, match="without a line search"):
        pacjax.fit(KEY, WITH_STATE, TASKS, optax.lbfgs(), 1)


@pytest.mark.parametrize(
    ("term", "fault"),
    [
        (lambda params, _: jnp.sqrt(params["b"]), "the gradient of the term 'size' in 'params/b'"),
        (lambda params, _: jnp.log(params["b"]), "the term 'size'"),
    ],
)
def test_a_first_step_that_is_not_finite_says_where(term, fault):
    with pytest.raises(pacjax.DivergenceError, match=f": {fault} is not finite") as caught:
        pacjax.fit(KEY, learner_of(fit=robust, size=term), TASKS, SGD, 5)
    assert "learning rate" not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_first_step_that_the_optimiser_spoils_is_blamed_on_it():
    with pytest.raises(pacjax.DivergenceError, match="Lower the learning rate"):
        pacjax.fit(KEY, learner_of(fit=robust), TASKS, optax.sgd(np.inf), 5)


def as_dict(x):
    return {"second": {"column": x[:, 1:]}, "first": x[:, 0]}


def dict_tasks(kind="regression", **keywords):
    return pacjax.stack_tasks((as_dict(x), y) for x, y in pairs(kind, **keywords))


@pytest.mark.parametrize("name", ["marginal-likelihood", "maml-classifier"])
def test_a_dict_of_columns_gives_the_model_of_their_array(name, tmp_path):
    learner, kind = CASES[name]
    state, _ = pacjax.fit(KEY, learner, dict_tasks(kind), ADAM, 20, tasks_per_step=6, tune=False)
    wanted, _ = train(name, num_steps=20)
    assert_trees_close(state.shared.params, wanted.shared.params)
    assert_trees_equal(state.shared.seen, wanted.shared.seen)
    pacjax.save(tmp_path / "model", learner, state)
    found = pacjax.evaluate(KEY, *pacjax.load(tmp_path / "model"), dict_tasks(kind, seed=1), 3)
    scores = pacjax.evaluate(KEY, learner, wanted.shared, toy_tasks(kind, seed=1), 3)
    assert_trees_close(found.log_likelihood.per_task, scores.log_likelihood.per_task, atol=1e-4)


def test_a_calibrated_model_of_a_dict_is_that_of_its_array(tmp_path):
    learner, sizes = CASES["marginal-likelihood"].learner, {"seed": 1, "sizes": [6] * 25}
    x, y = pairs(seed=2)[0]

    def intervals(tasks, new_tasks, wrap):
        state, _ = pacjax.fit(KEY, learner, tasks, ADAM, 0)
        pacjax.save(tmp_path / "model", pacjax.calibrate(KEY, learner, state.shared, new_tasks, 3))
        model = pacjax.load_calibrated(tmp_path / "model")
        found = model.predict(KEY, pacjax.Data(wrap(x[:3]), y[:3]), wrap(x[3:]))
        return found.lower, found.upper

    wanted = intervals(TASKS, toy_tasks(**sizes), np.asarray)
    assert_trees_close(intervals(dict_tasks(), dict_tasks(**sizes), as_dict), wanted, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in CASES if "default" not in name])
def test_every_learner_takes_a_dict(name):
    learner, kind = CASES[name]
    learner = pacjax.maml(base.point(NETWORK)) if name == "first-order-anil" else learner
    tasks = dict_tasks(kind)
    shared, local = jax.eval_shape(learner.init, KEY, summarize(tasks))

    def terms(shared, local):
        params, local = jax.tree.map(lambda a: a[0], (shared.params, local))
        return learner.task_terms(KEY, shared._replace(params=params), local, tasks[0])

    assert all(term.shape == () for term in jax.eval_shape(terms, shared, local).values())


@pytest.mark.parametrize("source", ["iterator", "episodes"])
def test_streams_of_dicts_are_those_of_their_arrays(source):
    def params(wrap):
        if source == "iterator":
            tasks = ([(wrap(x), y) for x, y in pairs(seed=seed)] for seed in range(20))
            keywords = {}
        else:
            pool = pacjax.Pool(wrap(pairs(sizes=[12])[0][0]), np.arange(12) % 3)
            tasks = pacjax.episode_sampler(pool, ways=2, shots=1, queries=2)
            keywords = {"tasks_per_step": 2}
        learner = pacjax.pretraining(base.point(pacjax.networks.MLP(())), inner_steps=1)
        return pacjax.fit(KEY, learner, tasks, SGD, 5, **keywords)[0].shared.params

    assert_trees_close(params(as_dict), params(np.asarray))


def test_whole_numbers_in_a_dict_reach_the_network_as_they_are():
    x = {"ids": np.array([[3], [7]]), "size": np.array([10.0, 30.0])}
    summary = summarize(pacjax.stack_tasks([(x, np.zeros(2))]))
    found = base.point().scaling(summary).inputs(x)
    assert_trees_equal(found, {"ids": x["ids"], "size": np.array([-1.0, 1.0])})
    assert found["ids"].dtype == np.int32


ONE = {"a": np.zeros((2, 1))}, np.zeros(2)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": np.zeros((3, 1))}, r"Task 1: x\['a'\] has shape \(3, 1\) and y \(2,\)"),
        ({"a": [[0], [np.nan]]}, r"Task 1: x\['a'\] is nan in row 1"),
        ({"b": np.zeros((2, 1))}, r"\{'b': \(1,\)\}, but in task 0 it has \{'a': \(1,\)\}"),
        ({0: np.zeros((2, 1))}, "strings for keys"),
    ],
)
def test_a_bad_dict_is_named(x, message):
    with pytest.raises(ValueError, match=message):
        pacjax.stack_tasks([ONE, (x, np.zeros(2))])


def test_other_entries_than_in_training_are_refused_as_is_a_dict_for_the_default():
    tasks = pacjax.stack_tasks([ONE])
    with pytest.raises(ValueError, match=r"inputs are x\['b'\], but .* trained on x\['a'\]"):
        base.point().scaling(summarize(tasks)).inputs({"b": np.zeros((2, 1))})
    with pytest.raises(ValueError, match="one array of columns"):
        pacjax.fit_auto(KEY, tasks)
    with pytest.raises(ValueError, match="Conv4 takes one array"):
        base.point(pacjax.networks.Conv4()).init(KEY, summarize(tasks))
