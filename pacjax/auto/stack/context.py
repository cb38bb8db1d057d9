"""A summary of a task's context."""

from typing import NamedTuple

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray

# A change counts this much of the next one.
_MEMORY = 0.7
# Contexts of more rows are combined like those of this many.
_LONGEST = 64
_NEVER = 1e30


class Context(NamedTuple):
    """What the stack knows of a task's context, besides the members' predictions.

    Targets count as rates; see `sizes`.

    Attributes:
        size: Its number of rows.
        last, average: Its latest and its mean target.
        volatility: The mean change from row to row, with most weight on the latest.
        lowest, highest: Of its targets.
        lead: How far a row's time lies after its latest; see `before`.
        row_size: What that row's target is proportional to.
    """

    size: AnyArray
    last: AnyArray
    average: AnyArray
    volatility: AnyArray
    lowest: AnyArray
    highest: AnyArray
    lead: AnyArray
    row_size: AnyArray = None

    @classmethod
    def of(cls, y: AnyArray, sizes: AnyArray, time: AnyArray, mask: AnyArray) -> "Context":
        """Of `[..., rows]` targets, sizes and times. Each field keeps a last axis of one."""
        xp = namespace(y, mask)
        latest = xp.where(mask, time, -_NEVER).max(axis=-1, keepdims=True)
        total, extent = ((a * mask).sum(axis=-1, keepdims=True) for a in (y, sizes))
        y, average = y / sizes, total / (extent + (extent == 0))
        order = xp.argsort(mask, axis=-1, stable=True)
        y, mask = (xp.take_along_axis(a, order, axis=-1)[..., ::-1] for a in (y * mask, mask))
        size = mask.sum(axis=-1, keepdims=True)
        weights = mask[..., 1:] * _MEMORY ** xp.arange(y.shape[-1] - 1)
        volatility = (weights * xp.abs(xp.diff(y))).sum(axis=-1, keepdims=True)
        volatility /= xp.maximum(weights.sum(axis=-1, keepdims=True), 1)
        ends = (end(xp.where(mask, y, average), axis=-1, keepdims=True) for end in (xp.min, xp.max))
        low, high = ends
        return cls(size, y[..., :1], average, volatility, low, high, -latest)

    def before(self, time: AnyArray, sizes: AnyArray) -> "Context":
        """With an entry for each of the `[..., rows]` rows of these times and sizes."""
        fields = self._replace(lead=self.lead + time, row_size=sizes)
        return Context(*(namespace(time).broadcast_to(field, time.shape) for field in fields))

    @property
    def log_size(self) -> AnyArray:
        """About zero for a few rows."""
        return namespace(self).log1p(self.size.clip(max=_LONGEST)) - 1.5
