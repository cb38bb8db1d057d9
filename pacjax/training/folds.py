"""Cross-validation beside a run: copies that each leave out some tasks, and are tried on those.

The copies share the run's compiled program and change none of its steps.
"""

import math
import warnings
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.certificates.seen import seen_in
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.widths import WIDTHS, Widths
from pacjax.data import Batch, TaskSet
from pacjax.data.batch import sample_ids
from pacjax.data.devices import to_host
from pacjax.data.ledger import CLASSES, entries
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import Rows
from pacjax.training.chunks import Chunk, Outcome
from pacjax.training.feeds import Draw, Feed, Inputs, SetFeed, ShardFeed
from pacjax.training.overlap import Overlap
from pacjax.training.record import Copies, Record
from pacjax.training.step import Slots, State, step_keys
from pacjax.training.trials import FEW_EPISODES, MANY_EPISODES, SHORT, Trials, fit_widths, program

# A fold is a quarter of the tasks or fewer, and there are as many as it takes to hold out enough.
LARGEST_FOLD, ENOUGH_TASKS = 100, 48
# A run is reviewed once it has grown by this factor, or by the second after a step that was worse.
GROWTH, WARY_GROWTH = 2, 1.25
APART, RUINED = 0.1, 0.5  # nats for each target


class Folds:
    """Chooses a run's step and widths. It makes `feed` able to leave tasks out.

    Copies of a `start` that has seen the tasks remember those that they leave out. Their loss
    rises as they forget, so they choose no step.
    """

    def __init__(
        self,
        key: jax.Array,
        learner: MetaLearner,
        feed: Feed,
        tasks_per_step: int | None,
        start: Shared | None,
    ) -> None:
        self._start = None
        if start is not None and start.seen is not None:
            is_known = bool(seen_in(np.asarray(start.seen), feed.seen()).any())
            self._start = start if feed.hosts.largest(is_known)[0] else None
        count = feed.summary.num_tasks
        size = min(math.ceil(count / 4), LARGEST_FOLD)
        held = host_generator(key).permutation(count)[: size * math.ceil(ENOUGH_TASKS / size)]
        folds = np.array_split(held, math.ceil(len(held) / size))
        self._members = [np.searchsorted(np.sort(held), fold) for fold in folds]
        tasks, self._learner, self._feed = _gathered(feed, np.sort(held)), learner, feed
        self._few = Trials.of(key, tasks, FEW_EPISODES, SHORT)
        self._many, self._overlap = Trials.of(key, tasks, MANY_EPISODES), Overlap()
        split, whole = feed.inputs(0)[0]
        own, *self._inputs = (
            Inputs(split, (whole, feed.to_all_devices(~np.isin(np.arange(count), fold))))
            for fold in [held[:0], *folds]
        )
        feed.draw, feed._inputs = Draw(_leaving_out, (feed.draw, tasks_per_step)), own

    def first_trial(self, shared: Shared) -> tuple[Any, ...]:
        """The function that a review calls, and arguments like its first."""
        return program(self._learner), *self._few.arguments(shared, np.arange(1), SHORT)

    def copies(self, state: State) -> Copies:
        """At the start of a run."""
        count, tasks = len(self._members), len(np.unique(self._few.owners))
        return Copies([state] * count, [state.shared.params] * count, np.full(tasks, np.inf))

    def advance(self, record: Record, chunk: Chunk, own: tuple[State, Inputs, int]) -> Outcome:
        """The run's `chunk(*own)`. Beside it the copies take the same steps."""
        assert record.copies is not None
        calls = [(*pair, own[2]) for pair in zip(record.copies.states, self._inputs, strict=True)]
        outcome, *others = self._overlap(chunk, [own, *calls])
        record.copies = record.copies._replace(states=[state for state, *_ in others])
        return outcome

    def due(self, record: Record) -> float:
        """The earliest step for the next review."""
        last = max(record.losses, default=0)
        return last * (GROWTH if last == record.best_step else WARY_GROWTH)

    def review(self, record: Record) -> None:
        """Keep the present step, unless it overfits or is far worse than the best."""
        assert record.copies is not None
        states, kept, lowest = record.copies
        params = [state.shared.params for state in states]
        if self._start is not None:
            record.copies = Copies(states, params, lowest)
            return
        # All processes go by the first one's figures, so that they stop together.
        losses = self._feed.hosts.join(self._tried(self._few, record.state, params)[1])[0]
        is_worse = _exceeds(losses, lowest)
        # Otherwise the run is tried only for a blow-up of its own, which a few tasks show.
        some = slice(None, None, 1 if is_worse else 4)
        known = self._own(self._few, record.state.shared, np.unique(self._few.owners)[some])[1]
        # A noisy step is worse too, but then the run does no better on these tasks, which it knows.
        overfits = is_worse and _exceeds(losses, known)
        is_ruined = losses.mean() > lowest.mean() + RUINED
        is_ruined |= known.mean() > lowest[some].mean() + RUINED
        keep = not self._feed.hosts.largest(overfits or is_ruined)[0]
        lowest = losses if losses.mean() < lowest.mean() else lowest
        record.copies = Copies(states, params if keep else kept, lowest)
        record.score(float(losses.mean()), keep)

    def widths(self, record: Record) -> Widths | None:
        """At the end of a run, for the step that it keeps."""
        if record.done and record.done not in record.losses:
            self.review(record)
        assert record.copies is not None
        widths, losses = self._tried(self._many, record.state, record.copies.kept)
        if not np.isfinite(losses).all():
            message = "Predictions for held-out tasks were not finite, so their width is not tuned."
            warnings.warn(f"{message} Lower the learning rate, or the inner one.", stacklevel=3)
        least = widths and self._least(record, widths.shots)
        if widths is None or least is None:
            return widths
        return widths._replace(log_factors=np.maximum(widths.log_factors, least))

    def _least(self, record: Record, shots: np.ndarray) -> np.ndarray | None:
        """The log factors that the run itself shows it needs, where its copies cannot."""
        shared, start = (record.best or record.state).shared, self._start
        if start is None:
            # An unsteady run can end far from its copies, and do worse even on tasks that it knows.
            theirs = record.losses.get(record.best_step, math.inf)
            is_apart = theirs < math.inf and self._own(self._few, shared)[1].mean() > theirs + APART
            own = self._own(self._many, shared)[0] if is_apart else None
            return own and own.log_factors
        if WIDTHS not in start.frozen:
            return None
        # The widths of `start`, moved by as much as those of its known tasks have.
        now, then = (self._own(self._many, one)[0] for one in (shared, start))
        earlier = np.log(jax.vmap(start.frozen[WIDTHS].at)(shots))
        return now and then and earlier + now.log_factors - then.log_factors

    def _own(
        self, trials: Trials, shared: Shared, chosen: np.ndarray | None = None
    ) -> tuple[Widths | None, np.ndarray]:
        return fit_widths(trials.run(self._learner, (to_host(shared), chosen)))

    def _tried(
        self, trials: Trials, like: State, params: list[PyTree]
    ) -> tuple[Widths | None, np.ndarray]:
        copies = to_host([like.shared._replace(params=own) for own in params])
        return fit_widths(trials.run(self._learner, *zip(copies, self._members, strict=True)))


def _exceeds(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether the tasks' losses are higher on average, by over a standard error."""
    with np.errstate(invalid="ignore"):
        gaps = losses - others
        return bool(gaps.mean() > np.nan_to_num(gaps.std()) / math.sqrt(max(len(gaps) - 1, 1)))


def can_fold(feed: Feed) -> bool:
    """Whether tasks can be left out. Episodes of one pool share their rows."""
    if not isinstance(feed, SetFeed | ShardFeed) or feed.summary.num_tasks < 2:
        return False
    return not feed.hosts.largest(feed.tasks.origin is not None)[0]


def fresh_tasks(feed: Feed) -> TaskSet | None:
    """A stream's sample, since a model does not learn by heart the tasks that it sees once."""
    if isinstance(feed, SetFeed | ShardFeed):
        return None
    tasks = _gathered(feed, np.arange(LARGEST_FOLD))
    return None if len(entries(feed.seen(), CLASSES)) else tasks


def _gathered(feed: Feed, ids: np.ndarray) -> TaskSet:
    """The tasks at these places among those of all processes."""
    first = sum(feed.hosts.gather(len(feed.tasks))[: feed.hosts.rank])
    own = feed.tasks[np.isin(first + np.arange(len(feed.tasks)), ids)]
    parts = [(part.x, part.y, part.sizes) for part in own.parts]
    parts = jax.tree.map(lambda a: np.concatenate(feed.hosts.join(a)), parts)
    return TaskSet(*(Rows.from_sizes(*part) for part in parts))  # type: ignore[arg-type]


def _leaving_out(
    state: State,
    inputs: Inputs,
    index: jax.Array,
    axis_name: Hashable | None,
    draw: Draw,
    tasks_per_step: int | None,
) -> tuple[Batch, Slots]:
    """`draw`, with no weight on the tasks left out. A batch of only those is drawn again."""
    whole, included = inputs.whole

    def is_empty(key: jax.Array) -> jax.Array:
        ids = sample_ids(step_keys(state._replace(key=key))[0], len(included), tasks_per_step)
        return ~included[ids].any()

    key = jax.lax.while_loop(is_empty, lambda key: key + jnp.uint32([1, 0]), state.key)
    batch, slots = draw(state._replace(key=key), inputs._replace(whole=whole), index, axis_name)
    return batch._replace(weights=batch.weights * included[batch.ids]), slots
