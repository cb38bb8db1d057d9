"""Many runs, with their own settings, data and seeds, as one program."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.core.learner import MetaLearner
from pacjax.data import TaskSet, summarize
from pacjax.data.checks import require_count
from pacjax.data.devices import Hosts, flat_mesh, map_arrays, off_mesh, own_placement, to_host
from pacjax.data.ledger import ledger_of, merged
from pacjax.evaluation.predicting import require_same_tasks
from pacjax.training.record import Record
from pacjax.training.run import REVIEW_STEPS, Run, training
from pacjax.training.starting import hyper_parameters
from pacjax.training.sweep_plans import Optimizer, plan_draws, plan_settings
from pacjax.training.sweep_results import Sweep
from pacjax.training.sweep_runs import Choice, SweepFeed, compile_runs
from pacjax.training.validation import validation_loss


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

    Seed `i` gives the run of `fit(tune=False)` with the key `jax.random.split(key, num_seeds)[i]`.
    A run that diverges is marked, and disturbs no other. The other arguments are those of `fit`.

    Args:
        tasks: One task set, or several with the same number of tasks.
        optimizer: An optimiser, or a function such as `optax.adam` that builds one. It gets the
            grid's names that are not the learner's, such as "learning_rate", as keywords.
        grid: Values to try for continuous hyper-parameters, the numbers in `shared.frozen`.
        validation: Tasks that score each run at its end: one set, or one for each training set.
        folds: Instead, cut each training set into this many parts, and leave each out in turn.
        shots, ordered: How tasks are split for scoring; see `split_tasks`.
        mesh: Devices to spread the runs over. Every process passes the same arguments.

    Returns:
        A `Sweep`, whose arrays are `[settings, draws, seeds]`.

    >>> grid = {"learning_rate": [1e-3, 1e-2]}
    >>> pacjax.sweep(key, learner, tasks, optax.adam, 50, grid=grid, num_seeds=3).objective.shape
    (2, 1, 3)
    """
    require_count(num_steps=num_steps, num_seeds=num_seeds)
    require_count(tasks_per_step=tasks_per_step, max_rows=max_rows)
    require_count(2, folds=folds)
    with own_placement(mesh):
        if mesh is not None:
            mesh, (key, tasks, validation) = flat_mesh(mesh), off_mesh((key, tasks, validation))
        hosts, validation_key = Hosts.of(mesh), jax.random.fold_in(key, 2)
        draws = plan_draws(jax.random.fold_in(key, 4), tasks, validation, folds)
        require_same_tasks(hosts, draws.pool, "the tasks of the sweep")
        episodes = draws.episodes(validation_key, shots, ordered)
        summaries = [summarize(draws.pool[np.asarray(ids)]) for ids in draws.members]
        hyper = hyper_parameters(jax.eval_shape(learner.init, key, summaries[0])[0])
        settings = plan_settings(grid or {}, hyper, optimizer)
        cure = "Pass the same arguments."
        hosts.require_same([settings, num_seeds, num_steps], "their sweeps", cure)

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
        feed = SweepFeed(draws, choices, tasks_per_step, max_rows, mesh)
        init, chunk = compile_runs(learner, optimizer, feed.draw, mesh)
        keys = map_arrays(lambda a: np.asarray(a)[seed], jax.random.split(key, num_seeds))
        starts = keys, jax.tree.map(lambda *a: np.stack(a)[draw], *summaries), choices
        record = Record(init(*feed.by_run(starts)), memory=REVIEW_STEPS)

        with training(num_steps, 0, progress, hosts) as bar:
            loop = Run(chunk, feed, record, bar, most_steps=REVIEW_STEPS)
            loop.train(num_steps, None)
            with np.errstate(invalid="ignore", over="ignore"):
                recent = record.history().objective[-REVIEW_STEPS:].mean(axis=0, dtype=float)
            states, objective, diverged = map_arrays(
                lambda a: a[:count].reshape(shape + a.shape[1:]),
                (to_host(record.state), recent, loop.diverged),
            )

            def score(run: tuple[int, ...]) -> float:
                if diverged[run]:
                    return math.inf
                shared = map_arrays(lambda a: a[run], states.shared)
                return validation_loss(validation_key, learner, shared, episodes[run[1]], mesh)

            loss = np.reshape(list(map(score, np.ndindex(shape))), shape) if episodes else None
    if diverged.any():
        first = settings[np.argwhere(diverged)[0, 0]]
        message = f"{diverged.sum()} of {count} runs diverged, the first with {first}."
        warnings.warn(f"{message} The result's `diverged` says which.", stacklevel=2)
    others = [] if folds else {id(tasks): tasks for tasks in draws.held_out}.values()
    seen = merged(*map(ledger_of, (draws.pool, *others)))
    return Sweep(settings, objective, loss, diverged, states, seen, draws.members)
