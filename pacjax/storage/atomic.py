"""Writing a file so that neither an input nor, on a failure, the earlier file is lost."""

import contextlib
import os
import pathlib
import secrets
import shutil
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]

# How every model file goes on after the eight bytes that give its header's length.
MODEL_OPENING = b'{"__metadata__":{"format":"pacjax-model"'
_unfinished: set[pathlib.Path] = set()


def require_output(path: Path, *inputs: Path | None, is_model: bool) -> None:
    """Refuse, before any work is done, an output that cannot be written or would cost a file."""
    target = pathlib.Path(path)
    if not target.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist. Create it, or choose another.")
    if not os.access(target.resolve().parent, os.W_OK):
        raise ValueError(f"The folder of {path} cannot be written to. Choose another.")
    present = [name for name in inputs if name and os.path.exists(name)]
    if target.exists() and any(target.samefile(name) for name in present):
        raise ValueError(f"{path} is also an input, and would be lost. Choose another name.")
    _require_replaceable(path, is_model)


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the target, flush to disk, then rename over it."""
    _require_replaceable(path, content.startswith(MODEL_OPENING, 8))
    target = pathlib.Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    _unfinished.add(temporary)
    try:
        with temporary.open("xb") as file:
            # A private file stays private.
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)


def abandon() -> None:
    """Remove what is half written, for a process that is about to end without unwinding."""
    for temporary in list(_unfinished):
        with contextlib.suppress(OSError):
            temporary.unlink()


def _require_replaceable(path: Path, by_model: bool) -> None:
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        what = "a folder" if os.path.isdir(path) else "no regular file"
        raise ValueError(f"{os.fspath(path)!r} is {what}. Give a file name.")
    # A rename asks only for the folder's permission, and the superuser has access to any file.
    if not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise ValueError(f"{path} is write-protected. Choose another name, or make it writable.")
    with open(path, "rb") as file:
        start = file.read(8 + len(MODEL_OPENING))
    if start and start.startswith(MODEL_OPENING, 8) != by_model:
        what = "no model" if by_model else "a model"
        raise ValueError(f"{path} is {what}, and would be lost. Choose another name, or delete it.")
