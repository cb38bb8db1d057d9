"""What the terms of a numeric stack may read."""

from typing import NamedTuple

from pacjax.auto.stack.context import Context
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# A mean may be this many times the largest target seen, or the first member's, which is linear.
_OVER_SEEN, _OVER_LINEAR = 1.5, 3


class Predictions(NamedTuple):
    """What members say of some rows, each `[rows, members]`.

    Attributes:
        inflations: See `Departures`.
        task_shares: Of the latent variance, the share that is not noise.
        size_factors: If the rest is for rows of the usual size, what their own does to `stds`.
    """

    means: AnyArray
    stds: AnyArray
    inflations: AnyArray
    task_shares: AnyArray
    size_factors: AnyArray = None

    @classmethod
    def of(cls, stacked: AnyArray) -> "Predictions":
        """From `[rows, members, fields]`."""
        return cls(*(stacked[..., i] for i in range(stacked.shape[-1])))

    def at_own_size(self) -> "Predictions":
        """With the deviations of the rows as they are."""
        if self.size_factors is None:
            return self
        return self._replace(stds=self.stds * self.size_factors, size_factors=None)


class Facts(NamedTuple):
    """About some rows. Each field, and each of the context's, is `[rows, members]` or `[rows, 1]`.

    Attributes:
        means: The members'.
        std: The median of their deviations.
        log_ratios: The logarithm of each one's deviation over that.
        least_std: A floor on the stack's deviation. It is zero unless a member inflates its own.
        reference: From training: the target's `centre`, `unit`, `low` limit and `high` end, the
            typical `log_std`, and the `small_sample` factor. A member counts up to a `reach` of
            `std`s from the median, and up to the `largest_log_ratio`.
        weights, mean: The members' weights and their weighted mean, once those are known.
    """

    means: AnyArray
    std: AnyArray
    log_ratios: AnyArray
    least_std: AnyArray
    task_shares: AnyArray
    context: Context
    reference: Arrays
    weights: AnyArray = None
    mean: AnyArray = None

    @classmethod
    def of(cls, predictions: Predictions, context: Context, reference: Arrays) -> "Facts":
        """The context's fields are `[rows]`."""
        (means, stds, inflations, task_shares, _), xp = predictions, namespace(predictions)
        logs, largest = xp.log(stds), reference["largest_log_ratio"]
        middle, typical = _median(means), _median(logs)
        reach = reference["reach"] * xp.exp(typical)
        # Going back from a logarithm, a far row's mean can explode.
        seen = xp.maximum(abs(context.highest[:, None]), reference["high"])
        ceiling = xp.maximum(_OVER_SEEN * seen, _OVER_LINEAR * abs(means[:, :1]))
        means = xp.minimum(xp.clip(means, middle - reach, middle + reach), ceiling)
        inflated = _median(stds * xp.sqrt(inflations))
        return cls(
            means,
            xp.exp(typical),
            xp.clip(logs - typical, -largest, largest),
            inflated * (1 - 1 / xp.sort(inflations)[:, -1:]),
            task_shares,
            Context(*(field[:, None] for field in context)),
            reference,
        )

    @property
    def ones(self) -> AnyArray:
        """The covariate of an intercept."""
        return namespace(self.std).ones_like(self.std)

    def weighted(self, values: AnyArray) -> AnyArray:
        """The mean of `[rows, members]` values under the members' weights."""
        return (self.weights * values).sum(axis=1, keepdims=True)


def _median(values: AnyArray) -> AnyArray:
    """`[rows, 1]`, over the members. NumPy's own takes ten times as long for a few rows."""
    ranked, count = namespace(values).sort(values), values.shape[1]
    return (ranked[:, (count - 1) // 2, None] + ranked[:, count // 2, None]) / 2
