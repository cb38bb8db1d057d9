"""Labelled images: a folder for each class, or a list of files with their labels."""

import collections
import csv
import io
import os
import posixpath
import warnings
from pathlib import PurePosixPath

import numpy as np

from pacjax.data import Pool
from pacjax.data.pool import require_room
from pacjax.data.wording import listed
from pacjax.environments.archives import DAMAGE, Entries, open_entries
from pacjax.environments.pixels import FORMATS_IN_WORDS, Size, as_shape, decode

MAX_FILE_BYTES = 2**28
# With some that cannot be read, so that those are refused by name.
_SUFFIXES = ".avif .bmp .gif .heic .heif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"


def read_images(source: str | os.PathLike[str], size: Size = None, *, grey: bool = False) -> Pool:
    """Images with a folder for each class, in the order of their paths.

    A class is named by its path below the folder that holds all classes: "cat", or
    "Greek/character01". Hidden files are ignored, and a warning names any other file of a class
    that is no image. A file may take 256 MiB, and all pixels 8 GiB.

    Args:
        source: A folder, a zip file or a tar file.
        size, grey: See `read_image`. Without a `size`, all images must have the same one.

    Returns:
        A `Pool` of bytes, `[examples, height, width, channels]`.

    Raises:
        ValueError: Naming the images that cannot be read, a class's folder that has none, or
            images that lie outside the classes' folders.
    """
    shape = as_shape(size)
    with open_entries(source) as entries:
        suffixes = _SUFFIXES.split()
        files = sorted(n for n, how in entries.items() if how and n.suffix.lower() in suffixes)
        top = _top_of_classes(source, entries, files)
        labels = [str(name.parent.relative_to(top)) for name in files]
        return Pool.from_labels(_pixels(source, entries, files, shape, grey), labels)


def read_image_list(
    table: str | os.PathLike[str],
    source: str | os.PathLike[str],
    size: Size = None,
    *,
    grey: bool = False,
) -> Pool:
    """The images that a CSV file lists, in its order, as mini-ImageNet's splits do.

    Args:
        table: With the columns `filename` and `label`, in either case, between commas, semicolons
            or tabs. A filename may leave out leading folders.
        source, size, grey: See `read_images`.

    Returns:
        A `Pool` of bytes, `[examples, height, width, channels]`.

    Raises:
        ValueError: Naming the images that are missing, listed twice or cannot be read.
    """
    shape = as_shape(size)
    names, labels = _read_table(table)
    with open_entries(source) as entries:
        matches = collections.defaultdict(list)
        for name in filter(entries.get, entries):
            for start in range(len(name.parts)):
                matches[name.parts[start:]].append(name)
        found = [[name] if entries.get(name) else matches[name.parts] for name in names]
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
        return Pool.from_labels(_pixels(source, entries, files, shape, grey), labels)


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
    unread = entries.keys() - set(files)
    if others := sorted(str(name) for name in unread if name.parent in classes):
        message = f"{source}: left out {listed(others)}, for want of an image's suffix."
        warnings.warn(message, stacklevel=3)
    return top


def _pixels(
    source: object,
    entries: Entries,
    files: list[PurePosixPath],
    shape: tuple[int, int] | None,
    grey: bool,
) -> np.ndarray:
    if shape is not None:
        require_room(len(files) * shape[0] * shape[1] * (1 if grey else 3), "Lower `size`")
    rows = {name: row for row, name in enumerate(files)}
    x, first, failures = None, None, []
    for name in filter(rows.__contains__, entries):
        try:
            image = decode(_content(entries, name), shape, grey)
        except ValueError as error:
            failures.append(f"{name} ({error})")
            continue
        if x is None:
            require_room(len(files) * image.size, "Pass a smaller `size`")
            x, first = np.empty((len(files), *image.shape), np.uint8), name
        if image.shape != x.shape[1:]:
            raise ValueError(
                f"{source}: {name} is {image.shape[0]} by {image.shape[1]} pixels, and {first} "
                f"{x.shape[1]} by {x.shape[2]}. Pass a `size` for all, such as size=84."
            )
        x[rows[name]] = image
    if failures or x is None:
        raise ValueError(
            f"{source}: {len(failures):,} of {len(files):,} images cannot be read: "
            f"{listed(failures, quoted=False)}. Remove them, or save them as {FORMATS_IN_WORDS}."
        )
    return x


def _content(entries: Entries, name: PurePosixPath) -> io.BytesIO:
    how = entries[name]
    try:
        with (how and how()) or io.BytesIO() as file:
            content = file.read(MAX_FILE_BYTES + 1)
    # An encrypted zip file raises the second, and a tar file's broken link the third.
    except (OSError, RuntimeError, KeyError, *DAMAGE) as error:
        raise ValueError(getattr(error, "strerror", None) or error) from None
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"larger than {MAX_FILE_BYTES // 2**20} MiB")
    return io.BytesIO(content)
