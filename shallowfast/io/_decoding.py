"""From a catalog to prepared pixels, in order, on threads."""

import itertools
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from shallowfast._support.ranges import split
from shallowfast._support.threads import thread_count
from shallowfast.io._catalog import Catalog
from shallowfast.io._formats import TOO_LARGE, from_pillow, read_image
from shallowfast.io._preparation import Pixels, Preparation, stacked

# This much of a file keeps one more thread busy outside the GIL. More would only queue for it.
_BYTES_PER_THREAD = 2048
_BYTES_PER_TASK, _MAX_IMAGES_PER_TASK = 2**19, 256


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


def decode(
    catalog: Catalog, preparation: Preparation, is_cancelled: Callable[[], bool] = bool
) -> Decoded:
    """Prepare each image on this thread, and note the cause where one cannot be."""
    items = catalog.items if isinstance(catalog.items, list) else np.asarray(catalog.items)
    is_bgr = preparation.channel_order == "bgr" and not catalog.is_decoded

    def in_rgb_order(pixels: np.ndarray) -> np.ndarray:
        return pixels[..., ::-1] if is_bgr and pixels.shape[-1] == 3 else pixels

    if isinstance(items, np.ndarray) and preparation.keeps(items.shape[1:3]):
        return Decoded(preparation.convert(in_rgb_order(items)))
    images, errors, n_resized = [], {}, 0
    for row, item in enumerate(items):
        if is_cancelled():
            break
        try:
            if isinstance(item, str):
                with open(os.path.join(catalog.working_folder, item), "rb", buffering=0) as file:
                    pixels, size = read_image(file.read(), preparation)
            else:
                pixels = from_pillow(item) if isinstance(item, Image.Image) else in_rgb_order(item)
                size = pixels.shape[:2]
            images.append(preparation.convert(preparation.resize(pixels, size)))
            n_resized += images[-1].shape[:2] != size
        except MemoryError:
            raise
        except Exception as error:  # Parsers raise nearly any type on damaged data.
            errors[row] = _cause(error)
    return Decoded(stacked(images), errors, n_resized)


def decode_batches(
    catalog: Catalog, batches: Iterable[range], preparation: Preparation, n_jobs: int | None
) -> Generator[Decoded, None, None]:
    """Yield each batch of rows decoded, while threads work on about one batch more."""
    size = max(1, statistics.median(_n_bytes(catalog, x) for x in catalog.sample(5).items))
    threads = min(thread_count(n_jobs), 1 + int(size // _BYTES_PER_THREAD))
    step = int(np.clip(_BYTES_PER_TASK // size, 1, _MAX_IMAGES_PER_TASK))
    tasks = [list(split(batch, step)) for batch in batches]
    cancelled, pool = threading.Event(), ThreadPoolExecutor(threads)
    futures = (
        pool.submit(decode, catalog[rows.start : rows.stop], preparation, cancelled.is_set)
        for rows in itertools.chain(*tasks)
    )
    parts = in_order(futures, 2 * threads + max(map(len, tasks), default=0))
    try:
        for batch in tasks:
            yield Decoded.join(list(itertools.islice(parts, len(batch))))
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
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
