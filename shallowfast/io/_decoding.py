"""From files to prepared pixels, on Pillow."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from shallowfast.io._preparation import Preparation, Size

MAX_PIXELS = 80_000_000
EXTENSIONS = frozenset(
    {".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"}
    | {".jfif", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)
# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
_QUARTER_TURNS = (5, 6, 7, 8)
_OTHER_BYTE = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
}

# Paths and (height, width, channels) arrays, or one (n, height, width, channels) array.
Items = Sequence[str | np.ndarray] | np.ndarray
Pixels = list[np.ndarray] | np.ndarray


@dataclass
class Decoded:
    """The images of some rows. Rows that have an error have no image."""

    images: Pixels
    errors: dict[int, str] = field(default_factory=dict)
    n_resized: int = 0

    @classmethod
    def join(cls, parts: Sequence["Decoded"]) -> "Decoded":
        if len(parts) == 1:
            return parts[0]
        errors: dict[int, str] = {}
        start = 0
        for part in parts:
            errors |= {start + row: error for row, error in part.errors.items()}
            start += len(part.images) + len(part.errors)
        blocks = [part.images for part in parts if len(part.images)]
        kinds = {(x.shape[1:], x.dtype) if isinstance(x, np.ndarray) else None for x in blocks}
        is_uniform = len(kinds) == 1 and None not in kinds
        images = np.concatenate(blocks) if is_uniform else [x for block in blocks for x in block]
        return cls(images, errors, sum(part.n_resized for part in parts))


def stacked(images: list[np.ndarray]) -> Pixels:
    """Return one array if the images have one shape and type, and otherwise the list."""
    return np.array(images) if len({(x.shape, x.dtype) for x in images}) == 1 else images


def decode(
    items: Items, preparation: Preparation, is_cancelled: Callable[[], bool] = bool
) -> Decoded:
    """Prepare each item, and note the cause where one cannot be."""
    if isinstance(items, np.ndarray) and preparation.keeps(items.shape[1:3]):
        return Decoded(preparation.convert(items))
    images, errors, n_resized = [], {}, 0
    for row, item in enumerate(items):
        if is_cancelled():
            break
        try:
            if isinstance(item, str):
                pixels, original = _read(item, preparation)
            else:
                pixels, original = preparation.resize_array(item), item.shape[:2]
            images.append(preparation.convert(pixels))
            n_resized += pixels.shape[:2] != original
        except MemoryError:
            raise
        except Exception as error:  # Pillow's parsers raise nearly any type on damaged data.
            errors[row] = _cause(error)
    return Decoded(stacked(images), errors, n_resized)


def _read(path: str, preparation: Preparation) -> tuple[np.ndarray, Size]:
    """Return a file's first frame, upright and resized, and the size that it had."""
    with open(path, "rb") as file:
        image = Image.open(file, formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        is_deep = _has_16_bit_colour(image)
        orientation, original = image.getexif().get(ExifTags.Base.Orientation, 1), None
        if image.format in ("JPEG", "MPO"):
            original = image.size if orientation in _QUARTER_TURNS else image.size[::-1]
            _draft(image, original, preparation.target(original))
        _load_upright(image, orientation)
        if is_deep:
            pixels = _with_low_bytes(image, Image.open(file, formats=_FORMATS), orientation)
            return preparation.resize_array(pixels), pixels.shape[:2]
    original = original or (image.height, image.width)
    if image.mode[0] not in "IF":
        return _array(preparation.resize(_opaque(image), preparation.target(original))), original
    return preparation.resize_array(_deep_grey(image, image.format)), original


def from_pillow(image: Image.Image) -> np.ndarray:
    """Return an open image as its file would be read: upright, and grey or RGB."""
    upright = ImageOps.exif_transpose(image)
    assert upright is not None
    return _deep_grey(upright, image.format) if image.mode[0] in "IF" else _array(_opaque(upright))


def _array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _deep_grey(image: Image.Image, file_format: str | None) -> np.ndarray:
    # Pillow widens 16-bit PGM files to 32 bits.
    is_16_bit = image.mode.startswith("I;16") or (
        image.mode == "I" and file_format in ("PPM", "PNG")
    )
    pixels = _array(image).astype(np.uint16 if is_16_bit else np.float32)
    if "transparency" in image.info:
        pixels[pixels == image.info["transparency"]] = 65535
    if not is_16_bit and not np.isfinite(pixels).all():
        raise ValueError("it has pixels that are NaN or infinite")
    return pixels


def _load_upright(image: Image.Image, orientation: int) -> None:
    image.load()
    if orientation != 1:
        ImageOps.exif_transpose(image, in_place=True)


def _raw_mode(tile: Any) -> Any:
    return tile[3][0] if isinstance(tile[3], tuple) else tile[3]


def _has_16_bit_colour(image: Any) -> bool:
    return bool(image.tile) and _raw_mode(image.tile[0]) in _OTHER_BYTE


def _with_low_bytes(high: Image.Image, low: Any, orientation: int) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low."""
    for index, tile in enumerate(low.tile):
        mode = _OTHER_BYTE[_raw_mode(tile)]
        low.tile[index] = tile._replace(
            args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
        )
    _load_upright(low, orientation)
    pixels = np.asarray(high).astype(np.uint16) << 8 | np.asarray(low)
    if high.mode == "RGBA":
        return np.rint(65535 - (65535 - pixels[..., :3]) * (pixels[..., 3:] / 65535)).astype(
            np.uint16
        )
    if "transparency" in high.info:
        pixels[(pixels == high.info["transparency"]).all(axis=2)] = 65535
    return pixels


def _draft(image: Image.Image, original: Size, target: Size) -> None:
    """Have a JPEG decoded at down to an eighth of its size, if that still covers the target."""
    if (scale := max(target[0] / original[0], target[1] / original[1])) <= 0.5:
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))


def _opaque(image: Image.Image) -> Image.Image:
    """Return the image as grey or RGB, with white behind what is transparent."""
    is_gray = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        palette = image.getpalette() or []
        is_gray = palette[0::3] == palette[1::3] == palette[2::3]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if is_gray else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _cause(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF, BMP, PGM, GIF or WebP image"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return _TOO_LARGE
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
