"""The two forms in which a fitted linear map is applied to features."""

import functools
from typing import Any

import numpy as np

from shallowfast._data.filters import MAX_BITS, code_dtype
from shallowfast._linalg.histograms import Blocks
from shallowfast._linalg.matrices import (
    CodeMatrix,
    CompiledMatrix,
    Matrix,
    StoredMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)
from shallowfast._support.checks import check_integer
from shallowfast._support.expect import FLOATS, expect, expect_array
from shallowfast._support.model import Model

# Larger tables are folded again for each batch.
_MAX_TABLE_BYTES = 2**28


class PanelWeights(Model):
    """One weight per feature and output, as ``(panels, features, outputs per panel)``."""

    values: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray) -> "PanelWeights":
        """Lay out a matrix of ``(features, outputs)``."""
        panels, width = panel_shape(columns.shape[1])
        values = aligned_zeros((panels, len(columns), width))
        values.swapaxes(0, 1)[:] = fill_panels(columns).reshape(-1, panels, width)
        return cls(values)

    def require_shape(self, n_features: int | None, n_outputs: int) -> None:
        panels, width = panel_shape(n_outputs)
        expect_array("weights", self.values, np.float32, panels, n_features, width)

    @functools.cached_property
    def _folded(self) -> list[Any]:
        """The key, the tables and the steps for the size of image that was scored last."""
        return [(None, None, None)]

    def score(self, matrix: Matrix) -> np.ndarray:
        """Return the outputs, padded to whole panels."""
        if (
            type(matrix) is not CodeMatrix
            or not 0 < matrix.table_bytes(self.values) <= _MAX_TABLE_BYTES
        ):
            return matrix.score(np.arange(matrix.n_rows), self.values)
        key, tables, steps = self._folded[0]
        if key != (matrix.plan, matrix.is_coarse):
            tables = matrix.fold(self.values)
            tables, steps = _as_bytes(tables) if matrix.is_coarse else (tables, 1)
            self._folded[0] = (matrix.plan, matrix.is_coarse), tables, steps
        return matrix.score_folded(tables) * steps

    def coefficients(self, n_outputs: int) -> np.ndarray:
        return self.values.transpose(0, 2, 1).reshape(-1, self.values.shape[1])[:n_outputs]

    def combined(self, mix: np.ndarray) -> np.ndarray:
        """Return one weight per feature, for the sum of the outputs times ``mix``."""
        panels = fill_panels(mix[None]).reshape(len(self.values), -1)
        weighted = (own @ part for own, part in zip(self.values, panels, strict=True) if part.any())
        return sum(weighted, np.zeros(self.values.shape[1], np.float32))


class CodeRows(Model):
    """Block histograms, kept as the far smaller codes that they count."""

    codes: np.ndarray
    blocks: Blocks
    bits: int

    def validate(self) -> None:
        dtype = code_dtype(check_integer("bits", self.bits, 1, MAX_BITS))
        expect_array("codes", self.codes, dtype, None, None, None, None)
        expect(int(self.codes.max()) >> self.bits == 0, f"codes have more than {self.bits} bits")


class DualWeights(Model):
    """Training features and a coefficient for each, for when the weights would be too many."""

    rows: Any  # a float32 array, a CSR array or `CodeRows`
    duals: np.ndarray  # (rows, outputs)

    @classmethod
    def of(cls, sample: Matrix, duals: np.ndarray) -> "DualWeights":
        if isinstance(sample, CodeMatrix):
            return cls(CodeRows(sample.codes, sample.blocks, sample.bits), duals)
        return cls(sample.stored().values.copy(), duals)

    @functools.cached_property
    def _sample(self) -> CompiledMatrix:
        if isinstance(rows := self.rows, CodeRows):
            return CodeMatrix(np.ascontiguousarray(rows.codes), rows.blocks, rows.bits, 1)
        expect_array("rows", rows, np.float32, None, None, or_sparse=True)
        return StoredMatrix(rows, 1)

    def require_shape(self, n_features: int | None, n_outputs: int) -> None:
        expect(n_features in (None, self._sample.n_columns), "the rows have other features")
        expect_array("duals", self.duals, FLOATS, self._sample.n_rows, n_outputs)

    def score(self, matrix: Matrix) -> np.ndarray:
        return self._sample.gram(matrix).T @ self.duals

    def coefficients(self, n_outputs: int) -> np.ndarray:
        return np.asarray(self._sample.stored().values.T @ self.duals.astype(np.float32)).T

    def combined(self, mix: np.ndarray) -> np.ndarray:
        duals = fill_panels(self.duals @ mix[:, None])
        weights = aligned_zeros((1, self._sample.n_columns, duals.shape[1]))
        self._sample.add(np.arange(self._sample.n_rows), duals, weights)
        return weights[0, :, 0]


Weights = PanelWeights | DualWeights


def _as_bytes(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables as multiples of one step per output, and the steps. Works in place."""
    steps = np.maximum(np.maximum(tables.max(axis=1), -tables.min(axis=1)) / 127, 1e-37)
    tables /= steps[:, None]
    multiples = np.rint(tables, out=aligned_zeros(tables.shape, np.int8), casting="unsafe")
    return multiples, steps.ravel()
