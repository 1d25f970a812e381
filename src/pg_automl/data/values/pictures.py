"""PNG and JPEG files as pixels. No other decoder of Pillow's ever sees a user's bytes."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from pg_automl.common.errors import BadData, LimitExceeded, WrongType, shown
from pg_automl.common.layout import PICTURE_SIGNATURES
from pg_automl.common.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE
from pg_automl.data.values.scalars import is_null

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. `ImageOps.exif_transpose` also rewrites the other tags, which can fail."""
_SIDEWAYS = (5, 6, 7, 8)
_SHRINK = "Store a smaller copy."
_BACKGROUNDS = (255, 0, 128)
"""The levels of grey that may show through a transparent picture, the preferred first."""
_FAINT = 32
"""What lies within so many levels of the background can hardly be seen."""
_MOST_HIDDEN = 0.1
"""A background may hide this share of what is drawn: a photograph has a few white highlights."""

# Pillow refuses a PNG with over 1 MB of compressed metadata, which editors do write.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def as_bytes(what: str, value: Any) -> bytes:
    """Read Python's bytes, or either text that `bytea_output` gives. NULL is empty."""
    if is_null(value):
        return b""
    if hasattr(value, "__bytes__") or isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            if value.startswith("\\x"):
                return bytes.fromhex(value[2:])
            return codecs.decode(value, "unicode_escape").encode("latin-1")
    raise WrongType(f"{what} must be a bytea, not {shown(value)}")


def upright(what: str, file: bytes, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """Return the picture as a viewer shows it, and its height and width. `what` names it.

    It is of mode RGB or F, from 0 to 255. A JPEG may come smaller, but at least twice `side`.
    """
    if not file.startswith(PICTURE_SIGNATURES):
        raise BadData(f"{what} is not a PNG or JPEG image", detail=f"It starts with {file[:12]!r}.")
    if len(file) > MAX_IMAGE_BYTES:
        raise LimitExceeded(f"{what} has more than the limit of {MAX_IMAGE_BYTES:,} bytes", _SHRINK)
    with _decoding(what, file):
        picture: Image.Image = Image.open(io.BytesIO(file), formats=("PNG", "JPEG"))
    width, height = picture.size
    if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_IMAGE_SIDE:
        raise _too_large(what, file, f"{width:,} by {height:,}")
    with _decoding(what, file):
        picture.draft(None, (2 * side, 2 * side))
        picture.load()
        orientation = _orientation(picture)
        picture = _opaque(picture)
    if orientation in _UPRIGHT:
        picture = picture.transpose(_UPRIGHT[orientation])
    return picture, (width, height) if orientation in _SIDEWAYS else (height, width)


def pixels(picture: Image.Image, height: int, width: int, channels: int) -> np.ndarray:
    """Return (height, width, channels) as float32. It is stretched to fit, so no part is lost."""
    if channels == 1 and picture.mode == "RGB":
        picture = picture.convert("L")
    values = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    return np.broadcast_to(values.reshape(height, width, -1), (height, width, channels))


def _orientation(picture: Image.Image) -> int:
    with contextlib.suppress(Exception):  # viewers, too, show a picture whose tags are damaged
        return int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16 bits, which a conversion to RGB would clip
        return picture.convert("F").point(lambda level: level / 257)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    layer = picture.convert("RGBA")
    page = Image.new("RGB", picture.size, (_background(layer),) * 3)
    page.paste(layer, mask=layer)
    return page


def _background(layer: Image.Image) -> int:
    """Choose a level of grey against which the picture's strokes show."""
    drawn = layer.getchannel("A").point(lambda opacity: 255 if opacity else 0)
    counts = np.array(layer.convert("L").histogram(mask=drawn))
    hidden = [counts[np.abs(np.arange(256) - level) < _FAINT].sum() for level in _BACKGROUNDS]
    # All that hide little are equally good, so the first of them is taken.
    return _BACKGROUNDS[np.maximum(hidden, _MOST_HIDDEN * counts.sum()).argmin()]


@contextlib.contextmanager
def _decoding(what: str, file: bytes) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _too_large(what, file, "too many") from None
    except Exception as error:  # Pillow's decoders raise many types
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = "its header cannot be read" if unknown else str(error)[:200]
        hint = "Replace it, or set it to NULL."
        raise BadData(f"{what} is a broken image: {cause}", hint, _identity(file)) from None


def _too_large(what: str, file: bytes, size: str) -> LimitExceeded:
    limit = f"{MAX_IMAGE_PIXELS:,} in all and {MAX_IMAGE_SIDE:,} a side"
    return LimitExceeded(
        f"{what} has {size} pixels, and the limit is {limit}", _SHRINK, _identity(file)
    )


def _identity(file: bytes) -> str:
    """A row-wise call does not know its row, but this finds it."""
    digest = hashlib.md5(file, usedforsecurity=False).hexdigest()
    return f"It has {len(file):,} bytes, and its md5() is '{digest}'."
