"""Cross-validating the default by task, for a fraction of the cost of refitting it whole.

A fold's members are fitted afresh to the other folds. Their stack would need held-out predictions
of those folds, and the cross-validation has already made some: so it is fitted to them.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm

from pacjax.auto import candidates, combining, predicting, roster, samples, settings
from pacjax.auto.candidates import Candidate
from pacjax.auto.fitting import rising_column, training_rows
from pacjax.auto.member import adapting
from pacjax.auto.member.frame import find_layout
from pacjax.auto.stack.scored import Context, Scored
from pacjax.auto.views import VIEWS
from pacjax.data import TaskSet
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import Rows
from pacjax.inference.threads import one_blas_thread

# For each size of context.
_MOST_TASKS, _MOST_ROWS = 1_000, 3_000
_BLOCK_ROWS = 2_048


class Episodes(NamedTuple):
    """Contexts, and the rows to predict from each. Their `x` are places among all rows.

    Attributes:
        tasks: The task of each episode.
    """

    context: Rows
    query: Rows
    tasks: np.ndarray

    @classmethod
    def draw(
        cls, generator: np.random.Generator, rows: Rows, sizes: Sequence[int], ordered: bool
    ) -> "Episodes":
        """For each size, of every task that is longer: its first rows if `ordered`, or random ones.

        Few tasks each give several random contexts. Of many tasks or rows, a sample is predicted.
        """
        places = Rows(np.arange(len(rows.y)), rows.y, rows.offsets, rows.largest)
        order, parts = generator.permutation(len(rows.sizes)), []
        for size in sizes:
            tasks = order[rows.sizes[order] > size][:_MOST_TASKS]
            tasks = tasks.repeat(1 if ordered or not size else np.clip(100 // len(tasks), 1, 5))
            own = places.take(tasks)
            is_known = own.positions < size if ordered else own.thin(generator, size)
            query = own.keep(~is_known)
            kept = np.ceil(query.sizes * min(_MOST_ROWS / len(query.y), 1))
            parts.append((own.keep(is_known), query.keep(query.thin(generator, kept)), tasks))
        contexts, queries, owners = zip(*parts, strict=True)
        return cls(_joined(contexts), _joined(queries), np.concatenate(owners))

    def of(self, wanted: np.ndarray) -> "Episodes":
        """Those where `wanted` is true."""
        ids = np.flatnonzero(wanted)
        return Episodes(self.context.take(ids), self.query.take(ids), self.tasks[ids])

    def filled(self, x: np.ndarray) -> tuple[Rows, Rows]:
        """The contexts and the queries with their inputs, given those of all rows."""
        context, query = (dataclasses.replace(part, x=x[part.x]) for part in self[:2])  # type: ignore[type-var]
        return context, query  # type: ignore[return-value]


def cross_predict(
    key: jax.Array,
    tasks: TaskSet,
    fold_of: np.ndarray,
    episodes: Episodes,
    *,
    kind: str,
    ordered: bool,
    family: str,
    offset: np.ndarray,
    time: int | None,
    num_steps: int = settings.NUM_STEPS,
) -> Iterator[tuple[Episodes, Any]]:
    """Each fold's episodes, and the prediction of their queries. The keywords are `fit_default`'s.

    Args:
        fold_of: Each task's fold.
        episodes: Some must have an empty context.
    """
    rows, generator = training_rows(tasks, kind, ordered, family), host_generator(key)
    y, query = rows.y.astype(float), episodes.query
    folds, row_folds = np.unique(fold_of[episodes.tasks]), fold_of[episodes.tasks][query.owners]
    some = slice(None, None, len(y) // settings.FITTED_ROWS + 1)
    if kind == "classification":
        x = rows.x[some].astype(float)
        plans = roster.for_labels(x, y[some], rows.owners[some], tasks.num_classes or 0)
    else:
        plans = roster.for_numbers(y)
    time = rising_column(rows.x, rows.owners) if ordered and time is None else time
    num_steps = min(num_steps, settings.FOLD_NUM_STEPS)
    by_plan: dict[int, list[Candidate]] = {id(plan): [] for plan in plans}
    with one_blas_thread():
        for fold in tqdm.tqdm(folds, unit="fold", leave=False, disable=None):
            others = rows.take(np.flatnonzero(fold_of != fold))
            problem = _problem(generator, others, offset, time, num_steps)
            own = episodes.of(fold_of[episodes.tasks] == fold)
            for one in candidates.fit_all(generator, problem, plans, progress=False):
                by_plan[id(one.plan)].append(one._replace(opinions=_opinions(one, rows, own)))
    # A member that failed in one fold is left out of all.
    back = np.argsort(np.argsort(row_folds, kind="stable"))
    found = [
        each[0]._replace(opinions=np.concatenate([one.opinions for one in each])[back])
        for each in by_plan.values()
        if len(each) == len(folds)
    ]
    if not found:
        raise FloatingPointError("Every member failed numerically. Check for extreme values.")
    context, repeats = _summaries(episodes)
    # As in a fit, the stack sees a sample for each size of context.
    _, sizes, counts = np.unique(episodes.context.sizes, return_inverse=True, return_counts=True)
    sampled = query.thin(generator, np.ceil(settings.SCORED_ROWS / counts[sizes]))
    for fold in folds:
        at, known = sampled & (row_folds != fold), y[fold_of[rows.owners] != fold]
        numbers = np.unique(query.owners[at], return_inverse=True)[1]
        summary, owners = (
            Context(*(field[at] for field in context)),
            episodes.tasks[query.owners[at]],
        )
        scored = Scored.of(query.y[at].astype(float), summary, repeats[at], owners, numbers)
        judged = [one._replace(opinions=one.opinions[at]) for one in found]
        with one_blas_thread():
            if kind == "classification":
                shape, _, stack, _ = combining.of_labels(judged, scored, known)
            else:
                shape, _, stack, _ = combining.of_numbers(
                    generator, judged, scored, known, family, ordered, settings.FOLD_JUDGED_ROWS
                )
        at = row_folds == fold
        opinions = np.stack([one.opinions[at] for one in found], axis=1)
        prediction = predicting.combined(shape, stack, opinions, Context(*(f[at] for f in context)))
        yield episodes.of(fold_of[episodes.tasks] == fold), prediction


def _problem(
    generator: np.random.Generator, rows: Rows, offset: np.ndarray, time: int | None, num_steps: int
) -> candidates.Problem:
    drawn = samples.draw(generator, rows, settings.FOLD_FITTED_ROWS)
    places = np.sort(np.concatenate([group.places[group.mask] for group in drawn.fitted]))
    x = rows.x[places].astype(float)
    layout = find_layout(x, rows.y[places].astype(float), time)
    return candidates.Problem(rows, x, offset, layout, drawn, [], num_steps)


def _opinions(candidate: Candidate, rows: Rows, episodes: Episodes) -> np.ndarray:
    """What a member reads from its prediction of each query row."""
    kind, member, (context, query, _) = VIEWS[candidate.plan.kind], candidate.member, episodes
    # A row is in many episodes, and its prior is most of the work.
    places = np.unique(np.concatenate([context.x, query.x]))
    indices, found = [], []
    with np.errstate(all="ignore"):
        prior = adapting.prior(member, rows.x[places].astype(float))
        for ids in _blocks(episodes):
            known, _ = context.window(ids, max(context.sizes[ids[0]], 1))
            new, index = query.window(ids, query.sizes[ids[0]])
            before, after = (
                jax.tree.map(lambda a, at=places.searchsorted(part.x): a[at], prior)
                for part in (known, new)
            )
            adapted = adapting.adapt(kind, member, before, known.y.astype(float), known.mask)
            found.append(adapting.read(kind, member, adapted, after)[new.mask])
            indices.append(index[new.mask])
    return np.concatenate(found)[np.argsort(np.concatenate(indices))]


def _blocks(episodes: Episodes) -> Iterator[np.ndarray]:
    """Episodes with one size of context, the one with the longest query first."""
    known, new = episodes.context.sizes, episodes.query.sizes
    for size in np.unique(known):
        left = np.flatnonzero(known == size)
        left = left[np.argsort(-new[left], kind="stable")]
        while len(left):
            ids, left = np.split(left, [math.ceil(_BLOCK_ROWS / (size + new[left[0]]))])
            yield ids


def _summaries(episodes: Episodes) -> tuple[Context, np.ndarray]:
    """For each query row, its `Context`, and how many of the context's targets equal its own."""
    context, query, tasks = episodes
    fields, repeats = np.zeros((len(Context._fields), len(tasks))), np.zeros(len(query.y))
    for ids in _blocks(episodes):
        known, _ = context.window(ids, max(context.sizes[ids[0]], 1))
        new, index = query.window(ids, query.sizes[ids[0]])
        fields[:, ids] = np.array(Context.of(known.y.astype(float), known.mask))[..., 0]
        same = (new.y[..., None] == known.y[:, None]) & known.mask[:, None]
        repeats[index[new.mask]] = same.sum(axis=-1)[new.mask]
    return Context(*fields[:, query.owners]), repeats


def _joined(parts: Sequence[Rows]) -> Rows:
    x, y, sizes = map(np.concatenate, zip(*((p.x, p.y, p.sizes) for p in parts), strict=True))
    return Rows.from_sizes(x, y, sizes)
