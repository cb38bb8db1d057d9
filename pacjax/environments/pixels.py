"""From an image of any common kind to bytes of one size."""

import contextlib
import os
import re
import struct
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from pacjax.data.checks import require_count

if TYPE_CHECKING:
    from PIL.Image import Image

# The side of a square, (height, width), or None to keep the image's own.
Size: TypeAlias = int | tuple[int, int] | None

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
FORMATS_IN_WORDS = "PNG, JPEG, BMP, GIF, PPM, TIFF or WebP"
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274
# For each orientation of EXIF, the number of Pillow's `Transpose` that undoes it.
_UPRIGHT: dict[Any, Any] = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
_LANCZOS = 1
_MAX_ENLARGED = 2**24


class Framing(NamedTuple):
    """How an image comes to one `shape`, `(height, width)`. None keeps its own.

    Attributes:
        resize: `(height, width)`, or the length of the shorter side, of which the central `shape`
            is kept. With None the image is stretched to `shape`, and may be decoded coarsely.
        resample: The number of Pillow's filter.
        bits: See `read_image`.
    """

    shape: tuple[int, int] | None
    grey: bool = False
    resize: int | tuple[int, int] | None = None
    resample: int = _LANCZOS
    bits: int | None = None


class Decoded(NamedTuple):
    """Bytes `[height, width, channels]`, and the `brightest` value of a deep grey image, or 0."""

    pixels: np.ndarray
    brightest: int


def read_image(
    path: str | os.PathLike[str], size: Size = None, *, grey: bool = False, bits: int | None = None
) -> np.ndarray:
    """One image as bytes `[height, width, channels]`, just as `read_images` gives it.

    It is turned upright by its EXIF tag, and laid on white if it is transparent. An animation gives
    its first frame. Pillow refuses over 178 megapixels.

    Args:
        path: A PNG, JPEG, BMP, GIF, PPM, TIFF or WebP file.
        size: The side of a square, or `(height, width)`, to stretch it to. Nothing is cropped.
        grey: Give one channel in place of red, green and blue.
        bits: How many the camera gave, from 8 to 16, if a grey image is kept in 16 or 32. The
            highest 8 are read. By default 16, and images that are all nearly black are refused.

    Returns:
        A NumPy array of `uint8`.
    """
    framing = framing_of(size, grey, bits)
    with open(path, "rb") as file:
        try:
            pixels, brightest = decode(file, framing)
        except ValueError as error:
            raise ValueError(
                f"{path} cannot be read ({error}). Pass a whole {FORMATS_IN_WORDS} file."
            ) from None
    require_light(f"{path}: ", brightest, framing)
    return pixels


def require_light(where: str, brightest: int, framing: Framing) -> None:
    """Refuse deep images that would keep 16 shades at most, as a camera's 12 bits would."""
    if framing.bits is None and 0 < brightest < 2**12:
        raise ValueError(
            f"{where}no pixel of 16 bits is above {brightest:,}, so nearly all would turn black. "
            "Tell read_image or read_images how many bits the camera gave, such as bits=12."
        )


def framing_of(size: Size, grey: bool, bits: int | None) -> Framing:
    """From a reader's arguments."""
    if bits not in (None, *range(8, 17)):
        raise ValueError(f"bits={bits!r}. Give a whole number from 8 to 16.")
    return Framing(as_shape(size), grey, bits=bits and int(bits))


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


def decode(file: "IO[bytes] | Image", framing: Framing) -> Decoded:
    """The pixels of a file or a Pillow image, or a ValueError whose message is just the cause."""
    # Imported here to spare everyone else the wait.
    import PIL.Image

    try:
        if isinstance(file, PIL.Image.Image):
            return _decoded(file, framing)
        with PIL.Image.open(file, formats=_FORMATS) as image:
            if framing.shape is not None and framing.resize is None:
                # A JPEG file decodes many times faster at a fraction of its size.
                image.draft(None, (2 * max(framing.shape),) * 2)
            return _decoded(image, framing)
    except PIL.UnidentifiedImageError:
        raise ValueError("not an image of a known format") from None
    # Damaged files make Pillow raise errors of many types.
    except Exception as error:
        raise ValueError(str(error).rstrip(".") or type(error).__name__) from None


def as_image(values: Any, name: str) -> "Image":
    """An array of bytes as an image. Other numbers are refused, since their scale is unknown."""
    import PIL.Image

    array = np.asarray(values)
    has_channels = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not (has_channels and array.size and array.dtype.kind in "uif"):
        raise ValueError(
            f"{name} is {array.dtype}{list(array.shape)}. Pass a list of files, or of arrays "
            "[height, width, channels] with the channels last, even for a single image."
        )
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        is_bytes = 0 <= low <= high <= 255 and (array == array.round()).all()
        if not is_bytes or high == 1:
            raise ValueError(
                f"{name} holds {array.dtype} from {low:.3g} to {high:.3g}, not bytes. Pass whole "
                "numbers from 0 to 255, neither scaled nor normalised: from [0, 1], that is "
                "(255 * x).round().astype('uint8')."
            )
    array = array.astype(np.uint8, copy=False)
    return PIL.Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def framed(image: "Image", framing: Framing) -> np.ndarray:
    """Bytes `[height, width, channels]`, in the channels that the image has."""
    if framing.shape is None:
        return np.atleast_3d(np.array(image))
    own, kept = np.array(image.size), np.array(framing.shape[::-1])
    resize = framing.resize or framing.shape
    whole = resize * own // own.min() if isinstance(resize, int) else np.array(resize[::-1])
    box = np.concatenate([(whole - kept) // 2, (whole - kept) // 2 + kept])
    if whole.prod() <= _MAX_ENLARGED:
        image = image.resize(tuple(whole.tolist()), framing.resample).crop(tuple(box.tolist()))
    else:
        # A long strip would fill the memory. Resizing just the kept part rounds a little otherwise.
        part = box * np.tile(own / whole, 2)
        image = image.resize(tuple(kept.tolist()), framing.resample, tuple(part.tolist()))
    return np.atleast_3d(np.array(image))


def _decoded(image: "Image", framing: Framing) -> Decoded:
    import PIL.Image

    # Of 16-bit colours, Pillow keeps just the upper byte.
    is_deep = re.search(r";16[BLN]|65535", str(getattr(image, "tile", "")))
    tags, brightest = getattr(image, "tag_v2", {}), 0
    # Loading turns a TIFF upright. `exif_transpose` also rewrites all tags, which odd ones fail.
    image.load()
    # Tags that are absent or damaged leave the pixels as they are.
    with contextlib.suppress(KeyError, SyntaxError, struct.error):
        image = image.transpose(_UPRIGHT[image.getexif()[_ORIENTATION]])
    if image.mode[0] in "IF":
        # Pillow's own conversion clips at 255, which leaves a 16-bit image nearly white.
        values, bits = np.asarray(image), framing.bits or min(*tags.get(_BITS_PER_SAMPLE, [16]), 16)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**bits:
            raise ValueError(f"its pixels are not whole numbers of 8 or {bits} bits, so scale them")
        brightest, shades = int(values.max()) << (16 - bits), (values >> (bits - 8)).astype("u1")
        # Pillow inverts "white is zero" only up to 8 bits.
        image = PIL.Image.fromarray(~shades if tags.get(_PHOTOMETRIC) == 0 else shades)
    elif is_deep and np.asarray(image.convert("RGB")).max() < 16:
        raise ValueError("its 16-bit colours would all turn black, so save it with 8 bits")
    elif "transparency" in image.info or image.mode in ("RGBA", "LA", "PA"):
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return Decoded(framed(image.convert("L" if framing.grey else "RGB"), framing), brightest)
