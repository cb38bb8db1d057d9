from .estimators import TaskClassifier as TaskClassifier
from .estimators import TaskRegressor as TaskRegressor
