"""The default of pacjax 0.1, kept so that the models it saved predict as they did.

Its learners adapt and predict, and cannot be trained. Every formula and constant here is part of
the saved format, so none may change.
"""

from pacjax.legacy.classifier import mixed_classifier
from pacjax.legacy.forecaster import mixed_forecaster
from pacjax.legacy.regressor import mixed_model

__all__ = ["mixed_classifier", "mixed_forecaster", "mixed_model"]
