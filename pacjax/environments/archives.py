"""The files of a folder, a zip file or a tar file, read alike and without unpacking."""

import contextlib
import functools
import os
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias

# How to open each file, in the order that is quickest to read. A folder has None.
Entries: TypeAlias = dict[PurePosixPath, Callable[[], IO[bytes] | None] | None]

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


@contextlib.contextmanager
def open_entries(source: str | os.PathLike[str]) -> Iterator[Entries]:
    """All that `source` holds, except hidden files and what operating systems leave behind."""
    with contextlib.ExitStack() as stack:
        try:
            found = [(PurePosixPath(name), how) for name, how in _list(Path(source), stack)]
        except UnicodeDecodeError:
            raise ValueError(
                f"The names in {source} are not in UTF-8. Unpack it, and pass the folder."
            ) from None
        except DAMAGE:
            raise ValueError(
                f"{source} is not a folder, or a whole zip or tar file. Check it, or get it again."
            ) from None
        entries: Entries = {}
        for name, how in found:
            if how and name in entries:
                raise ValueError(f"{source} holds {name} twice. Pack it again.")
            if not any(map(_is_clutter, name.parts)):
                entries[name] = how
        yield entries


def _list(source: Path, stack: contextlib.ExitStack) -> Iterator[tuple[str, Callable | None]]:
    if source.is_dir():
        yield from _walk(source, PurePosixPath(), (source.resolve(),))
    elif zipfile.is_zipfile(source):
        archive = stack.enter_context(zipfile.ZipFile(source, metadata_encoding="utf-8"))
        for entry in archive.infolist():
            # Some Windows programs write backslashes, and macOS parts accents from their letters.
            name = unicodedata.normalize("NFC", entry.filename.replace("\\", "/"))
            yield name, None if name.endswith("/") else functools.partial(archive.open, entry)
    else:
        tar = stack.enter_context(tarfile.open(source))  # noqa: SIM115
        for member in tar:
            yield (
                member.name,
                None if member.isdir() else functools.partial(tar.extractfile, member),
            )
        # A plain tar file that ends between two members looks whole, but for its closing zeros.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError


def _walk(
    folder: Path, inside: PurePosixPath, above: tuple[Path, ...]
) -> Iterator[tuple[str, Callable | None]]:
    """Unlike `os.walk`, this follows links, and passes over no folder that it cannot read."""
    for path in sorted(folder.iterdir()):
        name = inside / path.name
        if not path.is_dir():
            yield str(name), functools.partial(path.open, "rb")
        elif not _is_clutter(path.name):
            if path.resolve() in above:
                raise ValueError(f"{path} links to a folder that holds it. Remove the link.")
            yield str(name), None
            yield from _walk(path, name, (*above, path.resolve()))


def _is_clutter(name: str) -> bool:
    return name in _CLUTTER or (name.startswith(".") and name != "..")
