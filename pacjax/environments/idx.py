"""The IDX files of MNIST and its relatives."""

import gzip
import math
import os
import zlib

import numpy as np

from pacjax.data import Pool
from pacjax.data.pool import require_room


def read_idx(images: str | os.PathLike[str], labels: str | os.PathLike[str]) -> Pool:
    """Grey images, as bytes `[examples, height, width, 1]` in the files' order, and their labels.

    Args:
        images, labels: Such as `train-images-idx3-ubyte.gz` and `train-labels-idx1-ubyte.gz`,
            gzipped or not, of up to 8 GiB unpacked.

    Returns:
        A `Pool` of them.
    """
    x, y = _read(images, "images", rank=3), _read(labels, "labels", rank=1)
    if len(x) != len(y):
        raise ValueError(
            f"{images} has {len(x):,} images, and {labels} {len(y):,} labels. Pass a matching pair."
        )
    return Pool(x[..., None], y)


def _read(path: str | os.PathLike[str], what: str, rank: int) -> np.ndarray:
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            header = stream.read(4 + 4 * rank)
            if header[:4] != bytes([0, 0, 8, rank]) or len(header) < 4 + 4 * rank:
                raise ValueError(
                    f"{path} is not an IDX file of {what}. Pass the images, then the labels, "
                    f"which have a name like train-{what}-idx{rank}-ubyte.gz."
                )
            shape = np.frombuffer(header[4:], ">u4").tolist()
            size = math.prod(shape)
            if size == 0:
                raise ValueError(f"{path} holds no {what}. Download it again.")
            require_room(size, f"Check that {path} is the right file")
            content = stream.read(size + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            content, size = b"", 1
    if len(content) != size:
        raise ValueError(f"{path} is cut short or damaged. Download it again.")
    return np.frombuffer(content, np.uint8).reshape(shape).copy()
