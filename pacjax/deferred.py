"""JAX and optax, imported on first use, and what can be asked of them before that.

The default computes in NumPy, and importing JAX takes longer than a small fit. So a module that
the default needs takes `jax`, `jnp` and `optax` from here, and uses them only inside functions.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import optax
    from jax.experimental import multihost_utils as multihost
else:
    jax, jnp, optax = map(_Module, ("jax", "jax.numpy", "optax"))
    multihost = _Module("jax.experimental.multihost_utils")


def has_jax() -> bool:
    """Whether anyone has imported it. Until then there can be no array or tracer of its."""
    return "jax" in sys.modules


def is_array(value: Any) -> bool:
    """Whether it is one of JAX's, traced or not."""
    return has_jax() and isinstance(value, jax.Array)


def is_tracer(value: Any) -> bool:
    """Whether it has no value yet, as under `jit`."""
    return has_jax() and isinstance(value, jax.core.Tracer)


def canonical(dtype: Any) -> np.dtype:
    """The type that JAX gives an array of this one."""
    if has_jax() or "JAX_ENABLE_X64" in os.environ:
        return jax.dtypes.canonicalize_dtype(dtype)
    dtype = np.dtype(dtype)
    return np.dtype(f"{dtype.kind}4") if dtype.kind in "fiu" and dtype.itemsize == 8 else dtype


def jit(function: Function) -> Function:
    """`jax.jit`, as a decorator that needs no JAX until the first call."""
    jitted = functools.cache(lambda: jax.jit(function))
    return functools.wraps(function)(lambda *arguments: jitted()(*arguments))  # type: ignore[return-value]


def once_imported(call: Callable[[], Any]) -> None:
    """Make a call as soon as JAX is there, whoever imports it. A pytree is registered so."""
    if has_jax():
        call()
        return
    if not _WAITING.calls:
        sys.meta_path.insert(0, _WAITING)
    _WAITING.calls.append(call)


class _Waiting:
    """An import hook, which removes itself once it has seen JAX imported."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], Any]] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "jax":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        run = spec.loader.exec_module

        def run_and_call(module: Any) -> None:
            run(module)
            sys.meta_path.remove(self)
            while self.calls:
                self.calls.pop()()

        spec.loader.exec_module = run_and_call
        return spec


_WAITING = _Waiting()
