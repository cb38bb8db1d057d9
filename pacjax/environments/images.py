"""Labelled images: a folder for each class, or a list of files with their labels."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import math
import os
import posixpath
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import PurePosixPath
from typing import IO, Any, TypeAlias

import numpy as np

from pacjax.data import Pool
from pacjax.data.pool import require_room
from pacjax.data.progress import progress_bar
from pacjax.data.wording import listed
from pacjax.environments.archives import DAMAGE, Entries, open_entries
from pacjax.environments.pixels import (
    FORMATS_IN_WORDS,
    Framing,
    Size,
    as_image,
    decode,
    framing_of,
    require_light,
)

# A file's path, a Pillow image, or an array of bytes.
AnyImage: TypeAlias = Any
# An image's row, its name in messages, and how to get what `decode` takes.
_Item: TypeAlias = tuple[int, str, Callable[[], Any]]

MAX_FILE_BYTES = 2**28
# With some that cannot be read, so that those are refused by name.
_SUFFIXES = ".avif .bmp .gif .heic .heif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"


def read_images(
    source: str | os.PathLike[str],
    size: Size = None,
    *,
    grey: bool = False,
    bits: int | None = None,
) -> Pool:
    """Images with a folder for each class, in the order of their paths.

    A class is named by its path below the folder that holds all classes: "cat", or
    "Greek/character01". Hidden files are ignored, and a warning names any other file of a class
    that is no image. A file may take 256 MiB, and all pixels 8 GiB.

    Args:
        source: A folder, a zip file or a tar file.
        size, grey, bits: See `read_image`. Without a `size`, all images must have the same one.

    Returns:
        A `Pool` of bytes, `[examples, height, width, channels]`.

    Raises:
        ValueError: Naming the images that cannot be read, a class's folder that has none, or
            images that lie outside the classes' folders.
    """
    return read_folder(source, framing_of(size, grey, bits))


def read_folder(source: str | os.PathLike[str], framing: Framing) -> Pool:
    """`read_images`, with any framing."""
    with _labelled_files(source) as (entries, labels):
        classes = {name.parent for name in labels}
        if others := sorted(str(n) for n in entries.keys() - labels.keys() if n.parent in classes):
            message = f"{source}: left out {listed(others)}, for want of an image's suffix."
            warnings.warn(message, stacklevel=3)
        x = _pixels(f"{source}: ", _in_archive(entries, list(labels)), len(labels), framing)
        return Pool.from_labels(x, labels.values())


def classes_in(source: str | os.PathLike[str]) -> tuple[str, ...]:
    """The names that `read_images` would give, without reading an image."""
    with _labelled_files(source) as (_, labels):
        return tuple(sorted(set(labels.values())))


def read_each(images: Iterable[AnyImage], framing: Framing) -> np.ndarray:
    """Bytes `[images, height, width, channels]`, from files, Pillow images or arrays."""
    if isinstance(images, str | os.PathLike):
        raise TypeError(
            f"`images` is one path, {images}. Pass a list of files, even for a single image."
        )
    if isinstance(images, Mapping | Set) or not isinstance(images, Iterable):
        raise TypeError(f"`images` is a {type(images).__name__}. Pass a list of images or files.")
    shape: tuple[int, ...] = getattr(images, "shape", ())
    # Three axes may be grey images, or one image with its channels first or last.
    if len(shape) in (2, 3):
        raise ValueError(
            f"`images` has shape {shape}. Pass [images, height, width, channels], or a list, even "
            "for a single image. Grey images need x[..., None]."
        )
    images = list(np.asarray(images) if shape else images)
    if not images:
        raise ValueError("There are no images. Pass at least one.")
    paths = (os.fspath(image) for image in images if isinstance(image, str | os.PathLike))
    if missing := [path for path in paths if not os.path.isfile(path)]:
        raise FileNotFoundError(
            f"There is no file {listed(missing, quoted=False)}. Check the paths, which are "
            f"relative to {os.getcwd()}."
        )
    return _pixels("", itertools.starmap(_given, enumerate(images)), len(images), framing)


def read_image_list(
    table: str | os.PathLike[str],
    source: str | os.PathLike[str],
    size: Size = None,
    *,
    grey: bool = False,
    bits: int | None = None,
) -> Pool:
    """The images that a CSV file lists, in its order, as mini-ImageNet's splits do.

    Args:
        table: With the columns `filename` and `label`, in either case, between commas, semicolons
            or tabs. A filename may leave out leading folders.
        source, size, grey, bits: See `read_images`.

    Returns:
        A `Pool` of bytes, `[examples, height, width, channels]`.

    Raises:
        ValueError: Naming the images that are missing, listed twice or cannot be read.
    """
    framing = framing_of(size, grey, bits)
    names, labels = _read_table(table)
    with open_entries(source) as entries:
        matches = collections.defaultdict(list)
        for name in filter(entries.get, entries):
            for start in range(len(name.parts)):
                matches[_composed(name.parts[start:])].append(name)
        found = [[name] if entries.get(name) else matches[_composed(name.parts)] for name in names]
        if missing := [str(name) for name, paths in zip(names, found, strict=True) if not paths]:
            raise ValueError(
                f"{table} lists {listed(missing)}, which {source} does not hold. Pass the folder "
                "or archive that has the images."
            )
        if several := next((paths for paths in found if len(paths) > 1), None):
            raise ValueError(
                f"A filename in {table} fits {listed(list(map(str, several)))}. Add its folder."
            )
        files = [paths[0] for paths in found]
        if twice := [str(name) for name, count in collections.Counter(files).items() if count > 1]:
            raise ValueError(f"{table} lists {listed(twice)} more than once. Keep one row of each.")
        x = _pixels(f"{source}: ", _in_archive(entries, files), len(files), framing)
        return Pool.from_labels(x, labels)


def _composed(parts: tuple[str, ...]) -> str:
    """macOS parts accents from their letters, in a file's name or in a list made from it."""
    return unicodedata.normalize("NFC", "/".join(parts))


def _read_table(table: str | os.PathLike[str]) -> tuple[list[PurePosixPath], list[str]]:
    names, labels = [], []
    try:
        with open(table, newline="", encoding="utf-8-sig") as file:
            delimiter = max(",;\t", key=file.readline().count)
            file.seek(0)
            reader = csv.DictReader(file, restval="", skipinitialspace=True, delimiter=delimiter)
            reader.fieldnames = header = [name.strip().lower() for name in reader.fieldnames or ()]
            if header.count("filename") != 1 or header.count("label") != 1:
                raise ValueError(
                    f"{table} starts with {listed(header) or 'nothing'}. Give it the header "
                    "filename,label, with each of the two once."
                )
            for row in reader:
                name, label = row["filename"].strip(), row["label"].strip()
                if not (name and label) or None in row:
                    raise ValueError(
                        f"{table}, line {reader.line_num}: give a filename and a label."
                    )
                names.append(PurePosixPath(name.replace("\\", "/")))
                labels.append(label)
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{table} is not CSV in UTF-8. Pass the list, then the images.") from None
    if not names:
        raise ValueError(f"{table} lists no images. Add a row for each.")
    return names, labels


@contextlib.contextmanager
def _labelled_files(
    source: str | os.PathLike[str],
) -> Iterator[tuple[Entries, dict[PurePosixPath, str]]]:
    """All that `source` holds, and each image's class, in the order of their paths."""
    if not os.path.exists(source):
        raise FileNotFoundError(
            f"There is no folder or archive {source}. Check the path, and pass the folder that "
            "holds a folder of images for each class."
        )
    with open_entries(source) as entries:
        suffixes = _SUFFIXES.split()
        files = sorted(n for n, how in entries.items() if how and n.suffix.lower() in suffixes)
        top = _top_of_classes(source, entries, files)
        yield entries, {name: str(name.parent.relative_to(top)) for name in files}


def _top_of_classes(source: object, entries: Entries, files: list[PurePosixPath]) -> PurePosixPath:
    """The folder that holds all classes, once it is clear that no image or class gets lost."""
    if not files:
        raise ValueError(f"{source} holds no {FORMATS_IN_WORDS} file. Check the path.")
    classes = {name.parent for name in files}
    above = {parent for folder in classes for parent in folder.parents}
    if loose := [str(name) for name in files if name.parent in above or not name.parent.name]:
        raise ValueError(
            f"{source}: {listed(loose)} should be in a class's folder, which holds just images. "
            "Move them there, or list files and labels for read_image_list."
        )
    top = PurePosixPath(posixpath.commonpath([folder.parent for folder in classes]))
    folders = {name.parent if how else name for name, how in entries.items()} - classes - above
    if empty := sorted(str(folder) for folder in folders if top in folder.parents):
        raise ValueError(f"{source}: there is no image in {listed(empty)}. Fill or remove each.")
    return top


def _in_archive(entries: Entries, files: list[PurePosixPath]) -> Iterator[_Item]:
    """In the order that is quickest to read."""
    rows = {name: row for row, name in enumerate(files)}
    for name in filter(rows.__contains__, entries):
        yield rows[name], str(name), functools.partial(_content, entries[name])


def _given(row: int, image: AnyImage) -> _Item:
    import PIL.Image

    if isinstance(image, str | os.PathLike):
        return row, os.fspath(image), functools.partial(_content, lambda: open(image, "rb"))
    picture = image if isinstance(image, PIL.Image.Image) else as_image(image, f"Image {row}")
    return row, f"image {row}", lambda: picture


def _pixels(where: str, items: Iterable[_Item], count: int, framing: Framing) -> np.ndarray:
    cure = "Read fewer at a time" if framing.resize else "Lower `size`"
    if framing.shape is not None:
        require_room(count * math.prod(framing.shape) * (1 if framing.grey else 3), cure)
    x, first, failures, brightest = None, None, [], 0
    for row, name, content in progress_bar(items, "Reading", count, unit="image"):
        try:
            image, peak = decode(content(), framing)
        except ValueError as error:
            failures.append(f"{name} ({error})")
            continue
        if x is None:
            require_room(count * image.size, "Pass a smaller `size`")
            x, first = np.empty((count, *image.shape), np.uint8), name
        if image.shape != x.shape[1:]:
            raise ValueError(
                f"{where}{name} is {image.shape[0]} by {image.shape[1]} pixels, and {first} "
                f"{x.shape[1]} by {x.shape[2]}. Pass a `size` for all, such as size=84."
            )
        x[row], brightest = image, max(brightest, peak)
    if failures or x is None:
        raise ValueError(
            f"{where}{len(failures):,} of {count:,} images cannot be read: "
            f"{listed(failures, quoted=False)}. Remove them, or save them as {FORMATS_IN_WORDS}."
        )
    require_light(where, brightest, framing)
    return x


def _content(how: Callable[[], IO[bytes] | None] | None) -> io.BytesIO:
    try:
        with (how and how()) or io.BytesIO() as file:
            content = file.read(MAX_FILE_BYTES + 1)
    # An encrypted zip file raises the second, and a tar file's broken link the third.
    except (OSError, RuntimeError, KeyError, *DAMAGE) as error:
        raise ValueError(getattr(error, "strerror", None) or error) from None
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES // 2**20} MiB")
    return io.BytesIO(content)
