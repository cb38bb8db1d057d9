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
    pooled = (powers(stack, context)[..., None] * _tempered(predictions)).sum(axis=1)
    return special(xp).log_softmax(pooled, axis=1)


def powers(stack: Arrays, context: Context) -> AnyArray:
    """`[rows, members]`, their exponents."""
    change = stack["sharpening"] * context.log_size[:, None]
    change = change + stack["without_context"] * (context.size == 0)[:, None]
    return stack["powers"] * namespace(change).exp(change)


def fit(predictions: np.ndarray, teams: np.ndarray, scored: Scored, pooled: np.ndarray) -> Arrays:
    """By log loss. `teams` numbers each member's team.

    Args:
        pooled: Which members ignore the tasks. If any do, they alone predict without a context.
    """
    is_empty = scored.context.size == 0
    if not pooled.any() or is_empty.all():
        return _fit(predictions, teams, scored, _SHARPNESS_STD)
    own, rows = np.unique(teams[pooled], return_inverse=True)[1], scored.take(is_empty)
    empty = _fit(predictions[is_empty][:, pooled], own, rows, _SHARPNESS_STD)
    others, wanted = _fit(predictions, teams, scored, 1.0, ~is_empty), np.full(len(teams), 1e-9)
    wanted[pooled] = powers(empty, rows.context)[0]
    return others | {"without_context": np.log(wanted / powers(others, rows.context)[0])}


def _fit(
    predictions: np.ndarray, teams: np.ndarray, scored: Scored, std: float, counted: AnyArray = 1
) -> Arrays:
    count, log_size, weights = teams.max() + 1, scored.context.log_size, scored.weights() * counted
    totals = np.einsum("rmc,mt->rtc", _tempered(predictions), np.eye(count)[teams])
    is_label = scored.y[:, None] == np.arange(predictions.shape[-1])
    deviations = np.r_[np.full(count, _TEAM_STD), std, _SHARPNESS_STD / 3]

    def unpacked(vector: np.ndarray) -> tuple[np.ndarray, float, float]:
        *shares, sharpness, sharpening = deviations * vector
        return special(np).softmax(shares), np.exp(sharpness), sharpening

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        shares, sharpness, sharpening = unpacked(vector)
        factors = (sharpness * np.exp(sharpening * log_size))[:, None]
        found = special(np).log_softmax(factors * (shares @ totals), axis=1)
        errors = weights[:, None] * factors * (np.exp(found) - is_label)
        slopes = np.einsum("rc,rtc->rt", errors, totals)
        along = slopes @ shares
        gradient = np.r_[shares * (slopes.sum(axis=0) - along.sum()), along.sum(), along @ log_size]
        return -weights @ found[is_label], deviations * gradient

    shares, sharpness, sharpening = unpacked(mode(loss, count + 2, scored.effective_size()))
    found = {"powers": sharpness * shares[teams], "sharpening": sharpening}
    return found | {"without_context": np.zeros(len(teams))}


def _tempered(predictions: AnyArray) -> AnyArray:
    """No one member can rule a class out."""
    return namespace(predictions).logaddexp(predictions, np.log(_LEAST_PROBABILITY).item())
