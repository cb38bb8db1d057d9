"""The default: stacked mixed models that need no tuning. docs/default.md describes it."""

from pacjax.auto.fitting import fit_auto
from pacjax.auto.learner import stacked_model
from pacjax.legacy import mixed_classifier, mixed_forecaster, mixed_model

__all__ = ["fit_auto", "mixed_classifier", "mixed_forecaster", "mixed_model", "stacked_model"]
