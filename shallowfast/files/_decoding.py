"""From files to prepared pixels, on Pillow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import ExifTags, Image, ImageOps

from shallowfast.files._preparation import Preparation, Size

MAX_PIXELS = 80_000_000
EXTENSIONS = frozenset(
    f".{x}"
    for x in [
        "bmp",
        "gif",
        "jfif",
        "jpe",
        "jpeg",
        "jpg",
        "pbm",
        "pgm",
        "png",
        "pnm",
        "ppm",
        "tif",
        "tiff",
        "webp",
    ]
)
# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
_QUARTER_TURNS = (5, 6, 7, 8)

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
        orientation, original = image.getexif().get(ExifTags.Base.Orientation, 1), None
        if image.format in ("JPEG", "MPO"):
            original = image.size if orientation in _QUARTER_TURNS else image.size[::-1]
            _draft(image, original, preparation.target(original))
        image.load()
        if orientation != 1:
            ImageOps.exif_transpose(image, in_place=True)
    original = original or (image.height, image.width)
    if image.mode[0] not in "IF":
        pixels = np.asarray(preparation.resize(_opaque(image), preparation.target(original)))
        return pixels if pixels.ndim == 3 else pixels[..., None], original
    # Pillow widens 16-bit PGM files to 32 bits.
    is_16_bit = image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF")
    pixels = np.asarray(image).astype(np.uint16 if is_16_bit else np.float32)
    if not is_16_bit and not np.isfinite(pixels).all():
        raise ValueError("it has pixels that are NaN or infinite")
    return preparation.resize_array(pixels[..., None]), original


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
