"""One layer of a pooled network: patches are normalised, whitened, coded and pooled."""

import functools
import math
from typing import Literal

import numpy as np

from shallowfast import _core
from shallowfast._data.windows import Level
from shallowfast._support.checks import check_integer, check_number, check_pair, check_window
from shallowfast._support.expect import expect, expect_array
from shallowfast._support.model import Model
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks, threads_for

# Contrast normalisation keeps an image's maps up to this size, and convolves twice beyond it.
_KEPT_BYTES = 2**26
_LASSO_TOL = 1e-3
_ROWS_PER_TASK = 2048


class Coding(Model):
    """How a patch's responses to the filters become the values of the maps."""

    MAX_NEIGHBORS = 32

    name: Literal[
        "rectifier", "soft_threshold", "cosine", "triangle", "vq", "llc", "linear", "sparse"
    ]
    parameter: float = 0.0  # the slope, threshold, ridge or ℓ₁ weight
    n_neighbors: int = 0
    contrast_window: int = 0  # of the local contrast normalisation; 0 is off

    def validate(self) -> None:
        check_number("parameter", self.parameter, positive=self.name in ("sparse", "llc"))
        check_integer("n_neighbors", self.n_neighbors, self.name == "llc", self.MAX_NEIGHBORS)
        if self.contrast_window:
            check_window("contrast_window", self.contrast_window)

    @property
    def maps_per_filter(self) -> int:
        return 2 if self.name in ("soft_threshold", "cosine") else 1


class Layer(Model):
    """A bank of filters with its coding. Affine maps have their offset as the last column."""

    MAX_PATCH_VALUES = 2048
    LOG_SQUARINGS = 6  # as in csrc/drivers/pooled/matrix_log.cpp

    filters: np.ndarray  # (filters, channels, h, w), with the whitening folded in
    biases: np.ndarray
    atoms: np.ndarray  # the same filters in the space of whitened patches
    whitening: np.ndarray
    contrast_floor: float  # added to a patch's variance; 0 if patches are not normalised
    stride: tuple[int, int]
    coding: Coding
    second_order: bool  # the products of all pairs of maps are pooled, and not the maps
    takes_root: bool  # of the pooled values
    projection: np.ndarray | None = None  # of each cell, after that
    matrix_log: bool = False  # of each cell's products, over all views and before the root

    def validate(self) -> None:
        count, *patch = expect_array("filters", self.filters, np.float32, None, None, None, None)
        expect((values := math.prod(patch)) <= self.MAX_PATCH_VALUES, "the filters are too large")
        expect_array("biases", self.biases, np.float32, count)
        expect_array("atoms", self.atoms, np.float32, count, *patch)
        expect_array("whitening", self.whitening, np.float32, values, values + 1)
        check_number("contrast_floor", self.contrast_floor)
        check_pair("stride", self.stride)
        expect(self.second_order or not self.matrix_log, "only products have a matrix logarithm")
        if self.projection is not None:
            expect_array("projection", self.projection, np.float32, None, self.n_maps + 1)

    @functools.cached_property
    def n_maps(self) -> int:
        return len(self.filters) * self.coding.maps_per_filter

    @functools.cached_property
    def cell_width(self) -> int:
        """The number of values that the layer gives for each pooled cell."""
        if self.second_order:
            return self.n_maps * (self.n_maps + 1) // 2
        return self.n_maps if self.projection is None else len(self.projection)

    @functools.cached_property
    def _compiled(self) -> dict[str, _core.PooledLayer]:
        """The filters as each instruction set wants them, which takes longer than a small image."""
        return {}

    def pool(
        self,
        views: list[tuple[np.ndarray, list[Level]]],
        out: np.ndarray,
        threads: int,
        *,
        takes_maximum: bool = False,
        unit_length: bool = False,
        standard: tuple[np.ndarray, np.ndarray] | None = None,
        steps: np.ndarray | None = None,
    ) -> None:
        """Write the mean over the views of ``(n, maps, cells)``, or of ``(n, cells, pairs)``.

        ``standard`` is each feature's mean and scale. With ``steps``, ``out`` is int8 and holds
        each image's values in multiples of its step.
        """
        if self.coding.name == "sparse":
            views = [(self._sparse_codes(pixels, threads), levels) for pixels, levels in views]
        if (isa := _core.active_isa()) not in self._compiled:
            self._compiled[isa] = self._compile()
        self._compiled[isa].run(views, takes_maximum, unit_length, standard, out, steps, threads)

    def _compile(self) -> _core.PooledLayer:
        is_fused = self.coding.name != "sparse"
        return _core.PooledLayer(
            channels=self.filters.shape[1],
            size=self.filters.shape[2:] if is_fused else (1, 1),
            stride=self.stride if is_fused else (1, 1),
            contrast_floor=self.contrast_floor,
            filters=(self.filters if is_fused else self.filters[:0], self.biases),
            whitening=_affine(self.whitening),
            coding=_core.Coding[self.coding.name],
            parameter=self.coding.parameter,
            neighbours=min(self.coding.n_neighbors, len(self.filters)),
            atoms=self.atoms,
            contrast_window=self.coding.contrast_window,
            kept_bytes=_KEPT_BYTES,
            second_order=self.second_order,
            matrix_log=self.matrix_log,
            takes_root=self.takes_root,
            projection=None if self.projection is None else _affine(self.projection),
        )

    def _sparse_codes(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        """Return the magnitudes of the lasso's coefficients as ``(n, rows, columns, atoms)``."""
        from shallowfast.ops import extract_patches, lasso  # No other coding needs SciPy.

        height, width = self.filters.shape[2:]
        atoms, maps = self.atoms.reshape(len(self.atoms), -1), []
        for image in pixels:  # one at a time, so that rounding does not depend on the batch
            patches = extract_patches(image[None], (height, width), self.stride, n_jobs=threads)
            rows = patches.reshape(-1, atoms.shape[1])
            if self.contrast_floor:
                _core.normalize_patches(rows, self.contrast_floor)
            whiten(rows, self.whitening, threads)
            codes = lasso(rows, atoms, self.coding.parameter, tol=_LASSO_TOL, n_jobs=threads)
            maps.append(np.abs(codes, out=codes).reshape(*patches.shape[:3], -1))
        return maps[0] if len(maps) == 1 else np.concatenate(maps)


def whiten(patches: np.ndarray, whitening: np.ndarray, threads: int) -> None:
    """Apply a layer's whitening to the rows, in place."""
    matrix, offset = (np.ascontiguousarray(x.T) for x in _affine(whitening))

    def apply(part: slice) -> None:
        np.add(patches[part] @ matrix, offset, out=patches[part])

    threads = threads_for(patches.size * len(matrix), threads)
    map_tasks(apply, even_slices(len(patches), _ROWS_PER_TASK), threads)


def _affine(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return matrix[:, :-1], matrix[:, -1]
