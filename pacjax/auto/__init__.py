"""The default for regression: a mixed model that needs no tuning. docs/default.md describes it."""

from pacjax.auto.fitting import fit_auto
from pacjax.auto.forecaster import mixed_forecaster
from pacjax.auto.model import mixed_model

__all__ = ["fit_auto", "mixed_forecaster", "mixed_model"]
