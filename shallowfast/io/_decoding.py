"""From a catalog to prepared pixels, in order, on threads."""

import itertools
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from shallowfast._support.ranges import split
from shallowfast._support.threads import thread_count
from shallowfast.io._catalog import Catalog
from shallowfast.io._formats import MAX_BYTES, TOO_LARGE, from_pillow, read_image
from shallowfast.io._preparation import Pixels, Preparation, stacked

# This much of a file keeps one more thread busy outside the GIL. More would only queue for it.
_BYTES_PER_THREAD = 2048
_BYTES_PER_PART, _MAX_IMAGES_PER_PART, _MAX_PARTS_AHEAD = 2**18, 256, 64
_READ_FLAGS, _FIRST_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0), 2**16


@dataclass
class Decoded:
    """The images of some rows. Rows that have an error have no image."""

    images: Pixels
    errors: dict[int, str] = field(default_factory=dict)
    n_resized: int = 0

    def __len__(self) -> int:
        return len(self.images) + len(self.errors)

    @classmethod
    def join(cls, parts: Iterator["Decoded"], n_rows: int) -> "Decoded":
        """Take parts until there are ``n_rows``. Each is copied at once, so it can be freed."""
        first = next(parts)
        if len(first) == n_rows:
            return first
        joined, n_stacked, n_done = cls([]), 0, 0
        others: list[np.ndarray] = []
        array: Any = None
        for part in itertools.chain([first], parts):
            block = part.images
            if isinstance(block, np.ndarray) and array is None:
                kind = block.shape[1:], block.dtype
                array = np.empty((n_rows, *kind[0]), kind[1])
            if (
                not others
                and isinstance(block, np.ndarray)
                and (block.shape[1:], block.dtype) == kind
            ):
                array[n_stacked : n_stacked + len(block)] = block
                n_stacked += len(block)
            else:
                others += list(block)
            joined.errors |= {n_done + row: cause for row, cause in part.errors.items()}
            joined.n_resized += part.n_resized
            if (n_done := n_done + len(part)) == n_rows:
                break
        images = [] if array is None else array[:n_stacked]
        joined.images = [*images, *others] if others else images
        return joined


def decode(
    catalog: Catalog, preparation: Preparation, is_cancelled: Callable[[], bool] = bool
) -> Decoded:
    """Prepare each image on this thread, and note the cause where one cannot be."""
    items = catalog.items if isinstance(catalog.items, list) else np.asarray(catalog.items)
    is_bgr = preparation.channel_order == "bgr" and not catalog.is_decoded

    def in_rgb_order(pixels: np.ndarray) -> np.ndarray:
        return pixels[..., ::-1] if is_bgr and pixels.shape[-1] == 3 else pixels

    if isinstance(items, np.ndarray) and preparation.keeps(items.shape[1:3]):
        with suppress(ValueError):  # The loop finds the images at fault.
            return Decoded(preparation.convert(in_rgb_order(items)))
    images, errors, n_resized = [], {}, 0
    # A small file decodes in 20 µs, so this loop skips all steps that it can.
    folder = None if os.getcwd() == catalog.working_folder else catalog.working_folder
    ready = None  # a kind of image that needs no preparation
    for row, item in enumerate(items):
        if is_cancelled():
            break
        try:
            if isinstance(item, str):
                data = _read_file(os.path.join(folder, item) if folder else item)
                pixels, size = read_image(data, preparation)
            else:
                pixels = from_pillow(item) if isinstance(item, Image.Image) else in_rgb_order(item)
                size = pixels.shape[:2]
            if (kind := (size, pixels.shape, pixels.dtype)) != ready:
                raw, pixels = pixels, preparation.convert(preparation.resize(pixels, size))
                n_resized += pixels.shape[:2] != size
                ready = kind if pixels is raw else None
            images.append(pixels)
        except MemoryError:
            raise
        except Exception as error:  # Parsers raise nearly any type on damaged data.
            errors[row] = _cause(error)
    return Decoded(stacked(images), errors, n_resized)


def _read_file(path: str) -> bytes:
    """Return a file's bytes, with fewer calls to the system than `open` makes."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        data = os.read(descriptor, _FIRST_READ_BYTES)
        if not (more := os.read(descriptor, _FIRST_READ_BYTES)):
            return data
        if os.fstat(descriptor).st_size > MAX_BYTES:
            raise ValueError(f"it has more than the limit of {MAX_BYTES:,} bytes")
        with open(descriptor, "rb", buffering=0, closefd=False) as file:
            return b"".join((data, more, file.read()))
    finally:
        os.close(descriptor)


def decode_batches(
    catalog: Catalog, batches: Iterable[range], preparation: Preparation, n_jobs: int | None
) -> Generator[Decoded, None, None]:
    """Yield each batch of rows decoded, while threads work on about one batch more."""
    batches = list(batches)
    with closing(decode_parts(catalog, batches, preparation, n_jobs)) as parts:
        yield from (Decoded.join(parts, len(batch)) for batch in batches)


def decode_parts(
    catalog: Catalog, batches: list[range], preparation: Preparation, n_jobs: int | None
) -> Generator[Decoded, None, None]:
    """Yield the batches in the parts that one thread takes at a time."""
    size = max(1, statistics.median(_n_bytes(catalog, x) for x in catalog.sample(5).items))
    threads = min(thread_count(n_jobs), 1 + int(size // _BYTES_PER_THREAD))
    step = max(1, min(int(_BYTES_PER_PART // size), len(catalog) // threads, _MAX_IMAGES_PER_PART))
    ahead = 2 * threads + min(max(map(len, batches), default=0) // step, _MAX_PARTS_AHEAD)
    cancelled, pool = threading.Event(), ThreadPoolExecutor(threads)
    futures = (
        pool.submit(decode, catalog[rows.start : rows.stop], preparation, cancelled.is_set)
        for batch in batches
        for rows in split(batch, step)
    )
    try:
        yield from in_order(futures, ahead)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    """Yield the results of futures that are made on demand, at most ``ahead`` in advance."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _n_bytes(catalog: Catalog, item: Any) -> int:
    if not isinstance(item, str):
        return item.width * item.height if isinstance(item, Image.Image) else item.size
    path = os.path.join(catalog.working_folder, item)
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _cause(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF, BMP, PGM, GIF, WebP, AVIF or HEIC image"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return TOO_LARGE
    if isinstance(error, UnicodeEncodeError):
        return "the locale cannot spell its name. Set PYTHONUTF8=1"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
