"""The default: mixed models that need no tuning. docs/default.md describes them."""

from pacjax.auto.classifier import mixed_classifier
from pacjax.auto.fitting import fit_auto
from pacjax.auto.forecaster import mixed_forecaster
from pacjax.auto.model import mixed_model

__all__ = ["fit_auto", "mixed_classifier", "mixed_forecaster", "mixed_model"]
