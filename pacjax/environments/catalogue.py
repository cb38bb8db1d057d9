"""Classification data from the catalogue of tensorflow-datasets."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pacjax.data import Pool
from pacjax.data.pool import require_room
from pacjax.environments.pixels import Framing, Size, as_image, as_shape, framed
from pacjax.extras import import_extra

Feature = str | Callable[[Mapping[str, Any]], Any]


def read_tfds(
    name: str,
    split: str,
    size: Size = None,
    *,
    x: Feature = "image",
    y: str = "label",
    data_dir: str | os.PathLike[str] | None = None,
    download: bool = False,
) -> Pool:
    """A split of a data set of tensorflow-datasets, of up to 8 GiB. This needs the `tfds` extra.

    Reading needs no TensorFlow, but preparing most data sets does. The pool's classes are those
    that occur in the split.

    Args:
        name, split, data_dir: As for `tfds.data_source`, such as "cifar100" and "train+test".
        size: For images: the side of a square, or `(height, width)`, to stretch each to.
        x: The feature that holds the inputs, or a function from an example to an array, such as
            one that gives a text's token ids.
        y: The feature that holds the labels.
        download: Whether to fetch the data set and prepare it, as array_record files, if `data_dir`
            lacks it.

    Returns:
        A `Pool`, with the feature `x` as `[examples, ...]` and the classes of `y`.
    """
    shape, source = as_shape(size), _open(name, split, data_dir, download)
    features, where = source.dataset_info.features, f"{name}, split {split!r}"
    for wanted in (x, y):
        if isinstance(wanted, str) and wanted not in features:
            raise ValueError(
                f"{name} has no feature {wanted!r}. Choose x and y among {sorted(features.keys())}."
            )
    if len(source) == 0:
        raise ValueError(f"{where} has no examples. Choose another split.")
    names = getattr(features[y], "names", None)
    rows: list[np.ndarray] = []
    labels = []
    for i in range(len(source)):
        try:
            example = source[i]
        except (OSError, SyntaxError, ValueError) as error:
            raise ValueError(
                f"{where}: example {i} cannot be read ({error}). Prepare the data set again."
            ) from error
        row = _numbers(example[x] if isinstance(x, str) else x(example), shape, where)
        if not rows:
            require_room(len(source) * row.nbytes, "Pass a smaller `size`, or part of the split")
        elif row.shape != rows[0].shape:
            raise ValueError(
                f"{where}: example {i} has shape {row.shape}, and example 0 {rows[0].shape}. "
                "Pass a `size` for images, or a function `x` that pads."
            )
        label = example[y]
        if names and np.any(label < 0):
            raise ValueError(f"{where}: example {i} has no label. Choose a split that has them.")
        rows.append(row)
        labels.append(label.decode() if isinstance(label, bytes) else label)
    if not names:
        return Pool.from_labels(np.stack(rows), labels)
    present, renumbered = np.unique(labels, return_inverse=True)
    return Pool(np.stack(rows), renumbered, [names[label] for label in present])


def _open(name: str, split: str, data_dir: str | os.PathLike[str] | None, download: bool) -> Any:
    tfds = import_extra("tensorflow_datasets", "tfds")
    # Given a data_dir, it would prepare TFRecord files, which only TensorFlow reads. The default
    # DownloadConfig leaves prepared data as they are.
    prepare = {"file_format": "array_record", "download_config": tfds.download.DownloadConfig()}
    try:
        return tfds.data_source(
            name,
            split=split,
            data_dir=data_dir,
            download=download,
            download_and_prepare_kwargs=prepare,
        )
    # What it raises depends on whether the data set is unknown, absent or in another format.
    except (AssertionError, KeyError, NotImplementedError, ValueError) as error:
        raise ValueError(
            f"tensorflow-datasets cannot open {name}, split {split!r}. Check both names and "
            "data_dir, and pass download=True if it is not prepared there. If it is there as "
            "TFRecord files, as tfds.load leaves it, pass another data_dir too. "
            f"It says: {str(error).strip().splitlines()[0]}"
        ) from error


def _numbers(value: Any, shape: tuple[int, int] | None, where: str) -> np.ndarray:
    row = np.asarray(value)
    if row.dtype.kind not in "biuf":
        raise ValueError(f"{where}: x is not numeric. Pass a function `x` that encodes an example.")
    if shape is not None and (row.ndim != 3 or row.dtype != np.uint8):
        raise ValueError(f"{where}: x is {row.dtype}{list(row.shape)}, not an image. Omit `size`.")
    return row if shape is None else framed(as_image(row, f"{where}: x"), Framing(shape))
