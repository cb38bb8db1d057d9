"""Independent compilations, and independent calls of a program, on all of a CPU's cores."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from pacjax.inference.threads import MOST_THREADS, side_by_side
from pacjax.xla import can_overlap


def compile_ahead(threads: ThreadPoolExecutor, function: Any, *arguments: Any) -> Any:
    """The shapes of a jitted function's result. JAX keeps its program for the real call."""
    lowered = function.lower(*arguments)
    threads.submit(jax.enable_x64(jax.enable_x64.value)(lowered.compile))
    return lowered.out_info


class Overlap:
    """`itertools.starmap` for a jitted function, whose calls from one thread would queue.

    It compiles in the caller's thread, since other threads do not see its settings of JAX.
    """

    def __init__(self) -> None:
        self._programs: dict[Any, Callable[..., Any] | None] = {}

    def __call__(self, function: Any, calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        """The results, in order. Only a few calls' arguments are held at a time."""
        ready = ((self._program(function, call), call) for call in calls)

        @jax.enable_x64(jax.enable_x64.value)
        def run(pair: tuple[Any, tuple[Any, ...]]) -> Any:
            return jax.block_until_ready((pair[0] or function)(*pair[1]))

        while some := list(itertools.islice(ready, MOST_THREADS)):
            is_safe = all(program for program, _ in some)
            yield from side_by_side(run, some) if is_safe else map(run, some)

    def _program(self, function: Any, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        """None if the calls must take turns, as they do for someone who is debugging."""
        if jax.config.jax_disable_jit or jax.config.jax_debug_nans:  # type: ignore[attr-defined]
            return None
        leaves, structure = jax.tree.flatten(arguments)
        kind = function, structure, *map(np.shape, leaves)
        if kind not in self._programs:
            program = function.lower(*arguments).compile()
            self._programs[kind] = program if can_overlap(program) else None
        return self._programs[kind]
