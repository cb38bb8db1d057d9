"""The default's predictive distributions: each is one distribution, and matches SciPy's."""

import jax
import numpy as np
import pytest
import scipy.stats

import pacjax
from pacjax.auto import families
from pacjax.auto.families import FAMILIES, UNLIMITED, student
from pacjax.auto.families.choosing import candidates
from pacjax.tables.model import methods
from tests.support import KEY, assert_trees_close

# The shape, its limits and shift, and three means. The widths are those below.
CASES = {
    "normal": ("normal", -UNLIMITED, UNLIMITED, 0, [-3, 0.5, 40]),
    "rating": ("clipped", 1, 5, 0, [1.2, 3, 4.6]),
    "never negative": ("clipped", 0, UNLIMITED, 0, [0.1, 1, 9]),
    "positive": ("positive", 0, UNLIMITED, 0, [0.3, 2, 90]),
    "with zeros": ("positive", 0, UNLIMITED, 0.5, [0.1, 2, 90]),
    "share with ends": ("positive", 0, 1, 0.1, [0.1, 0.4, 0.7]),
    "count": ("negative_binomial", 0, UNLIMITED, 0, [0.05, 0.4, 30]),
    "hurdle": ("hurdle", 0, UNLIMITED, 0, [0.3, 2, 90]),
    "ordinal": ("ordinal", 1, 5, 0, [1.2, 3, 4.6]),
    "share": ("share", 0, 1, 0, [0.1, 0.5, 0.8]),
}
WIDTHS = np.array([0.3, 1.0, 0.6])


def distribution(name, params, mean, width):
    moments = families.Moments(mean[:, None], width[:, None], 1.0, *np.full((2, len(mean), 1), 0.6))
    return families.distribution({name: params}, moments)


def arguments(name, count=4):
    _, low, high, shift, means = CASES[name]
    params = {"low": low, "high": high, "shift": shift, "widths": student.widths(8, count)}
    params |= {"unit": 1.0}
    if name == "ordinal":
        params |= {"widths": np.ones(1), "cuts": np.array([-1.2, -0.3, 0.2, 1.4]), "unit": 1.0}
    found = params, np.array(means), WIDTHS * (0.15 if high == 1 else 1)
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), found)


def prediction_of(name, count=4):
    return distribution(CASES[name][0], *arguments(name, count))


@pytest.fixture(params=CASES)
def name(request):
    return request.param


def test_mean_deviation_quantiles_and_density_agree(name):
    prediction, (_, low, high, _, means) = prediction_of(name), CASES[name]
    assert isinstance(prediction, pacjax.Regression)
    levels = (np.arange(1500) + 0.5) / 1500
    values = np.array([prediction.quantile(level) for level in levels])
    assert low <= values.min() < values.max() <= high
    np.testing.assert_allclose(prediction.mean, means, rtol=2e-3)
    assert (abs(values.mean(axis=0) - prediction.mean) < 0.01 * prediction.std).all()
    np.testing.assert_allclose(values.std(axis=0), prediction.std, rtol=0.07)
    for level, y in zip(levels[30::240], values[30::240], strict=True):
        under, at_most = prediction.below(y), prediction.cdf(y)
        assert ((under - 1e-6 <= level) & (level <= at_most + 1e-6)).all()
        slope = (prediction.cdf(y + 1e-6) - prediction.cdf(y - 1e-6)) / 2e-6
        wanted = np.where(at_most > under, at_most - under, slope)
        np.testing.assert_allclose(np.exp(prediction.log_prob(y)), wanted, rtol=1e-3)


def test_jax_gives_what_numpy_does_and_has_gradients(name):
    y = prediction_of(name).quantile(0.7)

    def figures(*arguments):
        found = distribution(CASES[name][0], *arguments)
        return found.mean, found.std, found.log_prob(y), found.cdf(y), *found.interval(0.9)

    def with_gradient(params, mean, width):
        gradient = jax.grad(lambda *a: sum(figures(params, *a)[:3]).sum(), (0, 1))(mean, width)
        return figures(params, mean, width), gradient

    found, gradient = jax.jit(with_gradient)(*arguments(name))
    assert_trees_close(found, figures(*arguments(name)), rtol=2e-2, atol=2e-3)
    assert np.isfinite(gradient).all()
    assert np.all(gradient[0])


def test_a_counts_distribution_function_has_the_slope_of_scipys():
    params, mean, width = arguments("count")
    y = np.array([0.0, 1, 28])

    def cdf(width):
        return distribution("negative_binomial", params, mean, 20 * width).cdf(y)

    wanted = (cdf(width + 1e-6) - cdf(width - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jit(jax.grad(lambda w: cdf(w).sum()))(width), wanted, atol=5e-3)


@pytest.mark.parametrize("name", ["rating", "count", "hurdle", "ordinal"])
def test_distrax_draws_from_the_same_distribution(name):
    prediction = prediction_of(name)
    converted = prediction.to_distrax()
    draws = np.asarray(converted.sample(seed=KEY, sample_shape=4000))
    assert (abs(draws.mean(axis=0) - converted.mean()) < 0.06 * prediction.std).all()
    np.testing.assert_allclose(draws.std(axis=0), converted.stddev(), rtol=0.15)
    np.testing.assert_allclose(
        converted.log_prob(draws[0]), prediction.log_prob(draws[0]), atol=0.02
    )


def test_they_are_scipys_distributions():
    def one(shape, mean, width, widths=(1.0,)):
        params = {"low": 0.0, "high": UNLIMITED, "shift": 0.0, "widths": np.array(widths)}
        return distribution(shape, params, np.array([mean]), np.array([width]))

    for found, wanted, tolerance in (
        (
            one("positive", *np.power(scipy.stats.lognorm.stats(0.8), [1, 0.5])),
            scipy.stats.lognorm(0.8),
            1e-6,
        ),
        (one("negative_binomial", 6.0, 24**0.5), scipy.stats.nbinom(2, 0.25), 1e-9),
        (one("negative_binomial", 3.0, 0.1), scipy.stats.poisson(3), 1e-3),
        (one("negative_binomial", 1e6, 1e3), scipy.stats.poisson(1e6), 1e-3),
        (one("normal", 0.0, 2**0.5, student.widths(4, 12)), scipy.stats.t(4), 4e-3),
    ):
        for level in (0.025, 0.3, 0.975):
            y = wanted.ppf(level)
            assert found.cdf(y)[0] == pytest.approx(wanted.cdf(y), abs=tolerance)
            assert found.quantile(level)[0] == pytest.approx(y, rel=10 * tolerance)


@pytest.mark.parametrize("name", ["rating", "positive", "count", "share", "hurdle", "ordinal"])
def test_an_impossible_value_is_very_unlikely_and_outside_every_interval(name):
    prediction, y = prediction_of(name), np.full(3, -1.0)
    assert (prediction.log_prob(y) > -40).all()
    assert (prediction.log_prob(y) < -12).all()
    assert pacjax.losses.interval_miss(0.999)(prediction, y).all()


@pytest.mark.parametrize("name", ["rating", "with zeros", "count", "hurdle", "ordinal"])
def test_a_miss_is_a_target_outside_the_interval_also_where_values_have_a_mass(name):
    prediction = prediction_of(name)
    lower, upper = prediction.interval(0.5)
    for y in np.array([0, 1, 2, 5, 28, 30.5])[:, None] * np.ones(3):
        found = pacjax.losses.interval_miss(0.5)(prediction, y)
        np.testing.assert_array_equal(found, (y < lower) | (y > upper))


@pytest.mark.parametrize(
    ("y", "families", "low", "high"),
    [
        (np.linspace(-1, 3, 300), "normal student", -UNLIMITED, UNLIMITED),
        (np.linspace(0.5, 30, 300), "normal positive student", 0, UNLIMITED),
        (np.linspace(0.01, 0.9, 300), "share", 0, 1),
        (np.arange(300.0) // 3, "count normal positive student", 0, UNLIMITED),
        (np.arange(300.0) % 5 - 2, "ordinal", -2, 2),
        (np.linspace(0, 9, 300).clip(1.5, 5), "normal student", 1.5, 5),
    ],
)
def test_auto_considers_only_forms_that_keep_to_the_targets_range(y, families, low, high):
    found = candidates("auto", y, has_presence=False, is_near_one=y.max() < 1)
    assert sorted({name for name, _ in found}) == families.split()
    assert {(form.low, form.high) for _, form in found} == {(low, high)}


def test_the_command_lists_every_family():
    assert ("auto", *FAMILIES) == methods.FAMILIES
