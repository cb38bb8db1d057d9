"""Keeping BLAS to one thread while pacjax computes."""

import contextlib
import functools
import threading
from collections.abc import Iterator

# JAX takes its LAPACK from SciPy on first use, and only a library that is loaded can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_in_charge = threading.Lock()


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
