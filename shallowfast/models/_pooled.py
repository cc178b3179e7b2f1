"""A fitted pooled network: resample, code and pool in layers, average over views, and scale."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shallowfast._data.images import Images
from shallowfast._data.windows import Level, check_center_bias, check_levels, resample
from shallowfast._linalg.matrices import ByteMatrix, Matrix, StoredMatrix
from shallowfast._support.checks import check_integer
from shallowfast._support.expect import expect, expect_array
from shallowfast._support.memory import allocate, require_memory
from shallowfast._support.progress import progress
from shallowfast._support.ranges import even_slices
from shallowfast._support.types import Precision
from shallowfast.models._features import ImageFeatures
from shallowfast.models._geometry import SYMMETRIES, Geometry, Symmetry, View
from shallowfast.models._layer import Layer
from shallowfast.models._pooled_evidence import evidence_of_views

_BATCH_BYTES = 2**25


class PooledModel(ImageFeatures):
    """Layers of coded patches under a pyramid."""

    MAX_RESOLUTION = 2**14

    layers: tuple[Layer, ...]
    subsample: int  # between layers
    grids: tuple[tuple[int, int], ...]  # the pyramid
    pooling: Literal["mean", "max", "gaussian"]
    center_bias: float | None
    resolution: int | None
    symmetry: Symmetry
    precision: Precision  # in which a classifier keeps the features
    unit_length: bool
    standard: tuple[np.ndarray, np.ndarray] | None = None  # each feature's mean and scale
    normalize_exposure: bool = False

    def validate(self) -> None:
        check_integer("subsample", self.subsample)
        check_levels("grids", self.grids)
        check_center_bias(self.center_bias)
        if self.resolution is not None:
            check_integer("resolution", self.resolution, maximum=self.MAX_RESOLUTION)
        expect(self.layers, "there are no layers")
        channels = self.input.channels
        for layer in self.layers:
            expect(layer.filters.shape[1] == channels, f"a layer must take {channels} channel(s)")
            channels = layer.cell_width
        expect(not any(x.second_order for x in self.layers[:-1]), "products must come last")
        if self.standard is not None:
            for values in self.standard:
                expect_array("standard", values, np.float32, self.n_outputs)
            expect(self.standard[1].min() > 0, "the features' scales must be positive")

    @functools.cached_property
    def geometry(self) -> Geometry:
        is_trimmed = self.layers[-1].second_order and self.pooling == "gaussian"
        return Geometry(
            filter_sizes=tuple((x.filters.shape[2], x.filters.shape[3]) for x in self.layers),
            strides=tuple(layer.stride for layer in self.layers),
            subsample=self.subsample,
            grids=self.grids,
            pooling="trimmed" if is_trimmed else self.pooling,
            center_bias=self.center_bias,
            resolution=self.resolution,
            symmetry=self.symmetry,
        )

    @functools.cached_property
    def n_outputs(self) -> int:
        return self.layers[-1].cell_width * self.geometry.n_cells

    @property
    def min_auto_cost(self) -> float:
        # Triangle codes are so correlated that their variance says little of the margin they need.
        return 8.0 if self.layers[0].coding.name == "triangle" else 1.0

    def read(self, X: Any) -> Images:
        images = self.input.read(X)
        if self.resolution is None:
            self.geometry.require_size(images)
        return images

    def row_bytes(self, samples: Images) -> float:
        return self.n_outputs * (1 if self.precision == "int8" else 4)

    def transform(self, images: Images, threads: int, verbose: bool = False) -> np.ndarray:
        return self._features(images, None, threads, verbose)

    def matrix(self, samples: Images, threads: int, verbose: bool = False) -> Matrix:
        if self.precision == "float32":
            return StoredMatrix(self._features(samples, None, threads, verbose), threads)
        steps = np.empty(samples.count, np.float32)
        return ByteMatrix(self._features(samples, steps, threads, verbose), steps, threads)

    def _features(
        self, images: Images, steps: np.ndarray | None, threads: int, verbose: bool
    ) -> np.ndarray:
        """Return float32 features or, with ``steps`` to fill, int8 multiples of those."""
        dtype = np.float32 if steps is None else np.int8
        values = allocate((images.count, self.n_outputs), dtype, "The features")
        if images.count == 1 and not images.is_lazy:
            self._pool(images.groups[0].pixels, values, steps, threads)
            return values
        area = batch_area(self.geometry, self.layers, images, threads)
        with progress("Pooling", images.count, verbose) as advance:
            for rows, pixels in images.batches(area):
                # Neighbouring rows are written in place, and others through a copy.
                is_run = rows[-1] - rows[0] == len(rows) - 1
                at = slice(rows[0], rows[-1] + 1) if is_run else rows
                own_values, own_steps = values[at], None if steps is None else steps[at]
                self._pool(pixels, own_values, own_steps, threads)
                if not is_run:
                    values[at] = own_values
                    if steps is not None:
                        steps[at] = own_steps
                advance(len(rows))
        return values

    def _pool(
        self, pixels: np.ndarray, out: np.ndarray, steps: np.ndarray | None, threads: int
    ) -> None:
        geometry = self.geometry
        pixels = prepare(geometry, pixels, self.normalize_exposure, threads)
        views = forward(geometry, self.layers[:-1], pixels, SYMMETRIES[self.symmetry], threads)
        self.layers[-1].pool(
            views,
            out,
            threads,
            takes_maximum=self.pooling == "max",
            unit_length=self.unit_length,
            standard=self.standard,
            steps=steps,
        )

    def evidence(self, weights: np.ndarray, image: Images, threads: int) -> np.ndarray:
        geometry, views = self.geometry, SYMMETRIES[self.symmetry]
        original = image.single_array("Evidence")
        pixels = prepare(geometry, original, self.normalize_exposure, threads)
        inputs = forward(geometry, self.layers[:-1], pixels, views, threads)
        # The features are a scaled mean over groups of views, so each has an exact share of them.
        last, count = self.layers[-1], len(views)
        groups = even_slices(count, count if last.matrix_log else 1)
        pooled = np.empty((len(groups), 1, self.n_outputs), np.float32)
        for group, out in zip(groups, pooled, strict=True):
            last.pool(inputs[group], out, threads, takes_maximum=self.pooling == "max")
        values = pooled[:, 0].astype(np.float64)
        if self.standard is not None:
            values = (values - self.standard[0]) / self.standard[1]
        if self.unit_length:
            values /= np.linalg.norm(values.mean(axis=0)) or 1
        if self.precision == "int8":  # A classifier scores the rounded features.
            values += self.matrix(image, threads).stored().values[0] - values.mean(axis=0)
        sizes = [original.shape[2:0:-1] if x.transposed else original.shape[1:3] for x in views]
        maps, shares = [x for x, _ in inputs], []
        for group, own in zip(groups, values * weights / len(groups), strict=True):
            shares += evidence_of_views(geometry, last, maps[group], own, sizes[group], threads)
        return np.sum([view.undo(x[None])[0] for view, x in zip(views, shares, strict=True)], 0)


def prepare(
    geometry: Geometry, pixels: np.ndarray, normalize_exposure: bool, threads: int
) -> np.ndarray:
    """Resample a batch and, if asked, divide each image by its root mean square."""
    resampled = resample(pixels, geometry.input_size(*pixels.shape[1:3]), threads)
    if not normalize_exposure:
        return resampled
    if resampled is pixels:
        resampled = pixels.astype(np.float32, order="C")
        values = resampled.reshape(len(pixels), -1)
    else:  # Resampling returns new planes, one per channel.
        values = resampled.transpose(0, 3, 1, 2).reshape(len(pixels), -1)
    values *= (np.vecdot(values, values)[:, None] / values.shape[1] + 1e-36) ** -0.5
    return resampled


def forward(
    geometry: Geometry,
    layers: Sequence[Layer],
    pixels: np.ndarray,
    views: Sequence[View],
    threads: int,
) -> list[tuple[np.ndarray, list[Level]]]:
    """Run each view of a resampled batch through some first layers.

    Returns the next layer's input, with the channels last, and the windows that pool its maps.
    """
    results = []
    for across, down, transposed in views:
        maps = pixels[:, ::down, ::across]
        maps = maps.swapaxes(1, 2) if transposed else maps
        windows = geometry.windows(*maps.shape[1:3])
        for layer, own in zip(layers, windows, strict=False):
            shape = len(maps), layer.cell_width, *own.grid
            if (size := math.prod(shape)) > _BATCH_BYTES:
                require_memory(4 * size, "The maps", "Pass smaller images, or set a resolution.")
            layer.pool([(maps, own.levels)], pooled := np.empty(shape, np.float32), threads)
            maps = pooled.transpose(0, 2, 3, 1)
        results.append((maps, windows[len(layers)].levels))
    return results


def batch_area(geometry: Geometry, layers: Sequence[Layer], images: Images, threads: int) -> float:
    """Return the pixels per batch at which the maps of some first layers stay bounded."""
    n_views = len(SYMMETRIES[geometry.symmetry])
    values_per_pixel, positions = float(images.channels), n_views / math.prod(geometry.strides[0])
    for depth, layer in enumerate(layers):
        if layer.coding.name == "sparse":
            values_per_pixel += 2 * positions * layer.n_maps
        positions /= geometry.subsample**2
        if depth + 1 < len(geometry.strides):
            values_per_pixel += positions * layer.cell_width
    area = _BATCH_BYTES * threads / (8 * values_per_pixel)
    if geometry.resolution is None:
        return area
    return min(area * min(map(math.prod, images.sizes)) / geometry.resolution**2, _BATCH_BYTES)
