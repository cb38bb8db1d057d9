"""MetaSampler, under Optuna's own tests of samplers and under ours."""

import copy
import math
import warnings

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler
from optuna.testing import pytest_samplers
from optuna.trial import TrialState, create_trial

from pacjax.optuna import MetaSampler, proposing
from pacjax.optuna.parameters import losses_of, shares_of, values_at

optuna.logging.set_verbosity(optuna.logging.ERROR)


def network(seed, sign=1):
    """An objective whose least value, zero, is near a rate of 1e-4, 6 layers and `None`."""
    rng = np.random.default_rng(seed)
    best, unit = -4 + 0.3 * rng.normal(), 10 ** rng.uniform(-2, 2)

    def objective(trial):
        loss = (math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) - best) ** 2
        loss += (trial.suggest_int("layers", 1, 9) - 6) ** 2 / 5
        loss += 2 * (trial.suggest_categorical("norm", ["batch", None, "layer"]) is not None)
        trial.set_user_attr("loss", loss)
        return sign * unit * loss

    return objective


def run(objective, sampler, trials, direction="minimize", **keywords):
    study = optuna.create_study(direction=direction, sampler=sampler)
    study.optimize(objective, trials, **keywords)
    return study


def least(study):
    return min(trial.user_attrs["loss"] for trial in study.trials)


@pytest.fixture(scope="module")
def trained():
    ways = [(1, "minimize"), (-1, "maximize")] * 3
    studies = [run(network(i, s), RandomSampler(i), 30, way) for i, (s, way) in enumerate(ways)]
    return MetaSampler(studies, seed=0)


@pytest.fixture
def meta(trained):
    return copy.deepcopy(trained)


@pytest.fixture(scope="module")
def knowing_x_and_y():
    """By whether the earlier studies had them as categories."""

    def numbers(trial):
        return trial.suggest_float("x", -1, 1) ** 2 + trial.suggest_int("y", 0, 10)

    def categories(trial):
        return trial.suggest_categorical("x", [1, 10]) * trial.suggest_categorical("y", [-1, -10])

    return [
        MetaSampler([run(f, RandomSampler(i), 8) for i in range(2)]) for f in (numbers, categories)
    ]


@pytest.mark.filterwarnings("ignore:MetaSampler leaves")
class TestOptunasOwn(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, knowing_x_and_y, monkeypatch, request):
        # These tests ask for thousands of values, and judge only their types and ranges.
        monkeypatch.setattr(proposing, "NUM_DRAWN", 8)
        monkeypatch.setattr(proposing, "NUM_NEARBY", 4)
        monkeypatch.setattr("pacjax.search.suggesting.MAX_RUNNING", 1)
        return lambda: copy.deepcopy(knowing_x_and_y["categorical" in request.node.name])


@pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("sign", "direction"), [(1, "minimize"), (-1, "maximize")])
def test_five_trials_beat_twenty_of_tpe(meta, sign, direction):
    tasks = [network(seed, sign) for seed in range(10, 14)]
    ours = [least(run(task, meta, 5, direction)) for task in tasks]
    tpe = [
        least(run(t, optuna.samplers.TPESampler(seed=i), 20, direction))
        for i, t in enumerate(tasks)
    ]
    assert np.mean(ours) < np.mean(tpe) / 2


def test_a_seed_repeats_a_study(meta):
    first, second = ([t.params for t in run(network(10), meta, 3).trials] for _ in range(2))
    assert first == second


def test_running_trials_get_different_settings_even_before_they_have_asked_for_all(meta):
    study = run(network(10), meta, 2)
    trials = [study.ask() for _ in range(4)]
    rates = [trial.suggest_float("rate", 1e-6, 1, log=True) for trial in trials]
    x = np.c_[np.log10(rates), [trial.suggest_int("layers", 1, 9) for trial in trials]]
    assert np.sort(np.abs(x[:, None] - x).max(axis=-1))[:, 1].min() > 0.05
    assert num_distinct(run(network(10), meta, 6, n_jobs=3)) == 6


@pytest.mark.parametrize("error", [RuntimeError, optuna.TrialPruned])
def test_the_search_leaves_a_favourite_region_where_trials_now_fail(meta, error):
    def objective(trial):
        value = network(10)(trial)
        if trial.params["layers"] > 4:
            raise error
        return value

    study = run(objective, meta, 20, catch=RuntimeError)
    assert study.trials[0].state != TrialState.COMPLETE
    assert sum(trial.state == TrialState.COMPLETE for trial in study.trials[10:]) >= 5


@pytest.mark.parametrize("error", [RuntimeError, optuna.TrialPruned])
def test_a_trial_that_stops_before_asking_for_every_value_is_not_repeated(meta, error):
    def objective(trial):
        if trial.suggest_categorical("norm", ["batch", None, "layer"]) is None:
            raise error
        return network(10)(trial)

    study = run(objective, meta, 10, catch=RuntimeError)
    assert study.trials[0].state != TrialState.COMPLETE
    assert sum(trial.state == TrialState.COMPLETE for trial in study.trials) >= 6


def test_earlier_trials_that_stopped_before_asking_for_every_value_are_learned_from():
    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.6:
            raise optuna.TrialPruned
        return trial.suggest_float("y", 0, 1) - x

    sampler = MetaSampler([run(objective, RandomSampler(i), 30) for i in range(3)])
    assert 0.3 < run(objective, sampler, 1).trials[0].params["x"] < 0.6


def test_workers_that_share_only_a_database_know_each_others_plans(meta, tmp_path):
    where = {"storage": f"sqlite:///{tmp_path}/trials.db", "study_name": "new"}
    twin = copy.deepcopy(meta)
    trials = [
        optuna.create_study(**where, sampler=s, load_if_exists=True).ask() for s in (meta, twin)
    ]
    assert len({trial.suggest_int("layers", 1, 9) for trial in trials}) == 2


def cell(trial):
    """Of 27, with a report at each of nine steps."""
    loss = (trial.suggest_int("layers", 1, 9) - 6) ** 2
    loss += trial.suggest_categorical("norm", ["batch", None, "layer"]) is not None
    for step in range(9):
        trial.report(loss, step)
        trial.should_prune()
    return loss


def num_distinct(study):
    return len({tuple(trial.params.values()) for trial in study.trials})


def test_hyperbands_brackets_do_not_repeat_each_other(meta):
    pruner = optuna.pruners.HyperbandPruner(1, 9)
    study = optuna.create_study(sampler=meta, pruner=pruner, study_name="brackets")
    study.optimize(cell, 10)
    assert num_distinct(study) == 10


@pytest.mark.filterwarnings("ignore:PartialFixedSampler is experimental")
def test_a_value_that_another_sampler_fixes_repeats_no_trial(meta):
    study = run(cell, optuna.samplers.PartialFixedSampler({"norm": "layer"}, meta), 8)
    assert num_distinct(study) == 8


@pytest.mark.filterwarnings("ignore:MetaSampler leaves")
def test_workers_with_one_seed_draw_different_values_for_what_is_new(trained):
    where = {"storage": optuna.storages.InMemoryStorage(), "study_name": "new"}
    workers = [copy.deepcopy(trained) for _ in range(3)]
    studies = [optuna.create_study(**where, sampler=s, load_if_exists=True) for s in workers]
    assert len({study.ask().suggest_float("decay", 0, 1) for study in studies}) == 3


def test_a_fallback_that_chooses_values_together_is_asked_to(meta):
    class Together(RandomSampler):
        """Like GPSampler, which needs PyTorch, it knows better only in `sample_relative`."""

        def infer_relative_search_space(self, study, trial):
            return optuna.search_space.intersection_search_space(study.trials)

        def sample_relative(self, study, trial, search_space):
            return {"decay": 0.25, "rate": 0.123} if search_space else {}

    meta._fallback, meta._is_own_fallback = Together(0), False
    with pytest.warns(UserWarning, match="leaves 'decay' to its fallback, Together"):
        study = run(lambda t: network(10)(t) + 0 * t.suggest_float("decay", 0, 1), meta, 3)
    assert [trial.params["decay"] for trial in study.trials[1:]] == [0.25, 0.25]
    assert 0.123 not in [trial.params["rate"] for trial in study.trials]


@pytest.mark.parametrize("name", ["constraints", "constraints:size"])
def test_it_finds_the_best_trial_that_keeps_a_constraint(meta, name):
    def objective(trial):
        loss, excess = network(10)(trial), trial.params["layers"] - 3.5
        # As `constraints_func` stores it, and as `set_constraint` does from Optuna 5 on.
        stored = (excess,) if name == "constraints" else excess
        trial.storage.set_trial_system_attr(trial._trial_id, name, stored)
        return loss

    kept = [t for t in run(objective, meta, 12).trials if t.params["layers"] <= 3]
    assert len(kept) >= 8
    assert min(trial.user_attrs["loss"] for trial in kept) < 9 / 5 + 0.3


def test_a_category_too_wide_for_the_search_goes_to_the_fallback():
    def objective(trial):
        return trial.suggest_categorical("wide", range(300)) / 3000 + trial.suggest_float("x", 0, 1)

    sampler = MetaSampler([run(objective, RandomSampler(i), 10) for i in range(2)])
    with pytest.warns(UserWarning, match="leaves 'wide' .* over 200 inputs") as caught:
        assert run(objective, sampler, 2).best_params["x"] < 0.2
    assert len(caught) == 1


def test_new_choices_may_equal_each_other(meta):
    study = run(lambda trial: trial.suggest_categorical("norm", [True, 1, False, 0]), meta, 2)
    assert {trial.value for trial in study.trials} == {0, 1}


def test_pruned_trials_rank_behind_complete_ones_and_failed_ones_last():
    def pruned(values):
        return create_trial(state=TrialState.PRUNED, intermediate_values=dict(enumerate(values)))

    trials = [create_trial(value=5), create_trial(value=-1), pruned([0, 9]), pruned([0, 8])]
    trials += [
        pruned([99]),
        create_trial(state=TrialState.FAIL),
        create_trial(state=TrialState.RUNNING),
    ]
    losses = losses_of(trials, optuna.study.StudyDirection.MAXIMIZE)
    assert (np.diff(losses[:-1]) > 0).all()
    assert np.isnan(losses[-1])


def test_what_is_new_goes_to_the_fallback_with_one_warning(meta):
    def objective(trial):
        further = trial.suggest_float("decay", 0, 1) + trial.suggest_int("width", 1, 3)
        return network(10)(trial) + 1e-6 * further

    with pytest.warns(UserWarning, match="leaves 'decay' to its fallback, TPESampler") as caught:
        study = run(objective, meta, 5)
    assert len(caught) == 1
    assert least(study) < 0.3


def test_other_ranges_choices_and_enqueued_values_are_respected(meta):
    def objective(trial):
        rate = trial.suggest_float("rate", 0.01, 0.5, step=0.01)
        trial.suggest_int("layers", 8, 20, step=4)
        return rate + (trial.suggest_categorical("norm", ["layer", "group", "rms"]) != "rms")

    study = optuna.create_study(sampler=meta)
    study.enqueue_trial({"layers": 20})
    with warnings.catch_warnings(action="error"):
        study.optimize(objective, 15)
    assert study.trials[0].params["layers"] == 20
    assert study.best_params["norm"] == "rms"
    assert study.best_params["rate"] < 0.05


def test_a_small_space_is_tried_whole_before_anything_repeats(meta):
    study = run(lambda trial: trial.suggest_int("layers", 1, 7), meta, 9)
    assert sorted(trial.params["layers"] for trial in study.trials[:7]) == [*range(1, 8)]


def test_without_a_usable_history_it_is_its_fallback():
    several = optuna.create_study(directions=["minimize"] * 2)
    with pytest.warns(UserWarning, match="several objectives"):
        sampler = MetaSampler([several, optuna.create_study()], fallback=RandomSampler(3))
    with pytest.warns(UserWarning, match="no earlier study has results") as caught:
        found = run(network(0), sampler, 4)
    assert len(caught) == 1
    assert least(found) == least(run(network(0), RandomSampler(3), 4))
    with pytest.raises(TypeError, match=r"list of optuna\.Study"):
        MetaSampler(["name"])
    with pytest.raises(TypeError, match="is no sampler"):
        MetaSampler([], fallback=RandomSampler)


@pytest.mark.parametrize(
    "distribution",
    [
        IntDistribution(2, 8, step=2),
        FloatDistribution(0, 0.3, step=0.1),
        CategoricalDistribution([1, None, "a", math.nan]),
    ],
)
def test_discrete_values_are_drawn_equally_often_and_found_again(distribution):
    values = values_at(distribution, (np.arange(400) + 0.5) / 400)
    assert np.unique([*map(repr, values)], return_counts=True)[1].tolist() == [100] * 4
    assert values_at(distribution, shares_of(distribution, values)) == values


def test_it_does_not_creep_in_tiny_steps():
    def objective_for(best):
        return lambda trial: (trial.suggest_float("x", 0, 1) - best) ** 2

    studies = [run(objective_for(x), RandomSampler(i), 30) for i, x in enumerate((0.4, 0.45, 0.55))]
    study = run(objective_for(0.5), MetaSampler(studies, seed=0), 8)
    assert np.diff(sorted(trial.params["x"] for trial in study.trials)).min() > 0.01
    assert study.best_value < 0.02**2
