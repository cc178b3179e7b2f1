"""The two forms in which a fitted linear map is applied to a network's features."""

from typing import Any

import numpy as np

from shallowfast._linalg.matrices import (
    CodeMatrix,
    CompiledMatrix,
    Matrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)

# Larger tables are folded again for each batch.
_MOST_TABLE_BYTES = 2**28


class WeightModel:
    """One weight a feature and class, as ``(panels, features, classes of a panel)``."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self._folded: tuple[Any, np.ndarray, Any] | None = None

    @classmethod
    def of(cls, columns: np.ndarray) -> "WeightModel":
        """Lay out a matrix of ``(features, classes)``."""
        panels, width = panel_shape(columns.shape[1])
        weights = aligned_zeros((panels, len(columns), width))
        weights.swapaxes(0, 1)[:] = fill_panels(columns).reshape(-1, panels, width)
        return cls(weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightModel, (self.weights,)

    def score(self, matrix: Matrix) -> np.ndarray:
        if (
            not isinstance(matrix, CodeMatrix)
            or not 0 < matrix.table_bytes(self.weights) <= _MOST_TABLE_BYTES
        ):
            return matrix.score(np.arange(matrix.n_rows), self.weights)
        folded = self._folded
        key = matrix.plan, matrix.is_coarse
        if folded is None or folded[0] != key:
            tables = matrix.fold(self.weights)
            tables, steps = _as_bytes(tables) if matrix.is_coarse else (tables, 1)
            folded = self._folded = key, tables, steps
        return matrix.score_folded(folded[1]) * folded[2]

    def coefficients(self, classes: int) -> np.ndarray:
        return self.weights.transpose(0, 2, 1).reshape(-1, self.weights.shape[1])[:classes]

    def combined(self, mix: np.ndarray) -> np.ndarray:
        """Return one weight a feature, for the sum of the outputs times ``mix``."""
        panels = fill_panels(mix[None]).reshape(len(self.weights), -1)
        weighted = (
            own @ part for own, part in zip(self.weights, panels, strict=True) if part.any()
        )
        return sum(weighted, np.zeros(self.weights.shape[1], np.float32))


class GramModel:
    """Training features and a coefficient for each, for when the weights would be too many."""

    def __init__(self, sample: CompiledMatrix, duals: np.ndarray) -> None:
        self.sample, self.duals = sample, duals

    def score(self, matrix: Matrix) -> np.ndarray:
        return self.sample.gram(matrix).T @ self.duals

    def coefficients(self, classes: int) -> np.ndarray:
        return np.asarray(self.sample.stored().values.T @ self.duals.astype(np.float32)).T

    def combined(self, mix: np.ndarray) -> np.ndarray:
        duals = fill_panels(self.duals @ mix[:, None])
        weights = aligned_zeros((1, self.sample.n_columns, duals.shape[1]))
        self.sample.add(np.arange(self.sample.n_rows), duals, weights)
        return weights[0, :, 0]


def _as_bytes(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables in multiples of one step a class, and the steps. They are used up."""
    steps = np.maximum(np.maximum(tables.max(axis=1), -tables.min(axis=1)) / 127, 1e-37)
    tables /= steps[:, None]
    return np.rint(
        tables, out=aligned_zeros(tables.shape, np.int8), casting="unsafe"
    ), steps.ravel()
