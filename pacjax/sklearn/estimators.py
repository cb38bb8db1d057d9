"""A regressor and a classifier for rows that come in tasks."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pacjax import tables
from pacjax.extras import import_extra
from pacjax.tables.files.cells import fold
from pacjax.tables.files.frames import arrow_to_pandas, is_arrow

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import Tags, check_random_state, multiclass, validation  # noqa: E402

Name = str | int
_ROLES = "order_by", "exposure", "trials", "weights", "within"

log = logging.getLogger(__name__)


class _TaskEstimator(BaseEstimator):
    _kind: ClassVar[str]

    def __init__(
        self,
        task: Name = 0,
        *,
        features: Sequence[Name] | None = None,
        order_by: Name | None = None,
        season: float | None = None,
        exposure: Name | None = None,
        trials: Name | None = None,
        weights: Name | None = None,
        within: Name | None = None,
        exclude: Sequence[Name] = (),
        categorical: Sequence[Name] = (),
        method: str = "auto",
        family: str = "auto",
        num_steps: int | None = None,
        learning_rate: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.task, self.features, self.order_by = task, features, order_by
        self.season, self.exclude, self.categorical = season, exclude, categorical
        self.exposure, self.trials, self.weights, self.within = exposure, trials, weights, within
        self.method, self.family = method, family
        self.num_steps, self.learning_rate = num_steps, learning_rate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, X: Any, y: np.ndarray) -> Self:
        rows = self._frame(X, reset=True)
        validation.check_consistent_length(rows, y)
        target, taken = "target", {fold(name) for name in rows.columns}
        while fold(target) in taken:
            target = f"the {target}"

        def named(column: Name) -> str:
            is_place = isinstance(column, int | np.integer) and column in range(rows.shape[1])
            return rows.columns[column] if is_place else str(column)

        def all_named(columns: Sequence[Name]) -> list[str]:
            return [*map(named, np.atleast_1d(np.array(columns, object)))]

        if not isinstance(seed := self.random_state, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        self._task, self._target, self._seed = named(self.task), target, int(seed)
        self.context_ = self._table(rows, y, [f"training row {i}" for i in range(len(rows))])
        if self._task in rows and self.context_[self._task].is_unique:
            log.warning(
                f"No two rows have the same {self._task!r}, so each is a task of its own, and that "
                "column is no feature. Check `task`, which by default is the first column."
            )
        roles: dict[str, Any] = {role: getattr(self, role) for role in _ROLES}
        self.model_ = tables.fit(
            self.context_,
            task=self._task,
            target=target,
            **{role: named(name) for role, name in roles.items() if name is not None},
            season=self.season,
            features=None if self.features is None else all_named(self.features),
            exclude=all_named(self.exclude),
            categorical=all_named(self.categorical),
            kind=self._kind,
            method=self.method,
            family=self.family,
            num_steps=self.num_steps,
            learning_rate=self.learning_rate,
            seed=self._seed,
        )
        return self

    def _predicted(self, X: Any, **keywords: Any) -> pd.DataFrame:
        validation.check_is_fitted(self, "model_")
        # With a target, no row is wholly empty, and so none is skipped.
        query = self._table(self._frame(X, reset=False), 0, "a row without a task")
        return self.model_.predict(query, self.context_, seed=self._seed, **keywords)

    def _table(self, rows: pd.DataFrame, y: Any, names: list[str] | str) -> pd.DataFrame:
        """With the target, and with `names` in the rows that name no task.

        Those of a query can share one, since they have no context. Random draws follow from the
        name, so it must not tell a row's position.
        """
        if self._task in rows:
            tasks = rows[self._task]
            if (nameless := tasks.isna() | tasks.isin([""])).any():
                rows[self._task] = np.where(nameless, names, tasks.to_numpy(object))
        return pd.concat([rows, pd.DataFrame({self._target: y}, rows.index)], axis=1)

    def _frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """A copy with the columns' names in training. Those of an array are x0, x1 and so on."""
        if isinstance(X, pd.DataFrame) or is_arrow(X):
            frame = X if isinstance(X, pd.DataFrame) else arrow_to_pandas(X)
            validation.validate_data(self, frame, reset=reset, skip_check_array=True)
        else:
            least = {"ensure_min_samples": 2, "ensure_min_features": 2} if reset else {}
            array = validation.validate_data(
                self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan", **least
            )
            frame = pd.DataFrame(array).infer_objects()
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return frame.set_axis(list(names), axis=1).reset_index(drop=True).copy()


class TaskRegressor(RegressorMixin, _TaskEstimator):
    """Predicts a number for rows that come in tasks, such as patients.

    It keeps its training rows as context: a task that `fit` saw is predicted from its own rows, and
    any other from the prior. A row with no task is a task of its own. A column is given by its name
    or its position, and may hold text, dates or gaps.

    Args:
        task: The column of `X` that names each row's task.
        features, order_by, season, exposure, trials, weights, within: See `pacjax.tables.fit`.
        exclude, categorical, method, family, num_steps, learning_rate: Likewise.
        random_state: Its `seed`.

    Attributes:
        model_: The fitted `TableModel`, to explain, calibrate or save.
        context_: The training rows, with the target as their last column.
    """

    _kind = "regression"

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a prior from the tasks in `X`, and keep their rows."""
        y = validation.validate_data(self, y=y, y_numeric=True)
        return self._fit(X, y.astype(float))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each row's mean, and with `return_std` also its standard deviation."""
        rows = self._predicted(X)
        mean, std = (np.array(rows[name]) for name in ("mean", "std"))
        return (mean, std) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """`[rows, 2]`: the ends of the central interval that has this probability."""
        return np.array(self._predicted(X, level=level)[["lower", "upper"]])


class TaskClassifier(ClassifierMixin, _TaskEstimator):
    """Predicts a label for rows that come in tasks. The arguments are those of `TaskRegressor`.

    Attributes:
        classes_: The labels. `model_` and `context_` have their positions in place of them.
    """

    _kind = "classification"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # In scikit-learn's own check, the column that is taken for the task is a needed feature.
        tags.classifier_tags.poor_score = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a prior from the tasks in `X`, and keep their rows."""
        y = validation.validate_data(self, y=y)
        multiclass.check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and a classifier needs two. Check the target.")
        return self._fit(X, codes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`, in the order of `classes_`."""
        rows = self._predicted(X)
        # A class is absent if all of its rows were left out, as those without a time are.
        names = [f"prob_{i}" for i in range(len(self.classes_))]
        return np.array(rows.reindex(columns=names, fill_value=0.0))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest label."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
