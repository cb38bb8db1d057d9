"""Threads on the host: ours side by side, and BLAS kept to one."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8

_in_charge = threading.Lock()


def num_threads() -> int:
    """That NumPy's work can use. Beyond a few, they mostly wait for Python's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_THREADS)


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`map`, in threads if there are several items."""
    if len(items) == 1:
        return [function(items[0])]
    with ThreadPoolExecutor(num_threads()) as threads:
        return list(threads.map(function, items))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """XLA already spreads work over the cores. BLAS threads on top slow factorisations tenfold.

    The limit is the whole process's, and only the thread that set it can lift it. So one that comes
    while it is set leaves it alone, or else it would restore a limit of one for good.
    """
    with contextlib.ExitStack() as stack:
        if _in_charge.acquire(blocking=False):
            stack.callback(_in_charge.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


@functools.cache
def _controller() -> ThreadpoolController:
    # SciPy's LAPACK, which JAX uses too, can be limited only once it is loaded.
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401
    return ThreadpoolController()
