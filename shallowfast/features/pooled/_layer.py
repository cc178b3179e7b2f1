"""One layer: patches are normalised, whitened, coded against filters and pooled."""

import functools
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from shallowfast import _core
from shallowfast._data.windows import Level
from shallowfast._linalg.spectra import covariance
from shallowfast._support.tasks import even_slices, map_tasks, threads_for
from shallowfast.ops import extract_patches, lasso

_BY_DISTANCE = ("triangle", "vq", "llc")
# Contrast normalisation keeps an image's maps up to this size, and convolves twice beyond it.
KEPT_BYTES = 2**26
# For second-order pooling: 1 would whiten fully, and the responses have a mean squared norm of 1.
_PARTIAL_WHITENING, _CONSTANT = 0.75, 0.2
_FLOOR_ROWS = 4096
_LASSO_TOL = 1e-3
_ROWS_A_STEP = 2048

_extractions: dict[int, tuple[list[Any], _core.PooledLayer]] = {}


@dataclass(frozen=True)
class Coding:
    name: str
    parameter: float = 0.0  # the slope, threshold, ridge or ℓ₁ weight
    neighbours: int = 0
    contrast_window: int = 0

    @property
    def maps_a_filter(self) -> int:
        return 2 if self.name in ("soft_threshold", "cosine") else 1


def normalize(patches: np.ndarray, share: float) -> float:
    """Standardise each row in place, and return the floor that was added to the variances."""
    floor = share * float(patches[:_FLOOR_ROWS].var(dtype=np.float64))
    floor = floor if floor > 1e-35 else 1.0
    _core.normalize_patches(patches, floor)
    return floor


def whitening_of(patches: np.ndarray, ridge: float | None, threads: int = 1) -> np.ndarray:
    """Return the map that centres the rows and scales them to a mean variance of 1.

    With a ridge it also applies ZCA. It is ``(size, size + 1)``, with the offset last.
    """
    mean, scatter = covariance(patches, threads)
    variance = np.trace(scatter) / len(mean)
    variance = variance if variance > 1e-35 else 1.0
    matrix = np.eye(len(mean))
    if ridge is not None:
        values, vectors = np.linalg.eigh(scatter / variance)
        matrix = vectors / np.sqrt(np.maximum(values, 0) + ridge) @ vectors.T
    matrix /= math.sqrt(variance)
    return np.column_stack([matrix, -matrix @ mean]).astype(np.float32)


def whiten(patches: np.ndarray, whitening: np.ndarray, threads: int = 1) -> None:
    """Apply such a map in place."""
    matrix, offset = (np.ascontiguousarray(x.T) for x in _affine(whitening))

    def apply(part: slice) -> None:
        np.add(patches[part] @ matrix, offset, out=patches[part])

    map_tasks(
        apply,
        even_slices(len(patches), _ROWS_A_STEP),
        threads_for(patches.size * len(matrix), threads),
    )


def principal_axes(rows: np.ndarray, count: int, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return a projection on at most ``count`` axes, whose last column is the offset, and the
    variance along each."""
    mean, scatter = covariance(rows, threads)
    variances, axes = linalg.eigh(
        scatter, subset_by_index=(max(len(mean) - count, 0), len(mean) - 1)
    )
    axes = axes.T[::-1]
    axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return np.column_stack([axes, -axes @ mean]).astype(np.float32), variances[::-1].clip(0)


def paired_components(
    patches: np.ndarray, count: int, threads: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atoms and biases of the linear layer whose responses are multiplied in pairs.

    They are the principal axes of centred patches, partly whitened, and last a constant, whose
    products with the others are their means.
    """
    projection, variances = principal_axes(patches, count - 1, threads)
    gains = (variances + 1e-4 * variances[0] + 1e-30) ** (-_PARTIAL_WHITENING / 2)
    gains /= math.sqrt(variances @ gains**2) or gains[0]
    atoms, biases = np.zeros((count, patches.shape[1])), np.zeros(count)
    atoms[: len(gains)], biases[-1] = projection[:, :-1] * gains[:, None], _CONSTANT
    return atoms, biases


def fold_whitening(
    atoms: np.ndarray, biases: np.ndarray, whitening: np.ndarray, coding: Coding
) -> tuple[np.ndarray, np.ndarray]:
    """Return filters and biases that give a patch the responses that the atoms give it whitened."""
    atoms = atoms.astype(np.float64)
    if coding.name in _BY_DISTANCE:  # ‖z − d‖² − ‖z‖²
        atoms, biases = -2 * atoms, np.square(atoms).sum(axis=1)
    folded = atoms @ whitening
    return folded[:, :-1].astype(np.float32), (folded[:, -1] + biases).astype(np.float32)


@dataclass(frozen=True)
class Rows:
    """Where a layer writes each image's pooled values, and how it scales them."""

    values: np.ndarray  # contiguous float32; or int8, in multiples of the steps
    steps: np.ndarray | None = None
    unit_length: bool = False
    standard: tuple[np.ndarray, np.ndarray] | None = None  # each feature's mean and scale


@dataclass(frozen=True)
class Layer:
    """A linear layer is pooled by the products of its maps, and any other by the maps."""

    filters: np.ndarray  # (filters, channels, h, w)
    biases: np.ndarray
    atoms: np.ndarray
    whitening: np.ndarray
    contrast_floor: float  # 0 if patches are not normalised
    stride: tuple[int, int]
    coding: Coding
    takes_root: bool  # of the pooled values
    projection: np.ndarray | None  # of each cell, after that

    @property
    def n_maps(self) -> int:
        return len(self.filters) * self.coding.maps_a_filter

    @property
    def cell_width(self) -> int:
        if self.coding.name == "linear":
            return self.n_maps * (self.n_maps + 1) // 2
        return self.n_maps if self.projection is None else len(self.projection)

    @functools.cached_property
    def _extraction(self) -> _core.PooledLayer:
        """Laying the filters out takes longer than a small image does, so the result is kept.

        It is kept outside the estimator, for as long as the filters live and nothing changes.
        """
        state = [_core.active_isa(), KEPT_BYTES, *map(_contents, vars(self).values())]
        known, extraction = _extractions.get(key := id(self.filters), (None, None))
        if extraction is None:
            weakref.finalize(self.filters, _extractions.pop, key, None)
        if extraction is None or known != state:
            _extractions[key] = state, (extraction := self._lay_out())
        return extraction

    def _lay_out(self) -> _core.PooledLayer:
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
            neighbours=min(self.coding.neighbours, len(self.filters)),
            atoms=self.atoms.copy() if self.coding.name == "llc" else np.empty(0, np.float32),
            contrast_window=self.coding.contrast_window,
            kept_bytes=KEPT_BYTES,
            second_order=self.coding.name == "linear",
            takes_root=self.takes_root,
            projection=None if self.projection is None else _affine(self.projection),
        )

    def pool(
        self, views: list[tuple[np.ndarray, list[Level]]], maximum: bool, rows: Rows, threads: int
    ) -> None:
        """Write the mean over the views of ``(n, maps, cells)``, or of ``(n, cells, pairs)``."""
        if self.coding.name == "sparse":
            views = [(self._sparse_codes(pixels, threads), levels) for pixels, levels in views]
        self._extraction.run(
            views, maximum, rows.unit_length, rows.standard, rows.values, rows.steps, threads
        )

    def _sparse_codes(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        """Return the magnitudes of the lasso's coefficients as ``(n, rows, columns, atoms)``."""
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


def _contents(value: Any) -> Any:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def _affine(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return matrix[:, :-1], matrix[:, -1]
