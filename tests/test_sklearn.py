"""The estimators in scikit-learn's tools, and under its own checks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import pacjax

RNG, TASK = np.random.default_rng(0), np.arange(96) // 8
X = pd.DataFrame({"target": RNG.normal(size=96), "who": [f"p{i}" for i in TASK]})
Y = X["target"] + 3 * RNG.normal(size=12)[TASK] + RNG.normal(size=96) / 3
QUICK = {"num_steps": 4}
# All of the checks together take minutes. These fit once or twice at most.
CHECKS = (
    "estimator_cloneable estimator_repr valid_tag_types no_attributes_set_in_init set_params "
    "get_params_invariance parameters_default_constructible estimators_unfitted mixin_order "
    "complex_data estimators_empty_data_messages fit1d fit2d_1sample fit2d_1feature "
    "requires_y_none supervised_y_no_nan estimator_sparse_matrix classifiers_regression_target "
    "n_features_in_after_fitting estimators_pickle methods_subset_invariance"
)


def test_known_tasks_are_predicted_as_known_and_new_ones_from_the_prior():
    model = pacjax.sklearn.TaskRegressor(task="who", family="normal", **QUICK)
    known = cross_val_score(model, X, Y, cv=KFold(2, shuffle=True, random_state=0))
    new = cross_val_score(model, X, Y, cv=GroupKFold(2), groups=TASK)
    assert known.min() > 0.9 > 0.3 > new.max()


def test_a_search_over_a_pipeline_can_be_pickled():
    scale = make_column_transformer(
        (StandardScaler(), ["target"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = pacjax.sklearn.TaskClassifier(task="who")
    pipeline = make_pipeline(scale.set_output(transform="pandas"), model)
    labels, halves = np.where(Y > 0, "NA", "low"), [(np.arange(0, 96, 2), np.arange(1, 96, 2))]
    grid = {"taskclassifier__num_steps": [0, 8]}
    search = GridSearchCV(pipeline, grid, cv=halves, scoring="neg_log_loss").fit(X, labels)
    assert search.best_params_ == {"taskclassifier__num_steps": 8}
    copy = pickle.loads(pickle.dumps(search))
    assert np.mean(copy.predict(X) == labels) > 0.85
    np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))


def test_an_array_names_its_task_by_position_and_intervals_cover():
    rows = np.c_[X["target"], TASK]
    model = pacjax.sklearn.TaskRegressor(task=1, family="normal", **QUICK).fit(rows[::2], Y[::2])
    (mean, std), ends = (
        model.predict(rows[1::2], return_std=True),
        model.predict_interval(rows[1::2], 0.9),
    )
    np.testing.assert_allclose(ends, mean[:, None] + std[:, None] * [-1.645, 1.645], atol=1e-3)
    assert np.mean((ends[:, 0] < Y[1::2]) & (Y[1::2] < ends[:, 1])) > 0.75
    gaps = model.predict(np.array([[np.nan, np.nan], [np.nan, 99], [np.nan, 3]]))
    assert gaps[0] == gaps[1] != gaps[2]


@pytest.mark.parametrize("name", ["TaskRegressor", "TaskClassifier"])
def test_scikit_learns_own_checks(name):
    checks = estimator_checks_generator(getattr(pacjax.sklearn, name)(num_steps=0))
    chosen = [(e, c) for e, c in checks if c.func.__name__[len("check_") :] in CHECKS.split()]
    assert len(chosen) >= 15
    for estimator, check in chosen:
        check(estimator)


def test_a_task_column_that_never_repeats_gets_a_warning_and_an_empty_name_is_no_task(caplog):
    model = pacjax.sklearn.TaskRegressor(family="normal", num_steps=0).fit(X, Y)
    assert "No two rows have the same 'target'" in caplog.text
    empty, missing = model.predict(pd.DataFrame({"target": ["", None], "who": "p0"}))
    assert empty == missing
