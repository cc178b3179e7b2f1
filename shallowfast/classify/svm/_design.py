"""The SVM's view of its data: each network's features on a common scale, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shallowfast._linalg.matrices import (
    Matrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._support.ranges import split

Weights = list[np.ndarray]  # one array per matrix

# Rows that one update takes. A matrix may hold them all in scratch memory.
_ROWS_PER_UPDATE = 2048


@dataclass(frozen=True)
class Design:
    matrices: list[Matrix]
    scales: list[float]  # what each matrix is divided by
    squared_norms: np.ndarray  # of the rows, after scaling

    @classmethod
    def at_unit_scale(
        cls, matrices: list[Matrix], sample_weight: np.ndarray, weights: Sequence[float]
    ) -> "Design":
        """Divide each matrix by the root-mean-square norm of its rows, and apply its weight."""
        squares = [matrix.squared_norms() for matrix in matrices]
        scales = [float(np.sqrt(np.average(x, weights=sample_weight))) or 1.0 for x in squares]
        scales = [scale / weight for scale, weight in zip(scales, weights, strict=True)]
        scaled = [x / scale**2 for x, scale in zip(squares, scales, strict=True)]
        return cls(matrices, scales, np.sum(scaled, axis=0))

    @property
    def n_rows(self) -> int:
        return len(self.squared_norms)

    @property
    def n_columns(self) -> int:
        return sum(matrix.n_columns for matrix in self.matrices)

    def zero_weights(self, classes: int) -> Weights:
        panels, width = panel_shape(classes)
        return [aligned_zeros((panels, matrix.n_columns, width)) for matrix in self.matrices]

    def score(self, rows: np.ndarray, weights: Weights) -> np.ndarray:
        parts = zip(self.matrices, self.scales, weights, strict=True)
        first, *rest = (matrix.score(rows, own) / scale for matrix, scale, own in parts)
        return sum(rest, first)

    def add(self, rows: np.ndarray, coefficients: np.ndarray, weights: Weights) -> np.ndarray:
        """Add ``X[rows].T @ coefficients`` to the weights; return each class's squared change."""
        moving = coefficients.any(axis=1)
        if not moving.all():
            rows, coefficients = rows[moving], coefficients[moving]
        classes = coefficients.shape[1]
        squares = np.zeros(classes)
        if len(rows):
            for matrix, scale, own in zip(self.matrices, self.scales, weights, strict=True):
                squares += matrix.add(rows, fill_panels(coefficients / scale), own)[:classes]
        return squares

    def weights_from(self, rows: np.ndarray, coefficients: np.ndarray) -> Weights:
        """Return ``X[rows].T @ coefficients``."""
        weights = self.zero_weights(coefficients.shape[1])
        for run in split(np.arange(len(rows)), _ROWS_PER_UPDATE):
            self.add(rows[run], coefficients[run], weights)
        return weights

    def dense(self) -> np.ndarray | None:
        """Return the scaled features, if all are stored dense."""
        parts: list[Any] = [getattr(matrix, "values", None) for matrix in self.matrices]
        if not all(isinstance(part, np.ndarray) for part in parts):
            return None
        return np.hstack(
            [x / np.float32(scale) for x, scale in zip(parts, self.scales, strict=True)]
        )
