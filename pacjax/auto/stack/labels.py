"""The probabilities of labels: a weighted geometric mean of the members'.

Members that each set one class against the others form one team, whose product is a distribution
over the classes. Their weights are tied.
"""

import numpy as np

from pacjax.auto.stack.context import Context
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import mode
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# Of the priors of the teams' log weights, and of the log sharpness.
_TEAM_STD, _SHARPNESS_STD = 4.0, 0.15
_LEAST_PROBABILITY = 1e-4


def log_probs(stack: Arrays, predictions: AnyArray, context: Context) -> AnyArray:
    """`[rows, classes]`, from the members' `[rows, members, classes]` log probabilities."""
    xp = namespace(stack, predictions)
    pooled = (stack["powers"][:, None] * _tempered(predictions)).sum(axis=1)
    sharpness = xp.exp(stack["sharpening"] * context.log_size)
    return special(xp).log_softmax(sharpness[:, None] * pooled, axis=1)


def fit(predictions: np.ndarray, teams: np.ndarray, scored: Scored) -> Arrays:
    """By log loss. `teams` numbers each member's team."""
    count, log_size = teams.max() + 1, scored.context.log_size
    totals = np.einsum("rmc,mt->rtc", _tempered(predictions), np.eye(count)[teams])
    weights = scored.weights()
    is_label = scored.y[:, None] == np.arange(predictions.shape[-1])
    deviations = np.r_[np.full(count, _TEAM_STD), _SHARPNESS_STD / np.array([1, 3])]

    def unpacked(vector: np.ndarray) -> tuple[np.ndarray, float, float]:
        *shares, sharpness, sharpening = deviations * vector
        return special(np).softmax(shares), np.exp(sharpness), sharpening

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        shares, sharpness, sharpening = unpacked(vector)
        factors = (sharpness * np.exp(sharpening * log_size))[:, None]
        found = special(np).log_softmax(factors * (shares @ totals), axis=1)
        slopes = np.einsum(
            "rc,rtc->rt", weights[:, None] * factors * (np.exp(found) - is_label), totals
        )
        along = slopes @ shares
        gradient = np.r_[shares * (slopes.sum(axis=0) - along.sum()), along.sum(), along @ log_size]
        return -weights @ found[is_label], deviations * gradient

    shares, sharpness, sharpening = unpacked(mode(loss, count + 2, scored.effective_size()))
    return {"powers": sharpness * shares[teams], "sharpening": sharpening}


def _tempered(predictions: AnyArray) -> AnyArray:
    """No one member can rule a class out."""
    return namespace(predictions).logaddexp(predictions, np.log(_LEAST_PROBABILITY).item())
