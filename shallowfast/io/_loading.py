"""Reading a whole source into memory."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Literal

import numpy as np

from shallowfast._support.memory import require_memory
from shallowfast._support.progress import progress
from shallowfast.io._catalog import NO_LABELS, Catalog
from shallowfast.io._decoding import Decoded, decode, decode_parts
from shallowfast.io._preparation import (
    Preparation,
    check_preparation,
    converted,
    for_estimator,
    settle_pixels,
)
from shallowfast.io._sources import ImageSet, list_images


def load_images(
    source: Any,
    *,
    size: Literal["auto"] | int | tuple[int, int] | None = "auto",
    crop: bool = False,
    color: Literal["auto", "gray", "rgb"] | None = "auto",
    channel_order: Literal["rgb", "bgr"] = "rgb",
    images: str | os.PathLike[str] | None = None,
    path_column: str | int | None = None,
    label_column: str | int | None = None,
    skip_bad: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> ImageSet:
    """Read images into memory, upright, in one colour mode and on one scale.

    Parameters
    ----------
    source, images, path_column, label_column
        As in `list_images`.
    size, crop, color, channel_order
        As in `ImagePipeline`. ``"auto"`` shrinks only images of over 256 pixels a side.
    skip_bad : bool, default=False
        Warn of the files that cannot be read and leave them out, rather than raise
        `ImageFileError`.
    n_jobs : int, optional
    verbose : bool, default=False
    """
    asked = check_preparation(size, crop, color, channel_order)
    catalog = list_images(source, images=images, path_column=path_column, label_column=label_column)
    if color is not None:
        catalog.require_channels_last()
    if catalog.label_problem and catalog.labels is not None:
        raise ValueError(catalog.label_problem)
    if catalog.label_problem and not catalog.label_problem.startswith(NO_LABELS):
        warnings.warn(catalog.label_problem, stacklevel=2)
    decoded = read_readable(catalog, asked, n_jobs, verbose)
    if decoded.errors:
        if not skip_bad or not len(decoded.images):
            raise catalog.error(decoded.errors)
        warnings.warn(str(catalog.error(decoded.errors)), stacklevel=2)
        catalog = catalog.without(decoded.errors)
    pixels = converted(decoded.images, settle_pixels(asked, color, [decoded.images]))
    return ImageSet(for_estimator(pixels), catalog.labels, catalog.paths, catalog.groups)


def read_all(
    catalog: Catalog, preparation: Preparation, n_jobs: int | None = None, verbose: bool = False
) -> Decoded:
    """Decode every image, or raise `ImageFileError`."""
    decoded = read_readable(catalog, preparation, n_jobs, verbose)
    if decoded.errors:
        raise catalog.error(decoded.errors)
    return decoded


def read_readable(
    catalog: Catalog, preparation: Preparation, n_jobs: int | None = None, verbose: bool = False
) -> Decoded:
    """Decode every image that can be. An array that needs no work is not copied."""
    if isinstance(catalog.items, np.ndarray) and preparation.keeps(catalog.items.shape[1:3]):
        return decode(catalog, preparation)
    count = len(catalog)

    def counted(parts: Iterator[Decoded], advance: Callable[[int], None]) -> Iterator[Decoded]:
        n_done = held = 0
        for number, part in enumerate(parts, 1):
            advance(len(part))
            blocks = part.images if isinstance(part.images, list) else [part.images]
            n_done, held = n_done + len(part), held + sum(block.nbytes for block in blocks)
            if number.bit_count() == 1:
                needed = held * count / n_done - held
                require_memory(needed, f"{count:,} images", "Use a smaller size.")
            yield part

    parts = decode_parts(catalog, [range(count)], preparation, n_jobs)
    with closing(parts), progress("Reading", count, verbose, "images") as advance:
        return Decoded.join(counted(parts, advance), count)
