"""Refusing to run JAX in a forked process, where it would wait for its parent's threads."""

import os

from pacjax.deferred import has_jax, jax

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
    # JAX has no public way to ask this without starting itself.
    if not _started_in and has_jax() and jax._src.xla_bridge.backends_are_initialized():
        _started_in.append(os.getpid())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_start)
