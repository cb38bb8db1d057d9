"""Many runs, with their own settings, data and seeds, as one program."""

import functools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from tqdm import tqdm

from pacjax.core.learner import MetaLearner, PyTree
from pacjax.data import Summary, TaskSet, summarize
from pacjax.data.batch import gather_batch, row_caps, sample_ids
from pacjax.data.checks import require_count
from pacjax.data.devices import AXES, Hosts, map_arrays, standard_mesh, to_devices, to_host
from pacjax.data.ledger import ledger_of, merged
from pacjax.data.task import AnyArray
from pacjax.evaluation.predicting import require_same_tasks
from pacjax.training.chunks import Outcome, Pace, take_steps
from pacjax.training.gradients import Info
from pacjax.training.run import REVIEW_STEPS, training
from pacjax.training.starting import hyper_parameters
from pacjax.training.step import State, begin, step_keys, update
from pacjax.training.sweep_plans import Optimizer, plan_draws, plan_settings
from pacjax.training.sweep_results import Sweep
from pacjax.training.validation import validation_loss


class Choice(NamedTuple):
    """What sets one run apart, besides its key."""

    hyper: dict[str, AnyArray]
    optimizer: dict[str, AnyArray]
    draw: AnyArray


def sweep(
    key: jax.Array,
    learner: MetaLearner,
    tasks: TaskSet | Sequence[TaskSet],
    optimizer: Optimizer,
    num_steps: int,
    *,
    grid: Mapping[str, Iterable[float]] | None = None,
    num_seeds: int = 1,
    validation: TaskSet | Sequence[TaskSet] | None = None,
    folds: int | None = None,
    shots: int | None = None,
    ordered: bool = False,
    tasks_per_step: int | None = None,
    max_rows: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Train every combination of setting, task set and seed, vmapped and compiled once.

    Seed `i` gives the run of `fit` with the key `jax.random.split(key, num_seeds)[i]`. A run that
    diverges is marked, and disturbs no other. The other arguments are those of `fit`.

    Args:
        tasks: One task set, or several with the same number of tasks.
        optimizer: An optimiser, or a function such as `optax.adam` that builds one. It gets the
            grid's names that are not the learner's, such as "learning_rate", as keywords.
        grid: Values to try for continuous hyper-parameters, the numbers in `shared.frozen`.
        validation: Tasks that score each run at its end: one set, or one for each training set.
        folds: Instead, cut each training set into this many parts, and leave each out in turn.
        shots, ordered: How tasks are split for scoring; see `split_tasks`.
        mesh: Devices to spread the runs over. Every process passes the same arguments.
    """
    require_count(num_steps=num_steps, num_seeds=num_seeds)
    require_count(tasks_per_step=tasks_per_step, max_rows=max_rows)
    require_count(2, folds=folds)
    mesh = None if mesh is None else standard_mesh(mesh)
    hosts, validation_key = Hosts.of(mesh), jax.random.fold_in(key, 2)
    draws = plan_draws(jax.random.fold_in(key, 4), tasks, validation, folds)
    require_same_tasks(hosts, draws.pool, "the tasks of the sweep")
    episodes = draws.episodes(validation_key, shots, ordered)
    summaries = [summarize(draws.pool[np.asarray(ids)]) for ids in draws.members]
    hyper = hyper_parameters(jax.eval_shape(learner.init, key, summaries[0])[0])
    settings = plan_settings(grid or {}, hyper, optimizer)
    hosts.require_same([settings, num_seeds, num_steps], "their sweeps", "Pass the same arguments.")

    shape = len(settings), len(draws.members), num_seeds
    count, multiple = math.prod(shape), 1 if mesh is None else mesh.size
    # Copies of the last run fill the devices.
    runs = np.minimum(np.arange(count + -count % multiple), count - 1)
    setting, draw, seed = np.unravel_index(runs, shape)
    columns = {name: np.array([row[name] for row in settings])[setting] for name in settings[0]}
    choices = Choice(
        {name: column for name, column in columns.items() if name in hyper},
        {name: column for name, column in columns.items() if name not in hyper},
        draw,
    )
    init, chunk = _compile(learner, optimizer, tasks_per_step, row_caps(draws.pool, max_rows), mesh)
    keys = map_arrays(lambda a: np.asarray(a)[seed], jax.random.split(key, num_seeds))
    each = keys, jax.tree.map(lambda *a: np.stack(a)[draw], *summaries), choices
    data = draws.pool, draws.members
    if mesh is None:
        each, data = jax.device_put((each, data))
    else:
        each, data = to_devices(each, mesh, AXES), to_devices(data, mesh)

    with training(num_steps, 0, progress, hosts) as bar:
        outcome = _train(
            lambda s, n: chunk(s, each[2], *data, n), init(*each), num_steps, hosts, bar
        )
        states, objective, diverged = map_arrays(
            lambda a: a[:count].reshape(shape + a.shape[1:]), outcome
        )

        def score(run: tuple[int, ...]) -> float:
            if diverged[run]:
                return math.inf
            shared = map_arrays(lambda a: a[run], states.shared)
            return validation_loss(validation_key, learner, shared, episodes[run[1]], mesh)

        loss = np.reshape([score(run) for run in np.ndindex(shape)], shape) if episodes else None
    if diverged.any():
        first = settings[np.argwhere(diverged)[0, 0]]
        message = f"{diverged.sum()} of {count} runs diverged, the first with {first}."
        warnings.warn(f"{message} The result's `diverged` says which.", stacklevel=2)
    others = [] if folds else {id(tasks): tasks for tasks in draws.held_out}.values()
    seen = merged(*map(ledger_of, (draws.pool, *others)))
    return Sweep(settings, objective, loss, diverged, states, seen, draws.members)


def _train(
    chunk: Callable[[State, int], Outcome], states: State, num_steps: int, hosts: Hosts, bar: tqdm
) -> tuple[State, np.ndarray, np.ndarray]:
    """The final states on the host, their recent mean objectives, and which runs diverged."""
    done, pace = 0, Pace(REVIEW_STEPS)
    recent, diverged = np.zeros((len(states.step), 0)), np.zeros(len(states.step), bool)
    while done < num_steps:
        (fewest,) = hosts.largest(-min(pace.steps, num_steps - done))
        count, began = -fewest, time.perf_counter()
        states, info, finite = chunk(states, count)
        objective, finite = to_host((info.objective, finite))
        pace.observe(count, time.perf_counter() - began)
        recent = np.concatenate([recent, objective[:, :count]], axis=1)[:, -REVIEW_STEPS:]
        done, diverged = done + count, diverged | ~finite
        bar.update(count)
    with np.errstate(invalid="ignore", over="ignore"):
        return to_host(states), recent.mean(axis=1), diverged


@functools.lru_cache(maxsize=16)
def _compile(
    learner: MetaLearner,
    optimizer: Optimizer,
    tasks_per_step: int | None,
    caps: tuple[int, ...],
    mesh: Mesh | None,
) -> tuple[Callable[..., State], Callable[..., Outcome]]:
    def built(choice: Choice) -> optax.GradientTransformation:
        return optimizer(**choice.optimizer) if callable(optimizer) else optimizer

    def init(key: jax.Array, summary: Summary, choice: Choice) -> State:
        state = begin(learner, built(choice), key, summary)
        frozen = state.shared.frozen | choice.hyper
        return state._replace(shared=state.shared._replace(frozen=frozen))

    def chunk(
        state: State, choice: Choice, pool: TaskSet, members: jax.Array, count: jax.Array
    ) -> Outcome:
        def step(state: State, _: jax.Array) -> tuple[State, Info]:
            ids_key, rows_key, _ = step_keys(state)
            ids = sample_ids(ids_key, members.shape[1], tasks_per_step)
            batch = gather_batch(rows_key, pool, members[choice.draw, ids], ids, caps)
            return update(learner, built(choice), state, batch)

        return take_steps(step, state, count, REVIEW_STEPS)

    def over_runs(function: Callable[..., PyTree], *axes: int | None) -> Callable[..., PyTree]:
        function = jax.vmap(function, axes)
        if mesh is not None:
            split = PartitionSpec(AXES)
            ins = tuple(PartitionSpec() if axis is None else split for axis in axes)
            function = jax.shard_map(
                function, mesh=mesh, in_specs=ins, out_specs=split, check_vma=False
            )
        return jax.jit(function)

    return over_runs(init, 0, 0, 0), over_runs(chunk, 0, 0, None, None, None)
