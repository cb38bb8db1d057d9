"""Covers of dependent tasks, and the planner."""

import math

import networkx as nx
import numpy as np
import pytest
from scipy.stats import binom

from pacjax import bounds, certificates
from pacjax.certificates import cover_graph, cover_groups, cover_window, plan


def assert_valid(cover, depends):
    """No set holds two dependent variables, and every variable is covered in full."""
    members, others = cover.members.toarray(), depends & ~np.eye(len(depends), dtype=bool)
    assert not np.any((members @ others) * members)
    assert np.all(cover.weights > 0)
    assert np.all(cover.weights @ members >= 1 - 1e-12)
    assert cover.weight == pytest.approx(cover.weights.sum())


@pytest.mark.parametrize(
    ("graph", "weight"),
    [
        (nx.empty_graph(1), 1),
        (nx.empty_graph(7), 1),
        (nx.complete_graph(6), 6),
        (nx.cycle_graph(7), 7 / 3),
        (nx.petersen_graph(), 2.5),
        (nx.mycielski_graph(4), 2.9),
        (nx.disjoint_union_all([nx.complete_graph(3)] * 7 + [nx.complete_graph(4)]), 4),
        (nx.grid_2d_graph(20, 20), 2),
        (nx.cycle_graph(101), 3),
    ],
)
def test_graphs_get_their_known_weights(graph, weight):
    cover = cover_graph(graph)
    assert_valid(cover, nx.to_numpy_array(graph) > 0)
    assert cover.weight == pytest.approx(weight)


@pytest.mark.parametrize("size", [5, 18, 60])
def test_a_random_directed_matrix_with_loops_gets_a_valid_cover(size):
    arrows = np.random.default_rng(size).random((size, size)) < 0.15
    assert_valid(cover_graph(arrows), arrows | arrows.T)


@pytest.mark.parametrize("seed", range(5))
def test_groups_and_windows_match_the_linear_programme(seed):
    values = np.random.default_rng(seed).integers(0, 12, 20)
    gaps = abs(values[:, None] - values)
    for cover, depends in ((cover_groups(values), gaps == 0), (cover_window(values, 2), gaps <= 2)):
        assert_valid(cover, depends)
        assert cover.weight == pytest.approx(cover_graph(depends).weight)


def test_a_window_takes_dates_and_narrow_integers():
    days = np.datetime64("2024-01-01") + np.array([30, 0, 7, 14, 3])
    assert cover_window(days, np.timedelta64(7, "D")).weight == 3
    assert cover_window(np.array([250, 255, 0], np.uint8), 10).weight == 2
    assert cover_window([0.7, 0.8], 0.1).weight == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cover_groups([]), "one for each task"),
        (lambda: cover_groups([1.0, np.nan]), "missing"),
        (lambda: cover_window([1, 2], -1), "zero or more"),
        (lambda: cover_window(np.zeros(2, "datetime64[ns]"), 7), "has no unit"),
        (lambda: cover_graph(np.ones((2, 3))), "square"),
        (lambda: cover_graph(nx.Graph()), "no nodes"),
        (lambda: plan(0.05, risk=0.05), "no number of tasks"),
        (lambda: plan(0.1, risk=0.05, delta=1), "between 0 and 1"),
        (lambda: plan(0.1, risk=0.1 - 1e-9), "Aim further"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_plan_is_the_least_number_of_tasks_that_suffices(float64):
    found = plan(0.1, risk=0.04, hyper_kl=5.0).num_tasks
    formulas = {
        "kl": lambda n: certificates.held_out_kl(0.04, num_tasks=n, delta=0.05),
        "certify_queries": lambda n: (
            bounds.query_kl(0.04, hyper_kl=5.0, num_tasks=n, delta=0.05).value
        ),
    }
    for name, bound in formulas.items():
        assert bound(found[name]) <= 0.1 < bound(found[name] - 1)
    n = found["clopper_pearson"]
    errors = math.floor(0.04 * n), math.ceil(0.04 * n)
    fewer, more = (certificates.clopper_pearson(k, num_tasks=n, delta=0.05) for k in errors)
    assert fewer <= 0.1 <= more


@pytest.mark.parametrize("num_queries", [1, 10, 100])
def test_the_plan_for_betting_is_met_by_a_typical_sample(num_queries):
    n = plan(0.08, risk=0.05, num_queries=num_queries).num_tasks["betting"]
    losses = binom.ppf((np.arange(n) + 0.5) / n, num_queries, 0.05) / num_queries
    assert certificates.held_out_betting(losses, delta=0.05) == pytest.approx(0.08, abs=0.002)


def test_error_free_tasks_reach_the_floor_and_no_method_goes_below_it():
    found = plan(0.01, risk=0.0, hyper_kl=0.0)
    assert 0.99**found.floor <= 0.05 < 0.99 ** (found.floor - 1)
    assert found.num_tasks["kl"] == found.floor == min(found.num_tasks.values())
    assert "fewer than 299" in str(found)
