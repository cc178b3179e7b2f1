"""Reading a whole source into memory."""

import os
import warnings
from contextlib import closing
from typing import Any, Literal

import numpy as np

from shallowfast._support.memory import require_memory
from shallowfast._support.progress import progress
from shallowfast._support.ranges import split
from shallowfast.io._catalog import Catalog
from shallowfast.io._decoding import Decoded, decode, decode_batches
from shallowfast.io._preparation import (
    Preparation,
    check_preparation,
    converted,
    for_estimator,
    settle_pixels,
)
from shallowfast.io._sources import ImageSet, list_images

_PROGRESS_STEPS, _MAX_IMAGES_PER_STEP = 32, 256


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
    if catalog.label_problem and catalog.labels is not None:
        raise ValueError(catalog.label_problem)
    if catalog.label_problem:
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
    step = min(1 + count // _PROGRESS_STEPS, _MAX_IMAGES_PER_STEP)
    batches = list(split(range(count), step))
    decoded = decode_batches(catalog, batches, preparation, n_jobs)
    parts, held = [], 0
    with closing(decoded), progress("Reading", count, verbose, "images") as advance:
        for number, (rows, part) in enumerate(zip(batches, decoded, strict=True), 1):
            parts.append(part)
            advance(len(rows))
            held += sum(image.nbytes for image in part.images)
            if number.bit_count() == 1:  # The parts still to come, and the copy that joins all.
                needed = 2 * held * count / rows.stop - held
                require_memory(needed, f"{count:,} images", "Use a smaller size.")
    return Decoded.join(parts)
