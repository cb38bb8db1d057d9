"""From an image file of any common kind to bytes of one size."""

import os
from typing import IO, TYPE_CHECKING, TypeAlias

import numpy as np

from pacjax.data.checks import require_count

if TYPE_CHECKING:
    from PIL.Image import Image

# The side of a square, (height, width), or None to keep the image's own.
Size: TypeAlias = int | tuple[int, int] | None

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
FORMATS_IN_WORDS = "PNG, JPEG, BMP, GIF, PPM, TIFF or WebP"


def read_image(
    path: str | os.PathLike[str], size: Size = None, *, grey: bool = False
) -> np.ndarray:
    """One image as bytes `[height, width, channels]`, just as `read_images` gives it.

    It is turned upright by its EXIF tag, laid on white if it is transparent, and reduced to 8 bits
    if it has 16. An animation gives its first frame. Pillow refuses more than 178 megapixels.

    Args:
        path: A PNG, JPEG, BMP, GIF, PPM, TIFF or WebP file.
        size: The side of a square, or `(height, width)`, to stretch it to. Nothing is cropped.
        grey: Give one channel in place of red, green and blue.

    Returns:
        A NumPy array of `uint8`.
    """
    shape = as_shape(size)
    with open(path, "rb") as file:
        try:
            return decode(file, shape, grey)
        except ValueError as error:
            raise ValueError(
                f"{path} cannot be read ({error}). Pass a whole {FORMATS_IN_WORDS} file."
            ) from None


def as_shape(size: Size) -> tuple[int, int] | None:
    """A checked `(height, width)`."""
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or None in sides:
        raise ValueError(f"size={size!r}. Give the side of a square, or (height, width).")
    for side in sides:
        require_count(size=side)
    return sides[0], sides[1]


def decode(file: IO[bytes], shape: tuple[int, int] | None, grey: bool) -> np.ndarray:
    """The pixels of a file, or a ValueError whose message is just the cause."""
    # Imported here to spare everyone else the wait.
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(file, formats=_FORMATS) as image:
            if shape is not None:
                # A JPEG file decodes many times faster at a fraction of its size.
                image.draft(None, (2 * max(shape),) * 2)
            PIL.ImageOps.exif_transpose(image, in_place=True)
            return resized(_opaque(image).convert("L" if grey else "RGB"), shape)
    except PIL.UnidentifiedImageError:
        raise ValueError("not an image of a known format") from None
    # Damaged files make Pillow raise errors of many types.
    except Exception as error:
        raise ValueError(str(error).rstrip(".") or type(error).__name__) from None


def resized(image: "Image | np.ndarray", shape: tuple[int, int] | None) -> np.ndarray:
    """Bytes `[height, width, channels]`."""
    import PIL.Image

    if isinstance(image, np.ndarray):
        image = PIL.Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if shape is not None:
        image = image.resize(shape[::-1], PIL.Image.Resampling.LANCZOS)
    return np.atleast_3d(np.array(image))


def _opaque(image: "Image") -> "Image":
    import PIL.Image

    if image.mode[0] in "IF":
        # Pillow's own conversion clips at 255, which leaves a 16-bit image nearly white.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise ValueError("its pixels are not whole numbers of 8 or 16 bits")
        return PIL.Image.fromarray((values >> 8).astype(np.uint8))
    if "transparency" in image.info or image.mode in ("RGBA", "LA", "PA"):
        white = PIL.Image.new("RGBA", image.size, "white")
        return PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return image
