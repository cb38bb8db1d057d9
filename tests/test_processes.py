"""Real processes: killed, out of disk space, and training together over loopback."""

import multiprocessing
import signal
import socket
import time

import numpy as np
import pytest

from tests import children
from tests.children import fit
from tests.support import assert_trees_close, assert_trees_equal

PATIENCE = 180


@pytest.fixture
def start():
    """Starts `function(pipe, *arguments)` in a child, which never outlives the test."""
    # Forked from a server that has done the imports, which would otherwise take most of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pacjax.training", "orbax.checkpoint"])
    started = []

    def start(function, *arguments):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=function, args=(theirs, *arguments))
        child.start()
        theirs.close()
        started.append(child)
        return child, ours

    yield start
    for child in started:
        child.kill()
        child.join()


def receive(pipe):
    assert pipe.poll(PATIENCE)
    return pipe.recv()


def exit_status(child):
    child.join(PATIENCE)
    return child.exitcode


def saved_steps(folder):
    return sorted(int(path.parent.name[5:]) for path in folder.glob("step-*/commit_success.txt"))


def is_saving(folder):
    return int(max(path.name for path in folder.glob("step-*"))[5:]) not in saved_steps(folder)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.filterwarnings("error::pacjax.CheckpointWarning")
def test_six_kills_change_no_bit(start, tmp_path):
    rng, during_a_save, newest = np.random.default_rng(0), 0, 0
    for attempt in range(6):
        child, pipe = start(children.train_without_end, tmp_path, 0)
        assert receive(pipe) == newest // 100 * 100 + 100
        receive(pipe)
        time.sleep(rng.uniform(0, 0.2))
        if attempt % 2:
            deadline = time.monotonic() + PATIENCE
            while not is_saving(tmp_path):
                assert time.monotonic() < deadline
            time.sleep(rng.uniform(0, 0.02))
        child.kill()
        assert exit_status(child) == -signal.SIGKILL
        during_a_save += is_saving(tmp_path)
        assert saved_steps(tmp_path)[-1] > newest
        newest = saved_steps(tmp_path)[-1]
    assert during_a_save >= 1
    assert_trees_equal(fit(newest + 250, tmp_path), fit(newest + 250))
    assert len(list(tmp_path.iterdir())) == 3


def test_sigterm_saves_and_then_exits(start, tmp_path):
    child, pipe = start(children.train_without_end, tmp_path, 1e9)
    reached = receive(pipe)
    child.terminate()
    assert exit_status(child) == 128 + signal.SIGTERM
    (step,) = saved_steps(tmp_path)
    assert step >= reached
    before = signal.getsignal(signal.SIGTERM)
    assert_trees_equal(fit(step + 50, tmp_path), fit(step + 50))
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_full_disk_is_reported_and_costs_neither_a_checkpoint_nor_the_run(start, tmp_path):
    for num_steps in (50, 100, 150):
        fit(num_steps, tmp_path)
    (message,), num_steps = receive(start(children.train_on_a_full_disk, tmp_path)[1])
    assert "step 400 could not be written" in message
    assert "File too large" in message
    assert "That of step 150 is intact" in message
    assert num_steps == 400
    assert saved_steps(tmp_path) == [50, 100, 150]
    assert len(list(tmp_path.iterdir())) == 3
    assert_trees_equal(fit(400, tmp_path), fit(400))


def test_two_processes_train_checkpoint_and_resume_as_one_does(start, tmp_path):
    port = free_port()
    pair = [start(children.train_together_without_end, port, rank, tmp_path) for rank in (0, 1)]
    receive(pair[0][1])
    # One host is pre-empted, and the other must stop at the same step.
    pair[1][0].terminate()
    assert [exit_status(child) for child, _ in pair] == [128 + signal.SIGTERM] * 2
    (step,) = saved_steps(tmp_path)

    port, end = free_port(), step // 100 * 100 + 150
    pair = [start(children.finish_together, port, rank, tmp_path, end) for rank in (0, 1)]
    results, reports, refusals = zip(*(receive(pipe) for _, pipe in pair), strict=True)
    alone = fit(end)
    assert_trees_equal(*results)
    assert_trees_close(results[0], (alone, *children.other_work(alone[0].shared)))
    assert reports == ([end - 50, end], [])
    for same_tasks, other_batch in refusals:
        assert "the same training tasks" in same_tasks
        assert "differ in tasks_per_step: 5 and 6" in other_batch
    assert saved_steps(tmp_path)[-1] == end
    assert_trees_close(fit(end + 50, tmp_path), fit(end + 50))
