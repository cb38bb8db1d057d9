"""Keeping BLAS to one thread while compiled programs run."""

import functools
from contextlib import AbstractContextManager

# JAX takes its LAPACK from SciPy on first use, and only a library that is loaded can be limited.
import scipy.linalg  # noqa: F401
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """XLA already spreads work over the cores. BLAS threads on top slow factorisations tenfold."""
    return _controller().limit(limits=1, user_api="blas")
