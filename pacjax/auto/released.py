"""The names that pacjax 0.1 had here."""

from pacjax.legacy import mixed_classifier, mixed_forecaster, mixed_model

__all__ = ["mixed_classifier", "mixed_forecaster", "mixed_model"]
