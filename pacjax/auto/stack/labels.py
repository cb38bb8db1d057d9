"""The probabilities of labels: a weighted geometric mean of the members'.

Members that each set one class against the others form one team, whose product is a distribution
over the classes. Their weights are tied.
"""

import numpy as np

from pacjax.auto import settings
from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack.scored import Context, Scored, likeliest
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray


def log_probs(params: Arrays, opinions: AnyArray, context: Context) -> AnyArray:
    """`[rows, classes]`, from the members' `[rows, members, classes]` log probabilities."""
    xp = namespace(params, opinions)
    pooled = (params["weights"][:, None] * _tempered(opinions)).sum(axis=1)
    sharpness = xp.exp(params["sharpening"] * context.length)
    return special(xp).log_softmax(sharpness[:, None] * pooled, axis=1)


def fit(opinions: np.ndarray, teams: np.ndarray, scored: Scored) -> Arrays:
    """By log loss. `teams` numbers each member's team."""
    count, length = teams.max() + 1, scored.context.length
    totals = np.einsum("rmc,mt->rtc", _tempered(opinions), np.eye(count)[teams])
    is_label = scored.y[:, None] == np.arange(opinions.shape[-1])
    deviations = np.r_[
        np.full(count, settings.TEAM_DEVIATION), settings.SHARPNESS_DEVIATION / np.array([1, 3])
    ]

    def unpacked(vector: np.ndarray) -> tuple[np.ndarray, float, float]:
        *shares, sharpness, sharpening = deviations * vector
        return special(np).softmax(shares), np.exp(sharpness), sharpening

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        shares, sharpness, sharpening = unpacked(vector)
        factors = (sharpness * np.exp(sharpening * length))[:, None]
        found = special(np).log_softmax(factors * (shares @ totals), axis=1)
        slopes = np.einsum(
            "rc,rtc->rt", scored.weights[:, None] * factors * (np.exp(found) - is_label), totals
        )
        along = slopes @ shares
        gradient = np.r_[shares * (slopes.sum(axis=0) - along.sum()), along.sum(), along @ length]
        return -scored.weights @ found[is_label], deviations * gradient

    shares, sharpness, sharpening = unpacked(likeliest(loss, count + 2, scored.worth))
    return {"weights": sharpness * shares[teams], "sharpening": sharpening}


def _tempered(opinions: AnyArray) -> AnyArray:
    """No one member can rule a class out."""
    return namespace(opinions).logaddexp(opinions, np.log(settings.LEAST_PROBABILITY).item())
