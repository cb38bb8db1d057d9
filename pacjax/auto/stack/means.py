"""The mean of a numeric target: a weighted mean of the members', and for a forecast the last value.

The weights are a softmax of cues, so they can differ from row to row.
"""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack.scored import Context, Scored, likeliest
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray


class Opinions(NamedTuple):
    """The members' predictions of some rows.

    Attributes:
        means: `[rows, members]`, of which a wild one is pulled in.
        width: `[rows]`, the median of their deviations.
        widths: `[rows, members]`, the logarithm of each one's deviation over that.
        least: `[rows]`, a floor on the deviation. It is zero unless the context surprised one.
    """

    means: AnyArray
    width: AnyArray
    widths: AnyArray
    least: AnyArray

    @classmethod
    def of(cls, moments: AnyArray) -> "Opinions":
        """From `[rows, members, 3]` means, deviations and swells."""
        xp = namespace(moments)
        means, logs = moments[..., 0], xp.log(moments[..., 1])
        middle, typical = (xp.median(a, axis=1, keepdims=True) for a in (means, logs))
        reach = settings.FARTHEST_OPINION * xp.exp(typical)
        means = xp.clip(means, middle - reach, middle + reach)
        swollen = xp.median(moments[..., 1] * xp.sqrt(moments[..., 2]), axis=1)
        least = swollen * (1 - 1 / xp.sort(moments[..., 2])[:, -1])
        return cls(means, xp.exp(typical[:, 0]), xp.clip(logs - typical, -2, 2), least)


class Choice(NamedTuple):
    """`[rows, options]` values to average, with logits `bias + cues @ vector`."""

    options: AnyArray
    cues: AnyArray
    bias: AnyArray

    def weights(self, vector: AnyArray) -> AnyArray:
        """Of the options."""
        return special(namespace(self)).softmax(self.bias + self.cues @ vector, axis=1)

    def mean(self, vector: AnyArray) -> AnyArray:
        """Of the options."""
        return (self.weights(vector) * self.options).sum(axis=1)


def among_members(opinions: Opinions, context: Context) -> Choice:
    """A member's weight depends on the size of the context, and on how sure the member is."""
    xp, (num_rows, count) = namespace(opinions), opinions.means.shape
    own = xp.broadcast_to(xp.eye(count), (num_rows, count, count))
    cues = [3 * own, 0.3 * own * context.length[:, None, None], 0.5 * opinions.widths[..., None]]
    return Choice(opinions.means, xp.concatenate(cues, axis=-1), -opinions.widths / 2)


def or_last_value(params: Arrays, mean: AnyArray, width: AnyArray, context: Context) -> Choice:
    """No normal prior can say that some tasks are at rest, and will stay exactly where they are."""
    xp = namespace(mean, context)
    gap, level = (context.last - mean) / width, (context.last - params["centre"]) / params["unit"]
    cues = [
        xp.tanh(gap),
        xp.log(0.1 + xp.abs(gap)) + 0.7,
        xp.where(context.size > 1, xp.log(0.1 + context.unrest / width) + 0.7, 0),
        xp.tanh((context.last - context.average) / width),
        xp.tanh(level),
        context.length,
    ]
    cues = xp.stack(xp.broadcast_arrays(2.0, *(params["freedom"] * cue for cue in cues)), axis=-1)
    options = xp.stack(xp.broadcast_arrays(mean, xp.where(context.size > 0, context.last, mean)), 1)
    return Choice(options, xp.stack([0 * cues, cues], axis=1), np.array([0.0, -3.0]))


def mean(params: Arrays, opinions: Opinions, context: Context) -> AnyArray:
    """Of each row."""
    found = among_members(opinions, context).mean(params["members"])
    if "last_value" in params:
        return or_last_value(params, found, opinions.width, context).mean(params["last_value"])
    return found


def blank(num_members: int, ordered: bool) -> Arrays:
    """The arrays before any fitting."""
    last_value = {"last_value": np.zeros(7), "centre": 0.0, "unit": 1.0, "freedom": 1.0}
    return {"members": np.zeros(2 * num_members + 1), **(last_value if ordered else {})}


def fit(opinions: Opinions, scored: Scored, ordered: bool) -> Arrays:
    """The members are weighed by the episodes' RMSE, and the last value by a lower power of it."""
    choice = among_members(opinions, scored.context)
    trust = np.clip((_evenness(choice, scored) / settings.EVEN) ** 4, settings.LEAST_TRUST, 1)
    params: Arrays = {"members": _fit(choice, scored, 0.5, trust * scored.worth)}
    if ordered:
        found = mean(params, opinions, scored.context)
        # The cues get their say in as far as tasks do rest. Otherwise they only fit noise.
        resting = scored.weights @ ((scored.y == scored.context.last) & (scored.context.size > 0))
        params |= {
            "centre": scored.y.mean(),
            "unit": scored.y.std() or 1.0,
            "freedom": 0.15 + 2.5 * resting,
        }
        choice = or_last_value(params, found, opinions.width, scored.context)
        params["last_value"] = _fit(choice, scored, 0.35, scored.worth)
    return params


def _evenness(choice: Choice, scored: Scored) -> float:
    """The share of the tasks that, in effect, make up the squared error.

    Where a few large tasks make up most of it, the weights would follow those tasks' luck. The very
    largest are capped, so that a wild target does not discredit all the others.
    """
    squares = scored.weights * (choice.mean(np.zeros(choice.cues.shape[-1])) - scored.y) ** 2
    totals = np.sort(np.bincount(scored.task, squares * (scored.context.size > 0)))
    if len(totals := totals[totals > 0]) < 2:
        return 1.0
    totals = np.minimum(totals / totals[-2 - len(totals) // 50], 1)
    return float(totals.mean() ** 2 / np.mean(totals**2))


def _fit(choice: Choice, scored: Scored, power: float, worth: float) -> np.ndarray:
    """Minimises the log of a power mean of the episodes' squared errors, by size of context."""
    counts = np.bincount(scored.episode)
    sizes = np.bincount(scored.episode, scored.context.size) / counts
    _, groups = np.unique(sizes, return_inverse=True)
    shares = np.bincount(groups[scored.episode], scored.weights)
    least = 1e-4 * np.median((choice.options[:, 0] - scored.y) ** 2) + 1e-100
    cues = choice.cues.reshape(-1, choice.cues.shape[-1])

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights = choice.weights(vector)
        found = np.sum(weights * choice.options, axis=1)
        errors = found - scored.y
        squares = np.bincount(scored.episode, errors**2) / counts + least
        totals = np.bincount(groups, squares**power)
        slopes = ((shares / totals)[groups] * squares ** (power - 1) / counts)[
            scored.episode
        ] * errors
        gradient = (slopes[:, None] * weights * (choice.options - found[:, None])).ravel() @ cues
        return float(shares @ np.log(totals)) / (2 * power), gradient

    return likeliest(loss, cues.shape[1], worth)
