"""Training the default, in one call."""

import collections
import functools
import logging
from typing import Literal, NamedTuple

import jax
import numpy as np
import optax

from pacjax.auto import candidates, combining, held_out, packing, roster, samples, settings
from pacjax.auto.families import FAMILIES
from pacjax.auto.learner import stacked_model
from pacjax.auto.member.frame import find_layout
from pacjax.auto.outlook import Outlook
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import Summary, TaskSet, summarize
from pacjax.data.checks import require_count, require_positive
from pacjax.data.ledger import ledger_of
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import Rows, require_task_set
from pacjax.inference.threads import one_blas_thread
from pacjax.training import State
from pacjax.training.step import begin

KINDS = "regression", "classification"

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    """What `fit_auto` returns, and what to expect of it."""

    learner: MetaLearner
    state: State
    outlook: Outlook


def fit_auto(
    key: jax.Array,
    tasks: TaskSet,
    *,
    kind: Literal["regression", "classification"] = "regression",
    ordered: bool = False,
    family: str = "auto",
    num_steps: int = settings.NUM_STEPS,
    learning_rate: float = 0.05,
    progress: bool | None = None,
) -> tuple[MetaLearner, State]:
    """Fit the default for one target, as `pacjax fit` does. It needs no tuning.

    It fits several mixed models, from linear to flexible, and has each predict the training tasks
    as if they were new. Those predictions decide the models' weights and the intervals' width.
    What to expect on new tasks is logged to the logger "pacjax", with a warning if that is little.

    Args:
        tasks: With rows of up to 2,000 inputs. Neighbouring columns that sum to one are taken
            for the levels of one category.
        kind: Whether targets are numbers, or labels from 0 up of 2 to 50 classes. It is never
            guessed, since whole numbers can be either.
        ordered: State that each task's rows are in time order, and that later rows will be
            predicted from earlier ones. A column that rises within tasks is taken for the time.
        family: Of a numeric target: "normal", "student", "positive", "count" or "share". By
            default the data decide.
        num_steps: The most steps for each of the models. None takes more than 40.
        learning_rate: Has no effect, since the steps find their own length.
        progress: See `fit`.

    Returns:
        The learner and its state, for `adapt`, `evaluate`, `certify` and `save`.

    >>> default, fitted = pacjax.fit_auto(key, tasks)
    >>> split = pacjax.split_tasks(key, new_tasks, 2)
    >>> pacjax.predict_tasks(key, default, fitted.shared, split).std.shape
    (150,)
    """
    require_positive(learning_rate=learning_rate)
    learner, state, outlook = fit_default(
        key,
        tasks,
        kind=kind,
        ordered=ordered,
        family=family,
        num_steps=num_steps,
        progress=progress,
    )
    log.info(outlook)
    return learner, state


def fit_default(
    key: jax.Array,
    tasks: TaskSet,
    *,
    kind: str,
    ordered: bool,
    family: str,
    num_steps: int = settings.NUM_STEPS,
    progress: bool | None = None,
    time: int | None = None,
    offset: np.ndarray | None = None,
) -> Fitted:
    """`fit_auto`, for a caller who knows the columns.

    Args:
        time: The position of the time column.
        offset: What was subtracted from each column.
    """
    require_count(0, num_steps=num_steps)
    rows = training_rows(tasks, kind, ordered, family)
    generator, y = host_generator(key), rows.y.astype(float)
    with one_blas_thread():
        drawn = samples.draw(generator, rows)
        places = np.sort(np.concatenate([group.places[group.mask] for group in drawn.fitted]))
        x, owners = rows.x[places].astype(float), rows.owners[places]
        time = rising_column(x, owners) if ordered and time is None else time
        layout = find_layout(x, y[places], time)
        trials = held_out.draw(generator, drawn, ordered)
        offset = np.zeros(x.shape[1]) if offset is None else offset
        problem = candidates.Problem(
            rows, x, offset, layout, drawn, trials, min(num_steps, settings.NUM_STEPS)
        )
        scored = held_out.scored_rows(y, drawn, trials)
        if kind == "classification":
            plans = roster.for_labels(x, y[places], owners, tasks.num_classes or 0)
            found = candidates.fit_all(generator, problem, plans, progress)
            combination = combining.of_labels(found, scored, y)
        else:
            found = candidates.fit_all(generator, problem, roster.for_numbers(y), progress)
            combination = combining.of_numbers(generator, found, scored, y, family, ordered)
    shape, num_components, stack, outlook = combination
    if outlook.warning:
        log.warning(outlook.warning)

    members = tuple(collections.Counter(one.plan.kind for one in found).items())
    columns = time is not None, len(layout.curved), len(layout.near)
    sizes = packing.Sizes(shape, num_components, members, *columns, ordered)
    tasks = jax.device_get(tasks)
    summary = summarize(tasks)
    shared = packing.pack(sizes, [(one.plan.kind, one.member) for one in found], stack, summary)
    learner = stacked_model(**sizes._asdict())
    return Fitted(
        learner, _state(key, learner, shared._replace(seen=ledger_of(tasks)), summary), outlook
    )


def require_family(family: str, kind: str) -> None:
    """Refuse a family that does not exist, or that is given for labels."""
    if family != "auto" and family not in FAMILIES:
        raise ValueError(f"family={family!r}; choose from auto, {', '.join(FAMILIES)}.")
    if family != "auto" and kind == "classification":
        raise ValueError(
            f"The family {family} is for numbers, and the target has labels. Leave it out."
        )


def training_rows(tasks: TaskSet, kind: str, ordered: bool, family: str) -> Rows:
    """Each task's rows, query included, on the host, with one number for a target."""
    if kind not in KINDS:
        raise ValueError(f"kind={kind!r}, but it must be {' or '.join(map(repr, KINDS))}.")
    require_family(family, kind)
    require_task_set(tasks)
    rows = tasks.all_rows()
    x, y = rows.x, rows.y
    if isinstance(x, dict):
        raise ValueError(
            "fit_auto takes one array of columns, not a dict. Join the entries, or use pacjax.fit "
            "with a network that reads them."
        )
    if x.ndim != 2 or not 0 < x.shape[1] <= settings.MAX_INPUTS or y.size != len(y):
        raise ValueError(
            f"A row has inputs of shape {x.shape[1:]} and a target of shape {y.shape[1:]}, but "
            f"fit_auto takes 1 to {settings.MAX_INPUTS:,} columns and one target. Call it once for "
            "each target, or use pacjax.fit with a learner such as pacjax.pacoh(pacjax.base.gp())."
        )
    if kind == "classification":
        _require_classes(tasks.num_classes)
    elif ordered and rows.largest < 2:
        raise ValueError("Forecasting is learned from tasks with two rows or more, and none has.")
    y = y.ravel()
    if family != "auto" and len(wrong := np.flatnonzero(~FAMILIES[family].admits(y))):
        raise ValueError(
            f"Task {rows.owners[wrong[0]]} has the target {y[wrong[0]]:g} in row "
            f"{rows.positions[wrong[0]]}, but family={family!r} is for {FAMILIES[family].values}. "
            "Correct it, or choose another family."
        )
    is_tied_to_zero = family in ("positive", "count", "share")
    if is_tied_to_zero and 0 < np.std(y, dtype=float) < settings.LEAST_VARIATION * y.max():
        raise ValueError(
            f"The targets lie near {y.max():.3g} and vary by too small a part of that for the "
            f"family {family}, which measures them from zero. Choose normal or student."
        )
    return Rows(x, y, rows.offsets, rows.largest)


def _require_classes(num_classes: int | None) -> None:
    if num_classes is None:
        raise ValueError(
            "A classifier needs y as [rows] integer labels from 0 up. Recode it, and build the "
            "tasks with pacjax.stack_tasks."
        )
    if num_classes < 2:
        raise ValueError("Every label is 0, and a classifier needs two classes. Check the target.")
    if num_classes > settings.MAX_CLASSES:
        raise ValueError(
            f"The labels run up to {num_classes - 1}, but the default takes at most "
            f"{settings.MAX_CLASSES} classes. Merge rare ones, treat the target as a number, or "
            "train a network such as MAML's with a cross-entropy."
        )


def rising_column(x: np.ndarray, owners: np.ndarray) -> int | None:
    """Of the columns that never fall within a task, the one that rises most often."""
    changes = np.diff(x, axis=0)[np.diff(owners) == 0]
    rises = np.sum(changes > 0, axis=0) * (changes >= 0).all(axis=0)
    return int(rises.argmax()) if rises.max() > len(changes) / 4 else None


def _state(key: jax.Array, learner: MetaLearner, shared: Shared, summary: Summary) -> State:
    """As if at the start of a run of Adam, so that `fit` can go on from it. Nothing is compiled."""
    start = functools.partial(begin, learner, optax.adam(lambda step: 0.0))
    state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(start, key, summary))
    bits = host_generator(key).integers(2**32, size=state.key.shape, dtype=np.uint32)
    return jax.device_put(state._replace(key=bits, shared=shared, summary=summary))
