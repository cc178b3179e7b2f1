"""Choosing how to look at the images: the filters, the levels, and whether to align the parts."""

import math
from dataclasses import replace

import numpy as np

from shallowfast._data.images import Images
from shallowfast._support.types import Size
from shallowfast.anomaly._efforts import Effort
from shallowfast.models.anomaly import (
    Alignment,
    Arrangement,
    Pose,
    Viewer,
    level_size,
    map_images,
    move,
    outline,
)

# The coarsest level has at least so many cells.
_MIN_CELLS = 100
# A level with more cells than this is too fine for each place to be modelled.
MAX_PLACES = 6000
_MAX_SMALL_AREA, _MAX_THUMBNAIL_AREA = 64**2, 72**2
# Images whose aspect ratios differ by more than this factor are cut from a surface.
_MAX_ASPECT_SPREAD = 1.3
_N_ANGLES, _N_ROUNDS = 60, 2
# Thumbnails of one kind of part correlate at least so well with the mean of the others.
_MIN_CORRELATION = 0.5
# A freer alignment must leave at most this share of the mismatch, and remove at least so much.
_MAX_MISMATCH_SHARE, _MIN_GAIN = 0.75, 0.04


def edge_filters() -> np.ndarray:
    """Return 7×7 filters for lines in 8 directions, and then for edges in the same."""
    y, x = np.mgrid[-3:4, -3:4]
    angles = np.arange(8)[:, None, None] * math.pi / 8
    across, along = x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles)
    window = np.exp(-(across**2) / 2 - along**2 / 8) * (x**2 + y**2 <= 10)
    means = np.average(across**2, (1, 2), window, keepdims=True)
    filters = np.concatenate([window * (means - across**2), window * across])
    return (filters / np.linalg.norm(filters, axis=(1, 2), keepdims=True)).astype(np.float32)


def _n_cells(size: Size, level: int, cell_size: int) -> int:
    return math.prod(level_size(size, level + int(math.log2(cell_size))))


def _levels(size: Size, effort: Effort) -> tuple[tuple[int, int], ...]:
    area = math.prod(size)
    cell_size = 2 if area <= _MAX_SMALL_AREA else 4
    levels = [(0, 8 if area > effort.max_dense_area else cell_size)]
    while _n_cells(size, len(levels), cell_size) >= _MIN_CELLS:
        levels.append((len(levels), cell_size))
    n_skipped = sum(area / 4**level > effort.max_area for level, _ in levels[:-1])
    return tuple(levels[n_skipped:])


def learn_viewer(
    images: Images, black: float, effort: Effort, threads: int, verbose: bool
) -> tuple[Viewer, Arrangement]:
    """Return a viewer, and how the parts lie, from images of distinct parts."""
    sizes = np.concatenate([[x.shape[1:3]] * len(rows) for rows, x in images.groups])
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    viewer = Viewer(edge_filters(), black, None, _levels((height, width), effort))
    low, high = np.quantile(sizes[:, 0] / sizes[:, 1], (0.1, 0.9))
    if images.count < 2 or high > _MAX_ASPECT_SPREAD * low:
        return viewer, "texture"
    level = 0
    while math.prod(level_size((height, width), level)) > _MAX_THUMBNAIL_AREA:
        level += 1
    coarse = replace(viewer, size=(height, width), levels=viewer.levels[-1:])
    thumbnails = map_images(
        lambda image, threads: outline(coarse.pyramid(image, threads).planes(level)),
        images,
        threads,
        "Aligning",
        verbose,
    )
    arrangement, alignment = _choose_alignment(np.array(thumbnails), level)
    if arrangement == "texture":
        return viewer, arrangement
    n_coarse = sum(_n_cells((height, width), *x) <= MAX_PLACES for x in viewer.levels)
    n_aligned = 0 if alignment is None else max(n_coarse, 1)
    viewer = replace(viewer, size=coarse.size, alignment=alignment, n_aligned_levels=n_aligned)
    return viewer, arrangement


def _choose_alignment(thumbnails: np.ndarray, level: int) -> tuple[Arrangement, Alignment | None]:
    """Return the simplest arrangement under which the parts match each other well."""
    best: tuple[Arrangement, Alignment | None] = "aligned", None
    least = _mismatch(thumbnails)
    candidates: dict[Arrangement, int] = {"shifted": 1, "turned": _N_ANGLES}
    for name, n_angles in candidates.items():
        if least > _MIN_GAIN:
            alignment, mismatch = _align(thumbnails, level, n_angles)
            if mismatch < min(_MAX_MISMATCH_SHARE * least, least - _MIN_GAIN):
                best, least = (name, alignment), mismatch
    return best if least <= 1 - _MIN_CORRELATION else ("texture", None)


def _align(thumbnails: np.ndarray, level: int, n_angles: int) -> tuple[Alignment, float]:
    """Align the thumbnails with a typical one, and then with their mean. Return their mismatch."""
    size = thumbnails.shape[1:]
    # Amplitude spectra ignore shifts, and the most usual one is unlikely to be a bad part's.
    spectra = np.abs(np.fft.rfft2(thumbnails)).reshape(len(thumbnails), -1)
    template = thumbnails[np.argmax(spectra @ spectra.mean(axis=0))].copy()
    for _ in range(_N_ROUNDS):
        alignment = Alignment(template, level, n_angles)
        poses = [alignment.find(x) for x in thumbnails]
        # The template's frame should hold as much of every part as it can.
        shift = _centroid(template) if n_angles > 1 else -np.median(poses, axis=0)[1:]
        centring = Pose(0, *shift).matrix(size)
        aligned = np.array(
            [
                move(x, p.matrix(size) @ centring, size)
                for x, p in zip(thumbnails, poses, strict=True)
            ]
        )
        template = aligned.mean(axis=0)
    return Alignment(template, level, n_angles), _mismatch(aligned)


def _centroid(plane: np.ndarray) -> np.ndarray:
    """Return how far the centre of a plane's energy is from the middle."""
    offsets = np.indices(plane.shape) + 0.5 - np.divide(plane.shape, 2)[:, None, None]
    return np.sum(offsets * plane**2, axis=(1, 2)) / (np.sum(plane**2) or 1)


def _mismatch(thumbnails: np.ndarray) -> float:
    """Return 1 less the median correlation of a thumbnail with the sum of the others."""
    rows = thumbnails.reshape(len(thumbnails), -1)
    others = rows.sum(axis=0) - rows
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(others, axis=1)
    return 1 - float(np.median(np.vecdot(rows, others) / np.maximum(lengths, 1e-12)))
