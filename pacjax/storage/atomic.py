"""Writing a file so that neither an input nor, on a failure, the earlier file is lost."""

import os
import pathlib
import secrets
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]


def require_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or is an input."""
    target = pathlib.Path(path)
    if target.is_dir():
        raise ValueError(f"{os.fspath(path)!r} is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist. Create it, or choose another.")
    present = [name for name in inputs if name and os.path.exists(name)]
    if target.exists() and any(target.samefile(name) for name in present):
        raise ValueError(f"{path} is also an input, and would be lost. Choose another name.")


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside the target, flush to disk, then rename over it."""
    target = pathlib.Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
