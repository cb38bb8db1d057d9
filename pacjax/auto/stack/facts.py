"""What the terms of a numeric stack may read."""

from typing import NamedTuple

from pacjax.auto.stack.context import Context
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# From the members' median, in their typical deviation. The mean of a logarithmic link can explode.
_FARTHEST_MEAN = 4


class Facts(NamedTuple):
    """About some rows. Each field, and each of the context's, is `[rows, members]` or `[rows, 1]`.

    Attributes:
        means: The members', of which a wild one is moved in.
        std: The median of their deviations.
        log_ratios: The logarithm of each one's deviation over that.
        least_std: A floor on the stack's deviation. It is zero unless a member inflates its own.
        reference: Typical values in training: the target's `centre` and `unit`, and `log_std`.
        mean: The members' weighted mean, once that is known.
    """

    means: AnyArray
    std: AnyArray
    log_ratios: AnyArray
    least_std: AnyArray
    context: Context
    reference: Arrays
    mean: AnyArray = None

    @classmethod
    def of(cls, predictions: AnyArray, context: Context, reference: Arrays) -> "Facts":
        """From the members' `[rows, members, 3]` means, deviations and inflations."""
        xp = namespace(predictions)
        means, stds, inflations = (predictions[..., i] for i in range(3))
        logs = xp.log(stds)
        middle, typical = (xp.median(a, axis=1, keepdims=True) for a in (means, logs))
        reach = _FARTHEST_MEAN * xp.exp(typical)
        inflated = xp.median(stds * xp.sqrt(inflations), axis=1, keepdims=True)
        return cls(
            xp.clip(means, middle - reach, middle + reach),
            xp.exp(typical),
            xp.clip(logs - typical, -2, 2),
            inflated * (1 - 1 / xp.sort(inflations)[:, -1:]),
            Context(*(field[:, None] for field in context)),
            reference,
        )

    @property
    def ones(self) -> AnyArray:
        """The covariate of an intercept."""
        return namespace(self.std).ones_like(self.std)
