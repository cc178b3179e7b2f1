"""From a file's bytes to upright, opaque pixels of shape (height, width, channels).

simplejpeg and imagecodecs take the common formats, as they cost a few microseconds per call and
release the GIL. tifffile knows the layouts of scientific TIFF. Pillow takes the rest.
"""

import io
import logging
import math
import re
import struct
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from shallowfast.io._preparation import Preparation, Size, white_of

MAX_PIXELS = 80_000_000
TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"
MAX_BYTES = 2**31
_MAX_JPEG_HEADER_BYTES = 2**18
# Pillow knows many more, and hands some of them to other programs.
_PILLOW_FORMATS = ("JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis", b"ftypmif1")
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)(\d)')
_MIN_WIDTH = 17  # of a stack's frames. Fewer values in a row are the bands of one pixel.
_THUMBNAIL_OR_MASK = 0b101  # in a TIFF page's NewSubfileType
_STACKS = {"Z": "depth", "T": "time"}

# Their remarks on metadata would be printed where the program has set up no logging.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_image(data: bytes, preparation: Preparation) -> tuple[np.ndarray, Size]:
    """Return the pixels and the image's size. Those of a JPEG may be reduced already."""
    if data.startswith(b"\xff\xd8"):
        try:
            return _jpeg(data, preparation)
        except ValueError as error:
            if "premature end" in str(error).lower():
                raise ValueError("the file is truncated") from None
        pixels = _pillow(data)  # CMYK, or a breach of the standard that costs no pixels
        if preparation.coarse_jpeg:
            return _pillow(data, preparation.reduction(pixels.shape[:2])), pixels.shape[:2]
    elif data.startswith(b"\x89PNG") and len(data) > 26:
        pixels = _png(data)
    elif data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        pixels = _tiff(data, preparation)
    elif is_heic(data):
        pixels = _heic(data)
    else:
        pixels = _pillow(data)
    return pixels, pixels.shape[:2]


def _jpeg(data: bytes, preparation: Preparation) -> tuple[np.ndarray, Size]:
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    _check_size(height, width)
    if colours in ("CMYK", "YCCK"):
        raise ValueError(colours)
    orientation = _orientation(data[:_MAX_JPEG_HEADER_BYTES], b"Exif\0\0")
    size = (width, height) if orientation > 4 else (height, width)
    step, space = preparation.reduction(size), "GRAY" if colours == "Gray" else "RGB"
    if orientation > 1 and (height % step or width % step) and not preparation.coarse_jpeg:
        step = 1  # The blocks would start from another corner than those of the upright image.
    least = (math.ceil(height / step), math.ceil(width / step)) if step > 1 else (0, 0)
    return _upright(simplejpeg.decode_jpeg(data, space, False, False, *least), orientation), size


def _png(data: bytes) -> np.ndarray:
    width, height, _, colour_type = struct.unpack_from(">IIBB", data, 16)
    _check_size(height, width)
    try:
        pixels = imagecodecs.png_decode(data).reshape(height, width, -1)
    except (imagecodecs.PngError, UnicodeDecodeError):  # Its own message is often garbled.
        raise ValueError("the file is truncated or damaged") from None
    if pixels.shape[2] in (2, 4):
        pixels = _opaque(pixels)
    pixels = _grey_if_so(pixels) if colour_type == 3 else pixels
    return _upright(pixels, _orientation(data, b"eXIf"))


def _tiff(data: bytes, preparation: Preparation) -> np.ndarray:
    import tifffile  # It takes 25 ms, and most runs need none.

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        if not file.series:
            raise ValueError("the file is truncated")
        series = max(file.series, key=lambda x: x.keyframe.size)  # not a thumbnail
        page: Any = series.keyframe
        axes, shape = series.axes, series.shape
        if axes == "QYX" and series.kind == "shaped" and shape[2] < min(*shape[:2], _MIN_WIDTH):
            axes = "YXS"  # tifffile stores an array with many bands one row to a page.
        sizes = dict(zip(axes, shape, strict=True))
        sizes["pages"] = sum(not x.keyframe.subfiletype & _THUMBNAIL_OR_MASK for x in file.series)
        for axis, count in sizes.items():
            if axis not in "YXSC" and count > 1:
                raise ValueError(
                    f"it is a stack of {count} frames over {_STACKS.get(axis, 'its pages')}. Save "
                    "each frame as a file, or mark the frames as channels"
                )
        _check_size(sizes["Y"], sizes["X"])
        if max(series.nbytes, math.prod(page.chunks) * series.dtype.itemsize) > MAX_BYTES:
            raise ValueError(f"it has more than the limit of {MAX_BYTES:,} bytes of pixels")
        for part in series.pages:
            if part is None or max(np.add(part.dataoffsets, part.databytecounts)) > len(data):
                raise ValueError("the file is truncated, or continues in other files")
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "CFA") or page.bitspersample == 1:
            if "C" not in axes:
                with suppress(Image.UnidentifiedImageError):
                    return _pillow(data)
            raise ValueError(f"it is {page.bitspersample}-bit {kind}. Save it as grey or RGB")
        pixels = np.moveaxis(series.asarray(maxworkers=1), [*map(axes.index, "YX")], (0, 1))
        pixels = pixels.reshape(sizes["Y"], sizes["X"], -1)
        orientation = page.tags.valueof("Orientation", 1)
    if (white := white_of(pixels.dtype)) and (top := 2**page.bitspersample - 1) < white:
        pixels = np.rint(pixels * (white / top)).astype(pixels.dtype)
    n_colours = 3 if kind == "RGB" else 1
    if kind == "MINISWHITE":
        if pixels.dtype.kind == "f":
            raise ValueError("it has floats with 0 for white, so its black is unknown")
        pixels[..., : -len(page.extrasamples) or None] ^= ~pixels.dtype.type(0)
    is_marked = white and pixels.shape[2] == n_colours + 1 and page.extrasamples in ((1,), (2,))
    is_premultiplied = page.extrasamples == (1,)
    if is_marked and (is_premultiplied or preparation.coarse_jpeg or _ends_in_alpha(pixels)):
        pixels = _opaque(pixels, is_premultiplied)
    elif kind == "RGB" and preparation.color and "C" not in axes:
        pixels = pixels[..., :3]
    return _upright(pixels if white else _floats(pixels), orientation)


def _ends_in_alpha(pixels: np.ndarray) -> bool:
    """Whether the last band is transparency. Writers mark any fourth band so, infrared too."""
    band = pixels[..., -1]
    is_mostly_opaque = 2 * (band == white_of(band.dtype)).sum() > np.count_nonzero(band)
    return bool(is_mostly_opaque or (np.ptp(band) and (pixels == pixels[0, 0])[..., :-1].all()))


def is_heic(data: bytes) -> bool:
    return data[4:12] in _HEIC_BRANDS and b"avif" not in data[:32]


def _heic(data: bytes) -> np.ndarray:
    try:
        import pillow_heif
    except ModuleNotFoundError:
        raise ValueError('HEIC needs an extra: pip install "shallowfast[heic]"') from None
    image = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    _check_size(*image.size)
    pixels = np.atleast_3d(np.array(image))
    return _opaque(pixels, image.premultiplied_alpha) if image.has_alpha else pixels


def _pillow(data: bytes, reduction: int = 1) -> np.ndarray:
    image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    _check_size(*image.size)
    if reduction > 1:
        image.draft(None, (image.width // reduction, image.height // reduction))
    return from_pillow(image)


def from_pillow(image: Image.Image) -> np.ndarray:
    """Return an open image as its file would be read."""
    image.load()  # This turns a TIFF upright, and drops its tag.
    orientation = 1
    with suppress(Exception):  # Bad metadata must not cost the pixels.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode[0] in "IF":
        pixels = np.atleast_3d(np.asarray(image))
        # Pillow widens 16-bit PGM files to 32 bits.
        is_16_bit = image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I")
        return _upright(pixels.astype(np.uint16) if is_16_bit else _floats(pixels), orientation)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    if image.has_transparency_data:
        pixels = _opaque(pixels)
    return _upright(_grey_if_so(pixels) if image.mode[0] == "P" else pixels, orientation)


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(TOO_LARGE)


def _orientation(data: bytes, marker: bytes) -> int:
    """Return the orientation in the EXIF block that follows ``marker``, or else that in XMP."""
    if (start := data.find(marker)) >= 0:
        with suppress(Exception):  # Bad metadata must not cost the pixels.
            exif = Image.Exif()
            exif.load(data[start + len(marker) :])
            return range(9).index(exif[ExifTags.Base.Orientation])
    match = (start := data.find(b"tiff:Orientation")) >= 0 and _XMP_ORIENTATION.match(data, start)
    return int(match[1]) % 9 if match else 1


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    if orientation == 1 or orientation not in (2, 3, 4, 5, 6, 7, 8):
        return pixels
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, right = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::down, ::right]


def _opaque(pixels: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """Put white behind what is transparent, or black if white would hide nearly all the rest."""
    colours, alpha, white = pixels[..., :-1], pixels[..., -1:], np.iinfo(pixels.dtype).max
    if alpha.min() == white:
        return colours
    cover = alpha / np.float32(white)
    on_black = colours if is_premultiplied else colours * cover
    on_white = on_black + (white - alpha)
    n_shown = np.count_nonzero(on_white < white - alpha.max() / 16) / colours.shape[2]
    would_vanish = 32 * n_shown < min(np.count_nonzero(alpha), np.count_nonzero(alpha < white))
    return np.rint(on_black if would_vanish else on_white).astype(pixels.dtype)


def _grey_if_so(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _floats(pixels: np.ndarray) -> np.ndarray:
    """Return values that have no agreed white as the smallest floats that hold them."""
    if pixels.dtype.kind == "c" or not np.isfinite(pixels).all():
        raise ValueError("it has pixels that are NaN, infinite or complex")
    return pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
