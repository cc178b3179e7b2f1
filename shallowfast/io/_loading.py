"""Reading a whole source into memory, and settling the "auto" values from what it holds."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from shallowfast._support.checks import check_choice, check_integer, check_pair, is_sequence
from shallowfast._support.progress import progress
from shallowfast._support.ranges import split
from shallowfast._support.runtime import require_memory, thread_count
from shallowfast.io._catalog import Catalog, ImageSet, Row, given_column
from shallowfast.io._decoders import Crew, decode_ahead
from shallowfast.io._decoding import Decoded, Pixels, decode, stacked
from shallowfast.io._preparation import Preparation, white_of

LARGEST_AUTO_SIDE = 256
_MOST_NAMED = 5
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


class ImageFileError(ValueError):
    """Some images cannot be used. ``causes`` maps the path of each to the reason."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__(causes)
        self.causes = causes

    def __str__(self) -> str:
        named = [f"{path} ({cause})" for path, cause in self.causes.items()]
        more = f", and {len(named) - _MOST_NAMED:,} more" if len(named) > _MOST_NAMED else ""
        return f"{len(named):,} image(s) cannot be used: {', '.join(named[:_MOST_NAMED])}{more}."


def load_images(
    source: Any,
    *,
    size: Any = "auto",
    crop: bool = False,
    color: str | None = "auto",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> ImageSet:
    """Read images into memory, upright, in one colour mode and on one scale.

    Parameters
    ----------
    source : path or list of paths
        Folders of class folders, flat folders, image files, CSV files, ``.npy`` or ``.npz``.
    size, crop, color
        As in `ImagePipeline`. ``"auto"`` shrinks only images of over 256 pixels a side.
    n_jobs : int, optional
    verbose : bool, default=False

    Raises
    ------
    ImageFileError
        If any file cannot be read.
    """
    asked, catalog = check_preparation(size, crop, color), Catalog.of(source)
    rows = catalog.rows(range(len(catalog)))
    labels, groups = column_of(rows, 1), column_of(rows, 2)
    images = read_all(catalog, asked, n_jobs, verbose).images
    images = converted(images, settle_pixels(asked, color, [images]))
    return ImageSet(for_estimator(images), labels, [row[0] for row in rows], groups)


def check_preparation(size: Any, crop: Any, color: Any) -> Preparation:
    """Return what can be done to an image before the others have been seen."""
    crop = bool(check_choice("crop", crop, (False, True)))
    check_choice("color", color, ("auto", "gray", "rgb", None))
    if isinstance(size, str):
        check_choice("size, if not in pixels,", size, ("auto",))
        size = LARGEST_AUTO_SIDE
    elif size is not None:
        size = check_pair("size", size) if is_sequence(size) or crop else size
        for side in size if isinstance(size, tuple) else [size]:
            check_integer("size", side, maximum=2**13)
        size = size if isinstance(size, tuple) else int(size)
    if crop and not isinstance(size, tuple):
        raise ValueError("crop needs a size to crop to, such as 64.")
    return Preparation(size, crop, None if color == "auto" else color)


def read_all(
    catalog: Catalog, preparation: Preparation, n_jobs: int | None, verbose: bool
) -> Decoded:
    """Decode every image, or raise `ImageFileError`. An array that needs no work is not copied."""
    decoded = read_readable(catalog, preparation, n_jobs, verbose)
    if decoded.errors:
        rows = catalog.rows(range(len(catalog)))
        raise ImageFileError({rows[row][0]: cause for row, cause in decoded.errors.items()})
    return decoded


def read_readable(
    catalog: Catalog, preparation: Preparation, n_jobs: int | None, verbose: bool
) -> Decoded:
    whole, threads = range(len(catalog)), thread_count(n_jobs)
    array = None if catalog.n_files else catalog.items(whole)
    if isinstance(array, np.ndarray) and preparation.keeps(array.shape[1:3]):
        return decode(array, preparation)
    crew = Crew.for_images(len(whole), catalog.n_files, catalog.typical_file_bytes(), threads)
    pieces = map(catalog.items, split(whole, crew.piece_size, even=False))
    decoded = decode_ahead(pieces, preparation, crew, 2 * crew.threads)
    parts, done, held, next_check = [], 0, 0, 0
    with closing(decoded), progress("Reading", len(whole), verbose, "images") as advance:
        for part in decoded:
            parts.append(part)
            advance(count := len(part.images) + len(part.errors))
            done, held = done + count, held + sum(image.nbytes for image in part.images)
            if done > next_check:  # The parts still to come, and the copy that joins them all.
                needed, next_check = 2 * held * len(whole) / done - held, 2 * done
                require_memory(needed, f"{len(whole):,} images", "Use a smaller size.")
    return Decoded.join(parts)


def read_sample(
    catalog: Catalog, preparation: Preparation, most: int
) -> tuple[Pixels, np.ndarray | None]:
    """Return some images from all over the catalog, and their labels if all have one."""
    rows = [catalog.rows(row)[0] for row in catalog.spread(most)]
    decoded = decode(catalog.sample(most), preparation)
    if decoded.errors:
        raise ImageFileError({rows[row][0]: cause for row, cause in decoded.errors.items()})
    return for_estimator(decoded.images), complete_labels(rows)


def settle_pixels(asked: Preparation, color: str | None, sets: Iterable[Pixels]) -> Preparation:
    """Choose the colour mode, if that is "auto", and the scale that lose nothing."""
    blocks = [x for images in sets for x in (images if isinstance(images, list) else [images])]
    if color == "auto":
        channels = {x.shape[-1] for x in blocks}
        color = "gray" if channels == {1} else "rgb" if channels <= {1, 3} else None
    floats = [x for x in blocks if x.dtype.kind == "f"]
    if floats and all(x.min() >= 0 and x.max() <= 1 for x in floats):
        return replace(asked, color=color, white=1)
    white = max(white_of(dtype) or 0 for dtype in {x.dtype for x in blocks})
    return replace(asked, color=color, white=white or None)


def converted(images: Pixels, preparation: Preparation) -> Pixels:
    if isinstance(images, np.ndarray):
        return preparation.convert(images)
    return stacked([preparation.convert(image) for image in images])


def count_sizes(images: Pixels) -> Counter[tuple[int, int]]:
    if isinstance(images, np.ndarray):
        return Counter({images.shape[1:3]: len(images)})
    return Counter(image.shape[:2] for image in images)


def for_estimator(images: Pixels) -> Pixels:
    """Drop the axis of channels from grey images."""
    if isinstance(images, list):
        return [x[..., 0] if x.shape[-1] == 1 else x for x in images]
    return images[..., 0] if images.shape[-1] == 1 else images


def column_of(rows: list[Row], index: int) -> np.ndarray | None:
    """Return the labels (1) or the groups (2): None if no row has one, with None for a gap."""
    values = [row[index] for row in rows]
    return None if all(value is None for value in values) else np.array(values)


def complete_labels(rows: list[Row]) -> np.ndarray | None:
    return None if any(label is None for _, label, _ in rows) else column_of(rows, 1)


def require_labels(rows: list[Row], given: Any = None) -> np.ndarray:
    """Return the labels that are given, or else the source's own, which must be complete."""
    labels = given_column(given, len(rows), "labels")
    if labels is not None:
        return labels
    labels = column_of(rows, 1)
    if labels is None:
        raise ValueError(
            "The images have no labels. Put them in one folder a class, list them in a CSV file "
            "with the columns path and label, or pass the labels."
        )
    if missing := [path for path, label, _ in rows if label is None]:
        raise ValueError(
            f"{len(missing):,} image(s) have no label, such as {missing[0]}. Give each a class "
            "folder or a label, or leave it out."
        )
    names = sorted({str(label) for label in labels.tolist()})
    if len(names) > 1 and {name.lower() for name in names} <= _SPLIT_NAMES:
        raise ValueError(
            f"The classes would be {', '.join(names)}, which look like parts of a data set. Pass "
            "one of those folders."
        )
    return labels
