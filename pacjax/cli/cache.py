"""The commands' compiled programs, kept between runs. The library leaves this to its caller."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any

import platformdirs

MAX_BYTES = 256 * 2**20


def keep_compiled_programs() -> None:
    """Call it before importing JAX. A cache that the user has given JAX is left as it is."""
    chosen = os.environ.get("PACJAX_CACHE", "")
    if chosen.lower() == "off" or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = Path(chosen or platformdirs.user_cache_path("pacjax")) / "compiled"
    try:
        # Whoever can write to it can run code as this user.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    # With a size, JAX also takes a lock, so two commands can share the folder.
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show = warnings.showwarning

    def empty_if_damaged(message: Warning | str, *more: Any, **named: Any) -> None:
        # JAX compiles again what it cannot read, but never replaces the entry.
        if "persistent compilation cache" in str(message):
            for entry in [*folder.glob("*-cache"), *folder.glob("*-atime")]:
                with contextlib.suppress(OSError):
                    entry.unlink()
        else:
            show(message, *more, **named)

    warnings.showwarning = empty_if_damaged
