"""How a model gives way to a task that is unlike all training tasks.

Where training tasks did not differ, a model learns a variance near zero, and under a normal prior
no context could then overrule it. Saved models know these names.
"""

from pacjax.mixed.departures import gated, heavy_tailed, proportional
from pacjax.mixed.departures.interface import Departures

DEPARTURES: dict[str, Departures] = {
    "gated": gated.DEPARTURES,
    "heavy_tailed": heavy_tailed.DEPARTURES,
    "proportional": proportional.DEPARTURES,
}
