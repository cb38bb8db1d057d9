"""A loaded model in a service: many sizes, several threads, and few programs."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import pacjax
from pacjax.evaluation import predicting, shapes
from pacjax.inference.threads import one_blas_thread
from tests.learners import CASES, trained
from tests.support import DATA, KEY, pairs

TABLE = pd.read_csv(DATA / "table.csv")


def request(shots, size):
    x, y = pairs(seed=4, sizes=[shots + size])[0]
    task = pacjax.Task(pacjax.Data(x[:shots], y[:shots]), pacjax.Data(x[shots:], y[shots:]))
    return pacjax.stack_tasks([task])


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "blas" in str(pool)}


def test_other_sizes_compile_nothing_and_predict_what_adapt_does(caplog):
    learner, shared = CASES["pacoh-gp-map"].learner, trained("pacoh-gp-map").shared
    pacjax.predict_tasks(KEY, learner, shared, request(5, 1))
    with jax.log_compiles():
        for shots, size in (6, 1), (9, 2), (30, 300), (4, 16):
            found = pacjax.predict_tasks(KEY, learner, shared, tasks := request(shots, size))
    assert "Compiling" not in caplog.text
    wanted = learner.predict(learner.adapt(KEY, shared, tasks[0].data), tasks[0].query.x)
    np.testing.assert_allclose([found.mean, found.std], [wanted.mean, wanted.std], atol=1e-4)


def test_small_requests_take_a_handful_of_shapes_that_hold_them():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(400):
        contexts, queries = rng.integers(1, 301, (2, rng.integers(1, 4)))
        groups = list(shapes.compiled_shapes(contexts, queries, 10, 1))
        assert sorted(np.concatenate([ids for ids, _ in groups])) == list(range(len(contexts)))
        assert all(contexts[ids].max() <= shape.width for ids, shape in groups)
        seen |= {shape for _, shape in groups}
    assert len(seen) <= 4


@pytest.mark.parametrize(("num_tasks", "row_size"), [(100, 3), (100, 784), (1, 150_000)])
def test_a_large_job_is_padded_by_a_quarter_at_most(num_tasks, row_size):
    contexts, queries = np.full(num_tasks, 33), np.full(num_tasks, 75)
    [(_, shape)] = shapes.compiled_shapes(contexts, queries, row_size, 1)
    assert 33 <= shape.width <= 1.25 * 33
    assert 75 <= shape.block <= 1.25 * 75


def test_the_least_used_program_is_freed():
    learner = CASES["pacoh-gp-map"].learner
    first = weakref.ref(predicting._program(learner, None, shapes.Shape(1, 1, 1)))
    for width in range(predicting.MAX_PROGRAMS):
        assert first() is not None
        predicting._program(learner, None, shapes.Shape(1, 2 + width, 1))
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("version", [1, 2])
def test_threads_get_the_answers_of_one(version):
    model = pacjax.tables.load(DATA / f"table-regressor-v{version}.safetensors")

    def answer(size):
        return model.predict(TABLE[:size], TABLE[: size + 1])

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(answer, range(1, 13)))
    for size, rows in enumerate(found, 1):
        pd.testing.assert_frame_equal(rows, answer(size))


def test_threads_that_overlap_leave_blas_as_it_was():
    entered, left = threading.Event(), threading.Event()

    def second():
        with one_blas_thread():
            entered.set()
            left.wait()

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as threads:
        with one_blas_thread():
            meanwhile = threads.submit(second)
            entered.wait()
            during = blas_threads()
        left.set()
        meanwhile.result()
        assert (during, blas_threads()) == ({1}, {2})
