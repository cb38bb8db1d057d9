"""The size of a row: its "exposure", "trials" or "weight", which one column of `x` may hold.

An exposure or a weight is relative to the usual one. The members and the stack work on rates, which
are targets over their exposure or trials.
"""

from collections.abc import Mapping

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray

# In place of zero, which also pads a task.
_LEAST = 1e-9


def of(roles: Mapping[str, AnyArray], x: AnyArray) -> AnyArray:
    """What the target of each of the `[..., rows]` rows is proportional to."""
    xp = namespace(x)
    for name in roles.keys() & {"exposure", "trials"}:
        return xp.maximum(x[..., xp.asarray(roles[name]).astype(int)], _LEAST)
    return xp.ones_like(x[..., 0])


def usual(roles: Mapping[str, AnyArray], x: AnyArray) -> AnyArray:
    """The same rows with the usual exposure or weight.

    A mean is worked out at that size, so that it is exactly proportional to the one and free of the
    other.
    """
    xp = namespace(x)
    return xp.where(xp.arange(x.shape[-1]) == roles.get("exposure", roles.get("weight", -1)), 1, x)
