"""`fit`: from a learner and tasks to a trained state."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.widths import WIDTHS, with_widths
from pacjax.data import Stream, TaskSet
from pacjax.data.checks import require_count
from pacjax.data.devices import off_mesh, own_placement, standard_mesh
from pacjax.data.fingerprints import digest
from pacjax.data.keys import fold_in
from pacjax.data.ledger import extended, ledger_of, merged
from pacjax.data.streams import Sampler
from pacjax.data.task_set import require_task_set
from pacjax.inference.partition import warn_of_few_draws
from pacjax.training.checkpoints import Checkpoints
from pacjax.training.chunks import compile_chunk
from pacjax.training.divergence import first_fault, require_terms_in_range
from pacjax.training.feeds import Feed, FunctionFeed, SetFeed, ShardFeed
from pacjax.training.folds import Folds, can_fold, fresh_tasks
from pacjax.training.history import DivergenceError, History, Progress
from pacjax.training.overlap import compile_ahead
from pacjax.training.prefetch import IteratorFeed
from pacjax.training.record import Record, named, shapes
from pacjax.training.run import Diverged, Run, training
from pacjax.training.starting import compile_begin, fresh_state, hyper_parameters, warm_state
from pacjax.training.step import State, with_seen
from pacjax.training.trials import MANY_EPISODES, Trials, fit_widths
from pacjax.training.validation import validation_episodes, validation_loss

Tasks = TaskSet | Stream | Sampler | Iterator[Any]


def fit(
    key: jax.Array,
    learner: MetaLearner,
    tasks: Tasks,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    *,
    tasks_per_step: int | None = None,
    max_rows: int | None = None,
    validation: TaskSet | None = None,
    patience: int | None = 1000,
    tune: bool = True,
    start: State | Shared | None = None,
    mesh: Mesh | None = None,
    task_axis: str | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30.0,
    callback: Callable[[Progress], Any] | None = None,
    progress: bool | None = None,
) -> tuple[State, History]:
    """Meta-train `learner` on `tasks`, in compiled chunks of steps.

    Args:
        key: Decides the initialisation and every draw.
        learner: The algorithm, such as `pacjax.pacoh(pacjax.base.gp())`.
        tasks: From `stack_tasks` or `pacjax.environments`, or a source of them; see `Stream`.
        optimizer: From optax. It sees one particle at a time, in the network's own shapes.
        num_steps: The most steps to take. Zero gives the learner without meta-training.
        tasks_per_step, max_rows: The size of a batch; see `sample_batch`.
        validation: Other tasks, scored by log-likelihood every 100 steps. The best state is
            returned. Each is split in half, unless it has a query (see `split_tasks`).
        patience: Stop after this many steps without a better validation score; None never does.
        tune: Whether held-out tasks set the width of predictions for each size of context. Without
            `validation`, up to four copies of the run each leave out some of `tasks`, which also
            pick the step. That takes several times as long. False gives `trainer`'s result.
        start: A `Shared` whose parameters and scaling to begin with, or a `State` to take
            `num_steps` further, with its own key. Hyper-parameters are those of `learner`.
        mesh: The devices. If they span several processes, each passes its own training tasks, and
            otherwise the same arguments.
        task_axis: The mesh's axis over which tasks are split, by default "tasks" or its only one.
            Particles are split over the others.
        checkpoint_dir: A folder to resume from. The run is saved there every
            `checkpoint_seconds`, at its end, and on SIGTERM, after which the process exits.
        callback: Called with a `Progress` every 100 steps and at the end, on the first process
            only. Returning True stops the run.
        progress: Whether to draw a bar on stderr. By default, only on a terminal.

    Returns:
        The `State`, whose `shared` is what was learned, and the run's `History`.

    Raises:
        DivergenceError: On a NaN or infinity, carrying the last finite state.

    >>> state, history = pacjax.fit(key, learner, tasks, optimizer, 300)
    >>> history.objective.shape, bool(history.objective[-1] < history.objective[0])
    ((300,), True)
    """
    require_count(0, num_steps=num_steps)
    require_count(patience=patience, tasks_per_step=tasks_per_step, max_rows=max_rows)
    if not checkpoint_seconds >= 0:
        raise ValueError(f"checkpoint_seconds={checkpoint_seconds!r}, but it cannot be negative.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback={callback!r} is not a function. Try callback=print.")
    if mesh is None and task_axis is not None:
        raise ValueError(f"task_axis={task_axis!r}, but there is no mesh. Pass it as mesh=.")
    if start is not None and not isinstance(start, State | Shared):
        raise TypeError(f"`start` is a {type(start).__name__}. Pass a state, or state.shared.")
    callers_mesh = None if mesh is None else jax.sharding.get_mesh()
    with own_placement(mesh), contextlib.ExitStack() as stack:
        if mesh is not None:
            mesh = standard_mesh(mesh, task_axis)
            key, tasks, validation, start = off_mesh((key, tasks, validation, start))
        validate, earlier = None, start.shared if isinstance(start, State) else start
        if validation is not None:
            validation_key = jax.random.fold_in(key, 2)
            episodes = validation_episodes(validation_key, validation)
            validate = functools.partial(
                validation_loss, validation_key, learner, episodes=episodes, mesh=mesh
            )
        feed = _feed(key, tasks, num_steps, tasks_per_step, max_rows, mesh)
        stack.callback(feed.close)
        may_tune = tune and learner.tunable and learner.host_path is None
        # A start that does not move keeps its widths.
        may_fold = may_tune and validation is None and (num_steps > 0 or start is None)
        tuning_key, folds = fold_in(key, 5), None
        if may_fold and can_fold(feed):
            folds = Folds(tuning_key, learner, feed, tasks_per_step, earlier)
        chunk = compile_chunk(learner, optimizer, feed.draw, mesh)
        is_plain = isinstance(feed, SetFeed) and start is None and checkpoint_dir is None
        if is_plain and num_steps and not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            # XLA compiles each program while Python traces the next.
            with ThreadPoolExecutor() as threads:
                like = compile_ahead(threads, compile_begin(learner, optimizer), key, feed.summary)
                if folds:
                    compile_ahead(threads, *folds.first_trial(like.shared))
                compile_ahead(threads, chunk, like, feed.inputs(0)[0], 1)
        state = fresh_state(key, learner, optimizer, feed.summary, mesh)
        if state.local is not None and not isinstance(tasks, TaskSet):
            raise ValueError(
                "This learner keeps state for each training task, and a stream's tasks never "
                "return. Pass a TaskSet, or choose a learner without such state."
            )
        state = state if start is None else warm_state(state, start, feed.seen(), optimizer)
        record = checkpoints = None
        if checkpoint_dir is not None or feed.hosts.size > 1:
            run = _describe(learner, state, feed, start, validation)
            run |= {"tasks_per_step": tasks_per_step, "max_rows": max_rows, "tune": tune}
            course = [num_steps, patience, callback is None, checkpoint_dir is None]
            _require_agreement(feed, run, course)
        if checkpoint_dir is not None:
            checkpoints = Checkpoints(checkpoint_dir, checkpoint_seconds, feed, run)
            stack.callback(checkpoints.close)
            record = checkpoints.resume(state, num_steps, optimizer)
            stack.enter_context(checkpoints.catching_sigterm())
        # A checkpoint without copies goes on without them.
        folds = folds if record is None or record.copies else None
        record = record or Record(feed.place(state))
        record.copies = (record.copies or folds.copies(record.state)) if folds else None
        del state

        def finish(state: State) -> State:
            if mesh is not None:
                whole = feed.collect(state)
                state = jax.device_put(whole.map_per_task(lambda _: (None, None)))
                state = state.map_per_task(lambda _: (whole.local, whole.local_optimizer_state))
            return with_seen(state, _seen(feed, validation, earlier))

        if callback is not None:
            seen = _seen(feed, validation, earlier)
            callback = functools.partial(_call_back, callback, seen, callers_mesh)
        bar = stack.enter_context(training(num_steps, record.done, progress, feed.hosts))
        loop = Run(chunk, feed, record, bar, validate, callback, checkpoints, folds)
        try:
            loop.train(num_steps, patience)
        except Diverged as error:
            step, last, end = error.args
            require_terms_in_range(learner, last, record.history())
            fault = first_fault(learner, feed, last, record.infos[0]) if end == 0 else None
            raise DivergenceError(step, finish(last), record.history(end), learner, fault) from None
        if record.losses and record.best is None:
            raise FloatingPointError(
                "The validation loss was never finite. Check that the validation tasks have the "
                "units and classes of the training tasks, and lower any inner learning rate."
            )
        widths = folds.widths(record) if folds else earlier and earlier.frozen.get(WIDTHS)
        state, history = finish(record.best or record.state), record.history()
        if may_tune and (unseen := validation or fresh_tasks(feed)):
            trials = Trials.of(tuning_key, unseen, MANY_EPISODES)
            widths = fit_widths(trials.run(learner, (state.shared, None)))[0]
        warn_of_few_draws(history.terms)
        return state._replace(shared=with_widths(state.shared, jax.device_put(widths))), history


def _feed(
    key: jax.Array,
    tasks: Tasks,
    num_steps: int,
    tasks_per_step: int | None,
    max_rows: int | None,
    mesh: Mesh | None,
) -> Feed:
    if callable(tasks) or isinstance(tasks, Iterator):
        tasks = Stream(tasks)
    if not isinstance(tasks, Stream):
        require_task_set(tasks)
        if mesh is None:
            return SetFeed(tasks, tasks_per_step, max_rows)
        return ShardFeed(tasks, tasks_per_step, max_rows, mesh)
    key = jax.random.fold_in(key, 3)
    if callable(tasks.source):
        return FunctionFeed(key, tasks, tasks_per_step, max_rows, mesh)
    if tasks_per_step is not None:
        raise ValueError("Each item of an iterator is one step's batch. Omit tasks_per_step.")
    return IteratorFeed(key, tasks, num_steps, max_rows, mesh)


def _describe(
    learner: MetaLearner,
    state: State,
    feed: Feed,
    start: State | Shared | None,
    validation: TaskSet | None,
) -> dict[str, Any]:
    """What makes two calls the same run, as JSON values."""
    frozen = jax.tree.leaves(state.shared.frozen, is_leaf=lambda part: isinstance(part, Shared))
    built_on = [part.params for part in frozen if isinstance(part, Shared)]
    return {
        "learner": learner.config,
        "hyper-parameters": {name: float(a) for name, a in hyper_parameters(state.shared).items()},
        "tasks": feed.identity(),
        "the checksum of the validation tasks": validation and digest(validation),
        "the checksum of start": None if start is None else _checksum(state.shared.params),
        "the checksum of the model that the learner builds on": _checksum(built_on),
        "the key": np.asarray(state.key).tobytes().hex()[:16],
        "state": shapes(state),
    }


def _checksum(tree: PyTree) -> str:
    arrays = named(tree).values()
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _require_agreement(feed: Feed, run: dict[str, Any], course: list[Any]) -> None:
    cure = "Apart from the training tasks, pass the same arguments on every process."
    for name, value in run.items():
        feed.hosts.require_same(value, name, cure)
    what = "num_steps, patience, or whether they have a callback and a checkpoint_dir"
    feed.hosts.require_same(course, what, cure)


def _call_back(
    callback: Callable[[Progress], Any], seen: jax.Array, mesh: Mesh | None, report: Progress
) -> Any:
    """With the ledger filled in, and under the mesh that the caller had set."""
    with contextlib.nullcontext() if mesh is None or mesh.empty else jax.set_mesh(mesh):
        return callback(report._replace(shared=report.shared._replace(seen=seen)))


def _seen(feed: Feed, validation: TaskSet | None, earlier: Shared | None) -> jax.Array:
    """The ledger of the training tasks, and of all others that had a say."""
    seen = feed.seen()
    if validation is not None:
        seen = merged(seen, ledger_of(validation))
    if earlier is not None and earlier.seen is not None:
        seen = extended(seen, earlier.seen)
    return jax.device_put(seen)
