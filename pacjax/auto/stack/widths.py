"""How far a numeric target may lie from its mean: a regression of the errors' size on cues."""

import numpy as np

from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack.means import Opinions
from pacjax.auto.stack.scored import Context, Scored, likeliest
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray


def width(params: Arrays, opinions: Opinions, context: Context) -> AnyArray:
    """The deviation of each row's target."""
    xp, (start, cues) = namespace(opinions), _cues(params, opinions, context)
    # The slopes know only tasks like the training ones, and would talk a surprise down.
    return xp.maximum(xp.exp(start + cues @ params["slopes"]), opinions.least)


def blank(num_members: int) -> Arrays:
    """The arrays before any fitting."""
    return {"typical": 0.0, "slopes": np.zeros(6 + num_members)}


def fit(opinions: Opinions, scored: Scored, mean: np.ndarray) -> Arrays:
    """By the likelihood of errors with tails between the normal's and Laplace's."""
    params = {"typical": np.mean(np.log(opinions.width))}
    start, cues = _cues(params, opinions, scored.context)
    # An exact target has no least width, and would drive it out of float32's range.
    errors, power = np.maximum(np.abs(scored.y - mean), opinions.width / 100), 1.5

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        logs = start + cues @ vector
        misfits = (errors * np.exp(-logs)) ** power
        return scored.weights @ (misfits / power + logs), (scored.weights * (1 - misfits)) @ cues

    return params | {"slopes": likeliest(loss, cues.shape[1], scored.worth)}


def _cues(params: Arrays, opinions: Opinions, context: Context) -> tuple[AnyArray, AnyArray]:
    """The log width before any fitting, and what may change it, each scaled by how much it may."""
    xp = namespace(opinions)
    typical = xp.log(opinions.width)
    gaps = (opinions.means - opinions.means.mean(axis=1, keepdims=True)) / opinions.width[:, None]
    dissent = xp.log1p((gaps**2).mean(axis=1)) / 2
    unrest = xp.log(0.5 + context.unrest / opinions.width) - 0.4
    cues = [
        1.0,
        0.3 * (context.size == 0),
        0.1 * context.length,
        0.15 * xp.clip(typical - params["typical"], -2, 2),
        0.5 * dissent,
        0.2 * xp.where(context.size > 1, unrest, 0),
        *(0.3 * (opinions.widths - opinions.widths.mean(axis=1, keepdims=True)).T),
    ]
    start = typical + opinions.widths.mean(axis=1) + dissent / 2
    return start, xp.stack(xp.broadcast_arrays(*cues), axis=1)
