"""One layer: patches are normalised, whitened, coded against filters and pooled."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from shallowfast import _core
from shallowfast._runtime import serial_blas
from shallowfast.ops._lasso import lasso
from shallowfast.ops._patches import extract_patches
from shallowfast.ops._pooling import Level, pool

# In the order of the compiled core's.
_FUSED_CODINGS = ("rectifier", "soft_threshold", "cosine", "triangle", "vq", "llc")
_BY_DISTANCE = ("triangle", "vq", "llc")
# Contrast normalisation keeps an image's maps up to this size, and convolves twice beyond it.
KEPT_BYTES = 2**26
# Added to a patch's variance, as a share of the pixels'. It is 10 for CIFAR-10 as bytes.
_CONTRAST_FLOOR = 0.0025
_LASSO_TOL = 1e-3
_ROWS_A_STEP = 4096


@dataclass(frozen=True)
class Coding:
    name: str
    parameter: float = 0.0  # the slope, threshold, ridge or ℓ₁ weight
    neighbours: int = 0
    contrast_window: int = 0

    @property
    def maps_a_filter(self) -> int:
        return 2 if self.name in ("soft_threshold", "cosine") else 1


def normalize(patches: np.ndarray) -> float:
    """Standardise each row in place, and return the floor that was added to the variances."""
    floor = _CONTRAST_FLOOR * float(patches[:_ROWS_A_STEP].var(dtype=np.float64))
    floor = floor if floor > 1e-35 else 1.0
    _core.normalize_patches(patches, floor)
    return floor


def covariance(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance in float64."""
    mean = rows.mean(axis=0, dtype=np.float64)
    scatter = np.zeros((len(mean), len(mean)))
    for start in range(0, len(rows), _ROWS_A_STEP):
        centred = rows[start : start + _ROWS_A_STEP] - mean
        scatter += centred.T @ centred
    return mean, scatter / len(rows)


def whiten(patches: np.ndarray, ridge: float | None) -> np.ndarray:
    """Centre the rows, scale them to a mean variance of 1 and, with a ridge, apply ZCA, in place.

    Returns the map as ``(size, size + 1)``, whose last column is the offset.
    """
    mean, scatter = covariance(patches)
    variance = np.trace(scatter) / len(mean)
    variance = variance if variance > 1e-35 else 1.0
    matrix = np.eye(len(mean))
    if ridge is not None:
        values, vectors = linalg.eigh(scatter / variance)
        matrix = vectors / np.sqrt(np.maximum(values, 0) + ridge) @ vectors.T
    matrix /= math.sqrt(variance)
    whitening = np.column_stack([matrix, -matrix @ mean]).astype(np.float32)
    _apply(whitening, patches)
    return whitening


def _apply(whitening: np.ndarray, patches: np.ndarray) -> None:
    for start in range(0, len(patches), _ROWS_A_STEP):
        rows = patches[start : start + _ROWS_A_STEP]
        rows[:] = rows @ whitening[:, :-1].T + whitening[:, -1]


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
class Layer:
    filters: np.ndarray  # (filters, channels, h, w)
    biases: np.ndarray
    atoms: np.ndarray
    whitening: np.ndarray
    contrast_floor: float  # 0 if patches are not normalised
    stride: tuple[int, int]
    coding: Coding

    @property
    def n_maps(self) -> int:
        return len(self.filters) * self.coding.maps_a_filter

    def pooled(
        self, pixels: np.ndarray, levels: list[Level], pooling: str, out: np.ndarray, threads: int
    ) -> None:
        """Write ``(n, maps, cells)``, in any contiguous shape."""
        if self.coding.name == "sparse":
            for image, row in zip(pixels, out, strict=True):
                row.flat = pool(self._sparse_codes(image, threads), levels, pooling, threads)
            return
        _core.extract_pooled(
            images=pixels,
            size=self.filters.shape[2:],
            stride=self.stride,
            contrast_floor=self.contrast_floor,
            filters=(self.filters, self.biases),
            whitening=(self.whitening[:, :-1], self.whitening[:, -1]),
            coding=_FUSED_CODINGS.index(self.coding.name),
            parameter=self.coding.parameter,
            neighbours=min(self.coding.neighbours, len(self.filters)),
            atoms=self.atoms,
            contrast_window=self.coding.contrast_window,
            kept_bytes=KEPT_BYTES,
            levels=levels,
            takes_maximum=pooling == "max",
            out=out,
            threads=threads,
        )

    def _sparse_codes(self, image: np.ndarray, threads: int) -> np.ndarray:
        """Return the magnitudes of the lasso's coefficients as ``(1, atoms, rows, columns)``."""
        height, width = self.filters.shape[2:]
        patches = extract_patches(image[None], (height, width), self.stride, n_jobs=threads)
        rows = patches.reshape(-1, self.filters[0].size)
        if self.contrast_floor:
            _core.normalize_patches(rows, self.contrast_floor)
        with serial_blas():
            _apply(self.whitening, rows)
        atoms = self.atoms.reshape(len(self.atoms), -1)
        codes = lasso(rows, atoms, self.coding.parameter, tol=_LASSO_TOL, n_jobs=threads)
        return np.abs(codes, out=codes).T.reshape(1, -1, *patches.shape[1:3])
