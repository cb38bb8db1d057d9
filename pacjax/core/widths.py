"""By how much to widen a learner's predictions, given the number of rows that it adapted on."""

from __future__ import annotations

from typing import NamedTuple

from pacjax.core.learner import Shared
from pacjax.core.predictions import Classification, Prediction, Regression
from pacjax.data.naming import stored_fields
from pacjax.data.task import AnyArray
from pacjax.deferred import jax, jnp

# The entry of `Shared.frozen` that `fit` adds. Without it, predictions are the learner's own.
WIDTHS = "widths"


@stored_fields(shots="shots", log_factors="log_factors")
class Widths(NamedTuple):
    """Factors on predicted deviations, or for labels divisors of the logits.

    Attributes:
        shots: `[knots]`, rising numbers of context rows.
        log_factors: `[knots, outputs]`. Between knots they are linear in ln(1 + rows).
    """

    shots: AnyArray
    log_factors: AnyArray

    def at(self, rows: AnyArray) -> jax.Array:
        """The factors, `[outputs]`, for a context of so many rows."""
        places = jnp.log1p(jnp.asarray(rows, float)), jnp.log1p(self.shots)
        return jnp.exp(jax.vmap(jnp.interp, (None, None, 1))(*places, self.log_factors))


def with_widths(shared: Shared, widths: Widths | None) -> Shared:
    """`shared` with other widths, or with none."""
    frozen = {name: value for name, value in shared.frozen.items() if name != WIDTHS}
    return shared._replace(frozen=frozen if widths is None else frozen | {WIDTHS: widths})


def widened(prediction: Prediction, factors: jax.Array) -> Prediction:
    """The same means or labels, less sure by `factors`. Numbers are `[rows, outputs]`."""
    if isinstance(prediction, Classification):
        return Classification(jax.nn.log_softmax(prediction.log_probs / factors))
    # A few narrow components have no tails, so most of their spread goes into their widths.
    centre = prediction.mean[..., None]
    gaps, factors = prediction.means - centre, factors[:, None]
    stds = jnp.sqrt(prediction.stds**2 + 0.75 * jnp.mean(gaps**2, axis=-1, keepdims=True))
    return Regression(centre + factors * gaps / 2, factors * stds)
