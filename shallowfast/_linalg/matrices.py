"""Feature matrices as linear models see them: things to multiply by, which need not exist.

Weights are float32 ``(panels, features, classes per panel)``, so that one look-up fetches a
vector of classes. Scores and coefficients have one column for each class of each panel.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shallowfast import _core
from shallowfast._data.stacking import is_sparse
from shallowfast._linalg.histograms import Blocks, histogram_matrix
from shallowfast._support.ranges import split

# More rows per call would push a slab's partial sums out of the cache.
_ROWS_PER_CALL = 2048


def panel_shape(classes: int) -> tuple[int, int]:
    """Return the number of panels that hold so many classes, and their width."""
    width = 4 if classes <= 4 else 8 if classes <= 8 else 16
    return -(-classes // width), width


def fill_panels(values: np.ndarray, fill: float = 0) -> np.ndarray:
    """Pad one column per class to whole panels of float32."""
    padded = np.full((len(values), math.prod(panel_shape(values.shape[1]))), fill, np.float32)
    padded[:, : values.shape[1]] = values
    return padded


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + 64, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


class Matrix(ABC):
    n_rows: int
    n_columns: int
    n_bytes: float  # what it takes in memory
    threads: int

    @abstractmethod
    def score(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return ``X[rows] @ weights``."""

    @abstractmethod
    def add(self, rows: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add ``X[rows].T @ coefficients`` to the weights; return each class's squared change."""

    @abstractmethod
    def squared_norms(self) -> np.ndarray:
        """Return the squared norm of each row."""

    @abstractmethod
    def stored(self) -> "StoredMatrix":
        """Return the matrix with its entries in memory."""

    @abstractmethod
    def stored_bytes(self) -> float:
        """Return about what `stored` takes in memory."""


class CompiledMatrix(Matrix):
    def __init__(self, features: _core.Features, n_bytes: float, threads: int) -> None:
        self.features, self.n_bytes, self.threads = features, n_bytes, threads
        self.n_rows, self.n_columns = features.samples, features.columns

    def score(self, rows: np.ndarray, weights: np.ndarray, threads: int = 0) -> np.ndarray:
        threads = threads or self.threads
        if len(rows) <= _ROWS_PER_CALL:
            return self.features.score(rows, weights, threads)
        return np.concatenate(
            [self.score(x, weights, threads) for x in split(rows, _ROWS_PER_CALL)]
        )

    def add(self, rows: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.features.add(rows, coefficients, weights, self.threads)

    def squared_norms(self) -> np.ndarray:
        return self.features.squared_norms(self.threads)

    def gram(self, other: Matrix) -> np.ndarray:
        """Return ``self @ other.T`` on the other's threads, since a model may keep this matrix.

        It is scored with a panel of the other's rows as weights.
        """
        columns, weights = [], aligned_zeros((1, self.n_columns, 16))
        for rows in split(np.arange(other.n_rows), 16):
            other.add(rows, np.eye(len(rows), 16), weights)
            columns.append(
                self.score(np.arange(self.n_rows), weights, other.threads)[:, : len(rows)]
            )
            weights.fill(0)
        return np.hstack(columns)


class StoredMatrix(CompiledMatrix):
    """A dense array or a SciPy sparse matrix, which is converted to float32 if need be."""

    def __init__(self, values: Any, threads: int) -> None:
        features: _core.Features
        if is_sparse(values):
            from shallowfast._linalg.rows import as_rows, compiled_rows  # These import SciPy.

            values = as_rows("X", values, np.float32)
            features, n_bytes = compiled_rows(values, threads), 8 * values.nnz
        else:
            values = np.require(values, np.float32, ["C", "A"])
            features, n_bytes = _core.DenseFeatures(values), values.nbytes
        super().__init__(features, n_bytes, threads)
        self.values = values

    def stored(self) -> "StoredMatrix":
        return self

    def stored_bytes(self) -> float:
        return self.n_bytes

    def gram(self, other: Matrix, harmonic: bool = False) -> np.ndarray:
        """With ``harmonic``, both must be sparse and positive, and a product is ab / (a + b)."""
        from shallowfast._linalg.rows import sparse_kernel_pays

        other = other.stored()
        a, b = self.features, other.features
        if harmonic or sparse_kernel_pays(self.values, other.values):
            assert isinstance(a, _core.SparseFeatures)
            assert isinstance(b, _core.SparseFeatures)
            return a.gram(b, harmonic, other.threads)
        return _core.row_products(a, b, other.threads)


class ByteMatrix(CompiledMatrix):
    """A dense matrix of int8, each row in multiples of its own step."""

    def __init__(self, multiples: np.ndarray, steps: np.ndarray, threads: int) -> None:
        super().__init__(_core.ByteFeatures(multiples, steps), multiples.nbytes, threads)
        self.multiples, self.steps = multiples, steps

    def stored(self) -> StoredMatrix:
        return StoredMatrix(self.multiples * self.steps[:, None], self.threads)

    def stored_bytes(self) -> float:
        return 4 * self.n_bytes


class CodeMatrix(CompiledMatrix):
    """The block histograms of codes. If ``is_coarse``, their tables may be rounded to bytes."""

    def __init__(
        self, codes: np.ndarray, blocks: Blocks, bits: int, threads: int, is_coarse: bool = False
    ) -> None:
        self.codes, self.blocks, self.bits, self.is_coarse = codes, blocks, bits, is_coarse
        self.layout = blocks.layout(codes.shape[2], codes.shape[3], bits)
        self.plan = blocks.cell_plan(codes.shape[2], codes.shape[3], bits)
        super().__init__(_core.CodeFeatures(self.plan, codes, 0), codes.nbytes, threads)

    def stored(self) -> StoredMatrix:
        return StoredMatrix(histogram_matrix(self.codes, self.layout, self.threads), self.threads)

    def stored_bytes(self) -> float:
        sample = self.codes[:: -(-self.n_rows // 8)]
        return 8 * self.layout.piece_sizes(sample, self.threads).sum() * self.n_rows / len(sample)

    def table_bytes(self, weights: np.ndarray) -> int:
        """Return the size of what `fold` makes, or 0 if these histograms do not fold."""
        return weights.nbytes // self.layout.map_width * self.plan.table_rows

    def fold(self, weights: np.ndarray) -> np.ndarray:
        """Turn the weights of blocks into one table per cell, for `score_folded`."""
        tables = aligned_zeros(
            (len(weights), self.codes.shape[1] * self.plan.table_rows, weights.shape[2])
        )
        self.plan.fold(weights, self.codes.shape[1], tables, self.threads)
        return tables

    def score_folded(self, tables: np.ndarray) -> np.ndarray:
        """Return the scores of all rows under the weights that ``tables`` were folded from."""
        cells = _core.CodeFeatures(self.plan, self.codes, tables.itemsize)
        return cells.score(np.arange(self.n_rows), tables, self.threads)


class RecomputedMatrix(Matrix):
    """A matrix too large to keep in any form. ``compute(rows)`` makes the rows that are needed."""

    def __init__(
        self, compute: Callable[[np.ndarray], Matrix], n_rows: int, sample: Matrix, budget: float
    ) -> None:
        self.compute, self.n_rows, self.n_columns = compute, n_rows, sample.n_columns
        self.threads = sample.threads
        self.batch_size = max(1, min(_ROWS_PER_CALL, int(budget * sample.n_rows / sample.n_bytes)))
        self.n_bytes = self.batch_size * sample.n_bytes / sample.n_rows
        self._stored_bytes = sample.stored_bytes() * n_rows / sample.n_rows
        self._latest: tuple[np.ndarray, Matrix] | None = None

    def _batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Matrix]]:
        """Yield the rows in order, each run as its places in a matrix that holds it."""
        for run in split(rows, self.batch_size):
            # A solver's update follows its scores, on the same rows or some of them.
            if self._latest is None or not np.isin(run, self._latest[0]).all():
                self._latest = None
                self._latest = (ascending := np.unique(run)), self.compute(ascending)
            yield np.searchsorted(self._latest[0], run), self._latest[1]

    def score(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([batch.score(at, weights) for at, batch in self._batches(rows)])

    def add(self, rows: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(rows) <= self.batch_size:
            places, batch = next(self._batches(rows))
            return batch.add(places, coefficients, weights)
        change, done = aligned_zeros(weights.shape), 0
        for places, batch in self._batches(rows):
            batch.add(places, coefficients[done : done + len(places)], change)
            done += len(places)
        weights += change
        return np.einsum("pfc,pfc->pc", change, change, dtype=np.float64).ravel()

    def squared_norms(self) -> np.ndarray:
        batches = self._batches(np.arange(self.n_rows))
        return np.concatenate([batch.squared_norms()[at] for at, batch in batches])

    def stored(self) -> StoredMatrix:
        return self.compute(np.arange(self.n_rows)).stored()

    def stored_bytes(self) -> float:
        return self._stored_bytes
