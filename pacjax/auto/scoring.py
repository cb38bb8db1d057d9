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
        order: Where each scored row stands among those of all folds.
    """

    tasks: np.ndarray
    context: np.ndarray
    query: np.ndarray
    scored: np.ndarray
    order: np.ndarray


class _Fold(NamedTuple):
    """A fold's model, and the prior, targets and sizes of all its rows, along one axis.

    Attributes:
        numbers, of_known: Each task's parent, and what its siblings' whole rows say of that.
    """

    model: Arrays
    rows: tuple[Prior, np.ndarray, np.ndarray]
    numbers: np.ndarray
    of_known: Message | None

    @classmethod
    def of(cls, model: Arrays, fold: list[Posed]) -> "_Fold":
        width = max(posed.prior.features.shape[-1] for posed in fold)
        parts = ((_widened(p.prior, width), p.tasks.y, p.tasks.size) for p in fold)
        rows = trees.map(
            lambda *a: np.concatenate([b.reshape(-1, *b.shape[2:]) for b in a]), *parts
        )
        numbers = np.concatenate([posed.tasks.parents for posed in fold])
        if not parents.num_features(model):
            return cls(model, rows, numbers, None)
        whole = (parents.sent(model, p.prior, p.tasks.y, p.tasks.size, p.batch.mask) for p in fold)
        sent = Message(*map(np.concatenate, zip(*whole, strict=True)))
        return cls(model, rows, numbers, sent.of_siblings(numbers))

    def asked(self, one: _Joined, size: int, is_new_parent: bool) -> tuple[Prior, tuple, Prior]:
        """The prior of the contexts, their targets, sizes and mask, and the queries' prior."""
        (model, rows, numbers, heard), mask = self, one.context * 0 < size
        known, y, sizes = trees.map(operator.itemgetter(one.context), rows)
        new = trees.map(operator.itemgetter(one.query), rows[0])
        if heard and is_new_parent:
            # A task with several contexts counts once.
            sent, counts = parents.sent(model, known, y, sizes, mask), np.bincount(one.tasks)
            heard = sent.summed(one.tasks, len(numbers), 1 / counts[one.tasks]).of_siblings(numbers)
        known, new = (
            parents.informed(model, a, heard and heard.take(one.tasks)) for a in (known, new)
        )
        return known, (y, sizes, mask), new


def predictions(
    folds: list[tuple[Arrays, list[Posed]]], roles: Arrays, refines: bool
) -> np.ndarray:
    """Of the scored rows, by each fold's model. A fold holds whole parents.

    All contexts of one size are adapted on together, since a call costs more than its arithmetic.
    """
    joined = _joined([[posed.batch for posed in fold] for _, fold in folds])
    whole, found, order = [_Fold.of(*fold) for fold in folds], [], []
    for (size, is_new_parent), by_fold in joined.items():
        models = [whole[i].model for i in by_fold]
        asked = (whole[i].asked(one, size, is_new_parent) for i, one in by_fold.items())
        known, observed, new = zip(*asked, strict=True)
        adapted = posterior.adapt_each(models, known, observed, refines=refines)
        for model, own, rows, one in zip(models, adapted, new, by_fold.values(), strict=True):
            found.append(predicting.of_members([model], [own], [rows], roles)[0][one.scored])
            order.append(one.order)
    return np.concatenate(found)[np.concatenate(order).argsort()]


def _widened(prior: Prior, width: int) -> Prior:
    more = width - prior.features.shape[-1]
    zeros = np.zeros((*prior.features.shape[:-1], more))
    return prior._replace(features=np.concatenate([zeros, prior.features], axis=-1))


def _joined(folds: list[list[Batch]]) -> dict[tuple[int, bool], dict[int, _Joined]]:
    """By the size of context and whether the parent is new, and then by fold."""
    found, done = collections.defaultdict[tuple[int, bool], dict[int, _Joined]](dict), 0
    for fold, batches in enumerate(folds):
        own, first_task, first_row = collections.defaultdict(list), 0, 0
        for batch in batches:
            for one in batch.episodes:
                starts = first_row + one.tasks * batch.places.shape[1]
                order = done + np.arange(one.scored.sum())
                places = starts + one.context, starts + one.query, one.scored, order
                own[one.size, one.is_new_parent].append((first_task + one.tasks[:, 0], *places))
                done += len(order)
            first_task, first_row = first_task + len(batch.places), first_row + batch.places.size
        for key, parts in own.items():
            found[key][fold] = _Joined(*map(_stacked, zip(*parts, strict=True)))
    return found


def _stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """Along the first axis, with zeros to fill the second."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    found = np.zeros((sum(map(len, parts)), max(part.shape[1] for part in parts)), parts[0].dtype)
    for part, end in zip(parts, np.cumsum([*map(len, parts)]), strict=True):
        found[end - len(part) : end, : part.shape[1]] = part
    return found
