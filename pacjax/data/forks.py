"""Refusing to run JAX in a forked process, where it would wait for its parent's threads."""

import os

# JAX has no public way to ask this without starting itself.
from jax._src.xla_bridge import backends_are_initialized

_started_in: list[int] = []


def require_own_jax() -> None:
    """Call it before work that needs JAX."""
    if _started_in and _started_in[0] != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used JAX, so JAX would hang here. "
            "Load and fit models only after the fork, or start workers with "
            'multiprocessing.get_context("spawn").'
        )


def _note_start() -> None:
    if not _started_in and backends_are_initialized():
        _started_in.append(os.getpid())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_start)
