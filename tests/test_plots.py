"""What each plot draws, read back from its axes."""

import io
import types

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from scipy.stats import norm

import pacjax
from pacjax import plots

X = np.array([[2.0], [0.0], [1.0]])
PREDICTION = pacjax.Regression(10 * X, np.full((3, 1), 2.0))


@pytest.fixture
def axes():
    return Figure().subplots()


def test_a_prediction_is_drawn_in_order_with_its_interval_and_real_rows(axes):
    context = pacjax.Data(X, np.array([5.0, 6.0, 7.0]), np.array([True, False, True]))
    plots.plot_prediction(axes, X, PREDICTION, context, query=pacjax.Data(X, X), level=0.8)
    band, seen, unseen = axes.collections
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0, 0], [1, 10], [2, 20]])
    x, y = band.get_paths()[0].vertices.T
    np.testing.assert_allclose(abs(y - 10 * x), 2 * norm.ppf(0.9), rtol=1e-5)
    np.testing.assert_array_equal(seen.get_offsets(), [[2, 5], [1, 7]])
    assert len(unseen.get_offsets()) == 3


def test_dates_get_short_labels(axes):
    plots.plot_prediction(axes, np.array(["2025-01", "2025-04", "2025-08"], "M8[D]"), PREDICTION)
    assert "Mar" in [label.get_text() for label in axes.get_xticklabels()]


def test_a_classifiers_rows_have_the_colours_of_their_curves(axes):
    probs = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    context = pacjax.Data(X[:2], np.array([1, 0]))
    plots.plot_prediction(axes, X, pacjax.Classification(np.log(probs)), context)
    np.testing.assert_allclose(axes.lines[1].get_ydata(), [0.8, 0.5, 0.1], rtol=1e-6)
    colors = to_rgba_array([line.get_color() for line in axes.lines])
    np.testing.assert_array_equal(axes.collections[0].get_facecolors(), colors[::-1])


@pytest.mark.parametrize(
    ("x", "prediction", "message"),
    [
        (np.zeros((3, 2)), PREDICTION, r"x has shape \(3, 2\)"),
        (X[:2], PREDICTION, "x has 2 rows and the prediction has 3"),
        (X, pacjax.Regression(*np.ones((2, 3, 2, 1))), "the prediction has shape"),
    ],
)
def test_a_prediction_that_is_no_curve_is_refused(axes, x, prediction, message):
    with pytest.raises(ValueError, match=message):
        plots.plot_prediction(axes, x, prediction)


@pytest.mark.parametrize(("score", "words"), [("rmse", "quantile"), ("accuracy", "label")])
def test_calibration_is_named_for_the_kind_of_target(axes, score, words):
    curve = np.array([[0.5, 0.4], [0.9, 0.7]])
    plots.plot_calibration(axes, pacjax.Metrics(7, 0, 0.95, curve, None, None, **{score: 1}))
    np.testing.assert_array_equal(axes.lines[1].get_xydata(), curve)
    assert words in axes.get_xlabel()


def test_a_history_is_averaged_and_marks_its_best_step(axes):
    validation = np.array([100, 200, 300]), np.array([2.0, 1.0, np.nan])
    plots.plot_history(axes, pacjax.History(np.arange(1.0, 1001), {}, *validation))
    steps, means = axes.lines[0].get_data()
    np.testing.assert_allclose([steps, means], [np.arange(5.5, 1000, 10)] * 2)
    np.testing.assert_array_equal(axes.figure.axes[1].lines[1].get_xydata(), [[200, 1]])


def test_a_history_needs_steps_but_no_validation(axes):
    nothing = np.zeros(0)
    plots.plot_history(axes, pacjax.History(np.array([3.0, 2.0]), {}, nothing, nothing))
    assert axes.figure.axes == [axes]
    with pytest.raises(ValueError, match="at least one step"):
        plots.plot_history(axes, pacjax.History(nothing, {}, nothing, nothing))


@pytest.mark.parametrize(
    ("sources", "details", "steps"),
    [
        ("tasks", {}, {"finite tasks": 0.4}),
        ("rows sampling", {"risk_bound": 0.15}, {"sampling": 0.05, "finite rows": 0.35}),
        (
            "tasks rows sampling",
            {"risk_bound": 0.15, "within_tasks": 0.4},
            {"sampling": 0.05, "finite rows": 0.25, "finite tasks": 0.1},
        ),
        # An unclipped formula can pass the bound on the way.
        ("tasks rows", {"within_tasks": 1.7}, {"finite rows": 0.4, "finite tasks": 0}),
    ],
)
def test_a_certificates_steps_add_up_to_its_bound(axes, sources, details, steps):
    certificate = pacjax.Certificate(
        bound=0.5,
        empirical_risk=0.1,
        num_tasks=9,
        delta=0.05,
        delta_spent=dict.fromkeys(sources.split(), 0.01),
        method="a bound",
        quantity="the loss",
        assumptions=(),
        details=details,
    )
    plots.plot_certificate(axes, certificate)
    names = [label.get_text() for label in axes.get_yticklabels()]
    drawn = dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True))
    assert drawn == pytest.approx({"measured": 0.1, **steps, "bound": 0.5})


def test_a_certificates_plot_says_what_is_bounded_and_counted(axes):
    certificate = pacjax.Certificate(
        bound=0.5,
        empirical_risk=0.1,
        num_tasks=9,
        independent="groups",
        delta=0.05,
        delta_spent={"tasks": 0.05},
        method="a bound",
        quantity="the chance that '$a^^$' is wrong, on a task of a new group,",
    )
    plots.plot_certificate(axes, certificate)
    axes.figure.savefig(io.BytesIO())
    assert axes.get_xlabel().startswith(
        "The chance that '$a^^$' is wrong, on a task of a new group"
    )
    assert axes.get_yticklabels()[1].get_text() == "finite groups"


def test_a_dollar_sign_in_an_explanation_starts_no_formula():
    name, figure = "$a^^$", Figure()
    effect = pd.DataFrame({"value": [name, "b"], "effect": 0.0, "lower": -1.0, "upper": 1.0})
    values = pd.Series({name: 1.0})
    found = types.SimpleNamespace(
        effects={name: effect}, importance=values, importance_error=values, classes=[], target=name
    )
    left, right = figure.subplots(1, 2)
    plots.plot_importance(left, found)
    plots.plot_effect(right, found, name)
    figure.savefig(io.BytesIO())
    assert left.get_yticklabels()[0].get_text() == right.get_xticklabels()[0].get_text() == name
