"""What the child processes of `test_processes` run.

Nothing here touches a device on import, because `jax.distributed` must be started first.
"""

import itertools
import resource
import signal
import warnings

import jax
import numpy as np

import pacjax
from tests.linear import LINEAR, SGD, WITH_STATE

ENDLESS = 10**8


def fit(num_steps, folder=None, own=slice(None), **keywords):
    from tests.support import KEY, toy_tasks

    tasks, validation = toy_tasks()[own], toy_tasks(seed=1)
    keywords = {"tasks_per_step": 6, "validation": validation, "patience": None} | keywords
    return pacjax.fit(KEY, WITH_STATE, tasks, SGD, num_steps, checkpoint_dir=folder, **keywords)


def train_without_end(pipe, folder, seconds):
    fit(ENDLESS, folder, checkpoint_seconds=seconds, callback=lambda p: pipe.send(p.step))


def train_on_a_full_disk(pipe, folder):
    def fill_the_disk(progress):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pacjax.CheckpointWarning)
        _, history = fit(400, folder, callback=fill_the_disk)
    messages = [str(w.message) for w in caught if w.category is pacjax.CheckpointWarning]
    pipe.send((messages, len(history.objective)))


def join(port, rank):
    """Become one of two processes, with two devices each."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    # Unequal shares: seven tasks and three.
    return jax.sharding.Mesh(jax.devices(), ("tasks",)), (slice(7), slice(7, None))[rank]


def train_together_without_end(pipe, port, rank, folder):
    mesh, own = join(port, rank)
    try:
        fit(ENDLESS, folder, own, mesh=mesh, callback=lambda p: pipe.send(p.step))
    finally:
        jax.distributed.shutdown()


def finish_together(pipe, port, rank, folder, num_steps):
    mesh, own = join(port, rank)
    steps, refusals = [], []
    run = fit(num_steps, folder, own, mesh=mesh, callback=lambda p: steps.append(p.step))
    results = run, *other_work(run[0].shared, mesh, own)
    for changes in ({"own": slice(None)}, {"own": own, "tasks_per_step": 5 + rank}):
        try:
            fit(1, mesh=mesh, **changes)
        except ValueError as error:
            refusals.append(str(error))
    pipe.send((jax.tree.map(np.asarray, results), steps, refusals))
    jax.distributed.shutdown()


def other_work(shared, mesh=None, own=slice(None)):
    """An evaluation, a stream, a sweep, and a run with copies that tune it."""
    from tests.support import KEY, toy_tasks

    scores = pacjax.evaluate(KEY, WITH_STATE, shared, toy_tasks(seed=2), 3, mesh=mesh)
    stream = pacjax.Stream(
        (toy_tasks(seed=seed)[own] for seed in itertools.count()), sample=toy_tasks()[own]
    )
    streamed, _ = pacjax.fit(KEY, LINEAR, stream, SGD, 30, mesh=mesh)
    swept = pacjax.sweep(KEY, LINEAR, toy_tasks(), SGD, 30, num_seeds=3, mesh=mesh)
    tunable, tasks = LINEAR._replace(tunable=True), toy_tasks()[own]
    tuned, history = pacjax.fit(KEY, tunable, tasks, SGD, 200, tasks_per_step=2, mesh=mesh)
    tuning = tuned.step, tuned.shared.frozen["widths"], history.validation_loss
    return scores.rmse.per_task, streamed.shared.params, swept.states.shared.params, tuning
