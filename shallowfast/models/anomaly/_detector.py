"""A fitted anomaly detector: from an image to a map of how unusual each place is."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from shallowfast import _core
from shallowfast._data.images import Images
from shallowfast._data.windows import resample
from shallowfast._support.checks import check_integer, check_number, check_pair
from shallowfast._support.expect import expect, expect_array
from shallowfast._support.model import Model
from shallowfast._support.progress import progress
from shallowfast._support.tasks import map_tasks
from shallowfast._support.types import Size
from shallowfast.models import ImageInput, PixelScale
from shallowfast.models.anomaly._alignment import Alignment, move, outline
from shallowfast.models.anomaly._pyramid import (
    N_CONTEXT_CELLS,
    N_EDGE_MAPS,
    Cells,
    Pyramid,
    enlarge,
    level_size,
    warp,
)
from shallowfast.models.anomaly._references import LevelModel, distance_map

T = TypeVar("T")
Arrangement = Literal["texture", "aligned", "shifted", "turned"]

_PIXELS_PER_STEP, _MAX_IMAGES_PER_STEP = 2**23, 64
# A thin scratch shows at one scale only, where the mean over all scales would drown it.
_LONE_SHARE, _LONE_DISCOUNT = 0.8, 0.4
# The box around the worst spot holds the adjoining cells that score this share of it.
_BOX_SHARE = 0.7


class Observation(NamedTuple):
    """What a `Viewer` makes of one image."""

    cells: list[Cells]  # for each level of the image, and then of the aligned image
    summary: np.ndarray
    to_aligned: np.ndarray | None  # maps the image's finest cells to the aligned image's


class Viewer(Model):
    """Takes an image to cells at several levels, as it is and, for parts that move, aligned."""

    filters: np.ndarray
    black: float  # a little below the pixel value of no light
    size: tuple[int, int] | None  # to which images are resampled; textures keep their own
    levels: tuple[tuple[int, int], ...]  # each level and its cell size, finest first
    alignment: Alignment | None = None
    n_aligned_levels: int = 0  # so many of the last levels are also seen aligned

    def validate(self) -> None:
        expect_array("filters", self.filters, np.float32, N_EDGE_MAPS // 2, 7, 7)
        check_number("-black", -self.black)
        expect(self.levels, "there are no levels")
        for level, cell_size in self.levels:
            check_integer("level", level, 0, 30)
            expect(cell_size in (2, 4, 8), "a cell size must be 2, 4 or 8")
        for (a, a_cell), (b, b_cell) in itertools.pairwise(self.levels):
            expect(a < b and a_cell << a <= b_cell << b, "the levels must go from fine to coarse")
        if self.size is not None:
            check_pair("size", self.size)
        if self.alignment is None:
            expect(self.n_aligned_levels == 0, "aligned levels need an alignment")
        else:
            check_integer("n_aligned_levels", self.n_aligned_levels, maximum=len(self.levels))
            expect(self.alignment.level <= self.levels[-1][0] + 1, "the template is too coarse")
            size = self.size and level_size(self.size, self.alignment.level)
            expect(size == self.alignment.size, "the template does not have its level's size")

    @property
    def strides(self) -> list[int]:
        """The spacing, in pixels, of each of an observation's grids of cells."""
        strides = [cell_size << level for level, cell_size in self.levels]
        return strides + strides[len(strides) - self.n_aligned_levels :]

    def pyramid(self, pixels: np.ndarray, threads: int = 1) -> Pyramid:
        if self.size is not None:
            pixels = resample(pixels[None], self.size, threads)[0]
        return Pyramid(pixels, self.filters, self.black, dict(self.levels), threads)

    def observe(self, pixels: np.ndarray, threads: int = 1) -> Observation:
        pyramid = self.pyramid(pixels, threads)
        cells = list(pyramid.cells.values())
        if (alignment := self.alignment) is None:
            return Observation(cells, pyramid.summary(), None)
        pose = alignment.find(outline(pyramid.planes(alignment.level)))
        levels = self.levels[-self.n_aligned_levels :]
        first, cell_size = levels[0]
        matrix = pose.matrix(alignment.size, 2.0 ** (alignment.level - first))
        planes = pyramid.planes(first)
        _, height, width = planes.shape
        image = _core.warp(planes, matrix, height, width, threads).transpose(1, 2, 0)
        cell_sizes = {level - first: size for level, size in levels}
        black = None if first else self.black  # Later levels are roots already.
        cells += Pyramid(image, self.filters, black, cell_sizes, threads).cells.values()
        zoom = self.strides[0] / 2**first
        to_aligned = np.linalg.inv(matrix) * (zoom, zoom, 1) / cell_size
        return Observation(cells, pyramid.summary(), to_aligned)

    def combine(
        self, excesses: list[list[np.ndarray]], to_aligned: np.ndarray | None
    ) -> np.ndarray:
        """Return the root mean square of the maps of all grids, or their discounted maximum."""
        count, strides = len(self.levels), self.strides

        def merge(operation: np.ufunc, grids: list[list[np.ndarray]]) -> np.ndarray:
            maps = [functools.reduce(operation, x) for x in grids]
            total = _merge_levels(operation, maps[:count], strides[:count])
            if to_aligned is None:
                return total
            aligned = _merge_levels(operation, maps[count:], strides[count:])
            return operation(total, move(aligned, to_aligned, (total.shape[0], total.shape[1])))

        squares = merge(np.add, [[x * x for x in maps] for maps in excesses])
        lone = _LONE_SHARE * (merge(np.maximum, excesses) - _LONE_DISCOUNT)
        return np.maximum(np.sqrt(squares / sum(map(len, excesses))), lone)


def _merge_levels(operation: np.ufunc, maps: list[np.ndarray], strides: list[int]) -> np.ndarray:
    """Add maps, or take their maximum, on the grid of the first."""
    total = maps[-1]
    for i in reversed(range(len(maps) - 1)):
        size = maps[i].shape[0], maps[i].shape[1]
        total = operation(maps[i], enlarge(total, strides[i + 1] // strides[i], size))
    return total


class Inspection(NamedTuple):
    """The result for one image. Scores above 1 fail."""

    cells: np.ndarray  # the score of each cell
    cell_size: tuple[float, float]  # in the image's pixels
    size: Size  # of the image

    @property
    def score(self) -> float:
        return float(self.cells.max())

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the worst spot, as Pillow's ``crop`` takes them."""
        y, x = map(int, np.unravel_index(self.cells.argmax(), self.cells.shape))
        usual = np.median(self.cells)
        is_high = self.cells >= usual + _BOX_SHARE * (self.score - usual)
        box, grown = None, (x, y, x + 1, y + 1)
        while box != grown:
            left, top, right, bottom = box = grown
            left, top = max(left - 1, 0), max(top - 1, 0)
            ys, xs = is_high[top : bottom + 1, left : right + 1].nonzero()
            grown = left + xs.min(), top + ys.min(), left + xs.max() + 1, top + ys.max() + 1
        corners = np.rint(np.multiply(grown, self.cell_size[::-1] * 2)).astype(int)
        left, top = np.minimum(corners[:2], np.subtract(self.size[::-1], 1)).tolist()
        right, bottom = np.clip(corners[2:], (left + 1, top + 1), self.size[::-1]).tolist()
        return left, top, right, bottom

    def resized(self, size: Size) -> "Inspection":
        """Return the result for the same image at another size."""
        down, across = (np.multiply(self.cell_size, size) / self.size).tolist()
        return Inspection(self.cells, (down, across), size)

    def anomaly_map(self) -> np.ndarray:
        """Return the scores as float32, interpolated to the image's size."""
        return warp(self.cells, np.eye(2, 3) / np.array(self.cell_size)[:, None], self.size)


class DetectorModel(Model):
    """Compares the cells of an image with those of good parts, at every scale."""

    input: ImageInput
    pixel_type: str
    pixel_scale: PixelScale
    arrangement: Arrangement
    viewer: Viewer
    level_models: tuple[LevelModel, ...]  # one for each of an observation's grids
    limits: np.ndarray  # the lowest and the highest summary that passes
    threshold: float  # of the combined excess

    def validate(self) -> None:
        expect(len(self.level_models) == len(self.viewer.strides), "each level needs a model")
        for level in self.level_models:
            n_inputs = N_CONTEXT_CELLS * (N_EDGE_MAPS + self.input.channels)
            expect(level.weights.shape[1] == n_inputs, f"a level must take {n_inputs} values")
            expect(level.references, "a level has no references")
        expect_array("limits", self.limits, np.float64, 2, 1 + len(self.viewer.levels))
        check_number("threshold", self.threshold, positive=True)

    def read(self, X: Any) -> Images:
        """Return checked images. One that is merely dark is an anomaly, and no error."""
        images = self.input.read(X)
        if any(x.dtype.name != self.pixel_type for _, x in images.groups):
            self.pixel_scale.require(images)
        elif self.pixel_type.startswith("float"):
            images.require_finite()
        return images

    def inspect_one(self, pixels: np.ndarray, threads: int = 1) -> Inspection:
        """Inspect one checked ``(H, W, channels)`` image."""
        seen, excesses = self.viewer.observe(pixels, threads), []
        for level, cells in zip(self.level_models, seen.cells, strict=True):
            descriptors = cells.describe(level.weights, level.biases, threads)
            maps = [distance_map(x, descriptors, threads) for x in level.references]
            excesses.append([x.excess(y) for x, y in zip(level.tolerances, maps, strict=True)])
        scores = self.viewer.combine(excesses, seen.to_aligned) / self.threshold
        # Descriptors ignore exposure and contrast, so a dark or a blank frame is caught here.
        beyond = float(np.max([self.limits[0] - seen.summary, seen.summary - self.limits[1]]))
        if beyond > 0:
            scores += 1 + beyond
        size, stride = (pixels.shape[0], pixels.shape[1]), self.viewer.strides[0]
        return Inspection(scores, (stride, stride), self.viewer.size or size).resized(size)

    def inspect(self, images: Images, threads: int, verbose: bool = False) -> list[Inspection]:
        return map_images(self.inspect_one, images, threads, "Inspecting", verbose)


def map_images(
    function: Callable[[np.ndarray, int], T],
    images: Images,
    threads: int,
    label: str,
    verbose: bool,
) -> list[T]:
    """Return ``function(image, threads)`` for each image. Threads share out whole images."""
    results: dict[int, T] = {}
    with progress(label, images.count, verbose) as advance:
        for step in _steps(images, threads):
            each = max(threads // len(step), 1)
            done = map_tasks(lambda item: function(item[1], each), step, threads)  # noqa: B023
            results.update(zip((row for row, _ in step), done, strict=True))
            advance(len(step))
    return [results[row] for row in range(images.count)]


def _steps(images: Images, threads: int) -> Iterator[Sequence[tuple[int, np.ndarray]]]:
    """Yield the rows and pixels of a few images at a time, whatever their sizes."""
    step, area = [], 0
    for rows, pixels in images.batches(_PIXELS_PER_STEP):
        for row, image in zip(rows.tolist(), pixels, strict=True):
            step.append((row, image))
            area += image.shape[0] * image.shape[1]
            is_full = area >= _PIXELS_PER_STEP or len(step) >= _MAX_IMAGES_PER_STEP
            if area >= 2 * _PIXELS_PER_STEP or (is_full and len(step) % threads == 0):
                yield step
                step, area = [], 0
    if step:
        yield step
