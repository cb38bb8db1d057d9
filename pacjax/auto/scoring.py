"""A member's predictions of episodes."""

import collections
import operator
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.auto import predicting
from pacjax.auto.episodes import Batch
from pacjax.mixed import parents, posterior
from pacjax.mixed.model import Prior
from pacjax.mixed.parents import Message
from pacjax.mixed.priors import Arrays
from pacjax.mixed.training import Tasks


class Posed(NamedTuple):
    """A batch, its rows, and the member's prior of those."""

    batch: Batch
    tasks: Tasks
    prior: Prior


class _Joined(NamedTuple):
    """Like `Episodes`, but of a whole fold, with places among all of its tasks and rows.

    Attributes:
        order: Where each scored row stands among the fold's.
    """

    tasks: np.ndarray
    context: np.ndarray
    query: np.ndarray
    scored: np.ndarray
    order: np.ndarray


def predictions(model: Arrays, roles: Arrays, fold: list[Posed], refines: bool) -> np.ndarray:
    """Of the scored rows. A fold holds whole parents.

    All contexts of one size are adapted on together, since a call costs more than its arithmetic.
    """
    width = max(posed.prior.features.shape[-1] for posed in fold)
    parts = ((_widened(posed.prior, width), posed.tasks.y, posed.tasks.size) for posed in fold)
    rows = trees.map(lambda *a: np.concatenate([b.reshape(-1, *b.shape[2:]) for b in a]), *parts)
    if has_parents := parents.num_features(model):
        numbers = np.concatenate([posed.tasks.parents for posed in fold])
        whole = (parents.sent(model, p.prior, p.tasks.y, p.tasks.size, p.batch.mask) for p in fold)
        of_known = Message(*map(np.concatenate, zip(*whole, strict=True))).of_siblings(numbers)
    found, order = [], []
    for (size, is_new_parent), one in _joined([posed.batch for posed in fold]).items():
        known, y, sizes = trees.map(operator.itemgetter(one.context), rows)
        new, mask = trees.map(operator.itemgetter(one.query), rows[0]), one.context * 0 < size
        if has_parents:
            heard = of_known
            if is_new_parent:
                # A task with several contexts counts once.
                sent, shares = (
                    parents.sent(model, known, y, sizes, mask),
                    1 / np.bincount(one.tasks)[one.tasks],
                )
                heard = sent.summed(one.tasks, len(numbers), shares).of_siblings(numbers)
            known, new = (parents.informed(model, a, heard.take(one.tasks)) for a in (known, new))
        adapted = posterior.adapt([model], [known], y, sizes, mask, refines=refines)
        found.append(predicting.of_members([model], adapted, [new], roles)[0][one.scored])
        order.append(one.order)
    return np.concatenate(found)[np.concatenate(order).argsort()]


def _widened(prior: Prior, width: int) -> Prior:
    more = width - prior.features.shape[-1]
    return prior._replace(features=np.pad(prior.features, ((0, 0), (0, 0), (more, 0))))


def _joined(batches: list[Batch]) -> dict[tuple[int, bool], _Joined]:
    """By the size of context, and whether the parent is new."""
    found, first_task, first_row, done = collections.defaultdict(list), 0, 0, 0
    for batch in batches:
        for one in batch.episodes:
            starts, count = first_row + one.tasks * batch.places.shape[1], one.scored.sum()
            places = starts + one.context, starts + one.query, one.scored, done + np.arange(count)
            found[one.size, one.is_new_parent].append((first_task + one.tasks[:, 0], *places))
            done += count
        first_task, first_row = first_task + len(batch.places), first_row + batch.places.size
    return {key: _Joined(*map(_stacked, zip(*parts, strict=True))) for key, parts in found.items()}


def _stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """Along the first axis, with zeros to fill the second."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    found = np.zeros((sum(map(len, parts)), max(part.shape[1] for part in parts)), parts[0].dtype)
    for part, end in zip(parts, np.cumsum([*map(len, parts)]), strict=True):
        found[end - len(part) : end, : part.shape[1]] = part
    return found
