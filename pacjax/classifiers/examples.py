"""From files and texts, with their labels, to a learner's rows."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Set, Sized
from typing import Any, TypeAlias

import jax
import numpy as np

from pacjax.data import Pool
from pacjax.data.naming import stored_as
from pacjax.data.wording import counted
from pacjax.environments.images import AnyImage, classes_in, read_each, read_images
from pacjax.environments.pixels import Framing, as_shape
from pacjax.networks import Bert, Vit


@stored_as("Pixels")
@dataclasses.dataclass(frozen=True)
class Pixels:
    """Stands in for an encoder where the learner takes the pixels themselves, as `Conv4` does.

    Attributes:
        size, grey: Those with which `read_images` read the learner's training images.
    """

    size: int | tuple[int, int]
    grey: bool = False

    def __post_init__(self) -> None:
        if as_shape(self.size) is None:
            raise ValueError("size=None. Give the side of a square, or (height, width).")

    def encode(self, images: Iterable[AnyImage]) -> np.ndarray:
        """Bytes `[images, height, width, channels]`, of whatever `Vit.encode` takes."""
        return read_each(images, Framing(as_shape(self.size), self.grey))

    def encode_folder(self, source: str | os.PathLike[str]) -> Pool:
        """`read_images`."""
        return read_images(source, self.size, grey=self.grey)


AnyEncoder: TypeAlias = Vit | Bert | Pixels
# A folder of images, or a list of images or texts.
Examples: TypeAlias = str | os.PathLike[str] | Iterable[Any]


def rows_of(encoder: AnyEncoder, examples: Any, length: int | None) -> np.ndarray:
    """The encoder's rows. A `length` is for texts."""
    if isinstance(encoder, Bert) and length is not None:
        return encoder.encode(examples, length=length)
    return encoder.encode(examples)


def pool_of(
    encoder: AnyEncoder,
    examples: Examples,
    labels: Iterable[object] | None,
    length: int | None,
    require: Callable[[tuple[str, ...]], None],
) -> Pool:
    """The rows of a folder with a folder for each class, or else of examples with `labels`.

    Args:
        require: Checks the classes' names before the encoding, which can take hours.
    """
    if labels is None:
        if isinstance(encoder, Bert) or not isinstance(examples, str | os.PathLike):
            raise TypeError(
                "There are no `labels`. Pass one for each example; only a folder of images, with a "
                "folder for each class, needs none."
            )
        require(classes_in(examples))
        return encoder.encode_folder(examples)
    if isinstance(labels, str | Mapping | Set) or not isinstance(labels, Iterable):
        raise TypeError(f"`labels` is a {type(labels).__name__}. Pass a list or a column of them.")
    labels = labels if isinstance(labels, np.ndarray | jax.Array) else list(labels)
    if (
        isinstance(examples, Sized)
        and not isinstance(examples, str)
        and len(examples) != len(labels)
    ):
        raise ValueError(
            f"There are {counted(len(examples), 'example')} and {counted(len(labels), 'label')}. "
            "Pass a list or a column with one label for each."
        )
    require(Pool.from_labels(np.zeros(len(labels)), labels).names)
    return Pool.from_labels(rows_of(encoder, examples, length), labels)
