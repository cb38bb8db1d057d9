"""The ways in which a member can see the target."""

from pacjax.auto.views import poisson, thresholds, warped
from pacjax.auto.views.interface import View

# Saved models know these names.
VIEWS: dict[str, View] = {
    "warped": warped.VIEW,
    "poisson": poisson.VIEW,
    "thresholds": thresholds.VIEW,
}
