"""A cheap model of the Gram matrix, Z Zᵀ + diag(residual), which scales a batch's steps."""

from dataclasses import dataclass

import numpy as np

from shallowfast._linalg.pca import gram_whitener
from shallowfast.classify.svm._design import Design

_RANK = 64
_SAMPLE_ROWS = 2048
_MAX_WEIGHT_BYTES = 2**28
_MAX_EXACT_COLUMNS = 256


@dataclass(frozen=True)
class Sketch:
    factors: np.ndarray  # Z, float32; its last column is the intercept's feature
    factor_squares: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, design: Design, rng: np.random.Generator) -> "Sketch":
        """Return the sketch of a design. A few dense features are their own factors."""
        factors = design.dense() if design.n_columns <= _MAX_EXACT_COLUMNS else None
        if factors is None:
            factors = _leading_components(design, rng)
        squares = np.einsum("ij,ij->i", factors, factors, dtype=np.float64)
        return cls(
            np.hstack([factors, np.ones((len(factors), 1))], dtype=np.float32),
            (squares + 1).astype(np.float32),
            np.maximum(design.squared_norms - squares, 0).astype(np.float32),
        )


def _leading_components(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Project the rows on the leading directions of a sample, found by a power iteration."""
    everything = np.arange(design.n_rows)
    sample = np.sort(
        rng.permutation(everything)[: min(_SAMPLE_ROWS, max(_RANK, design.n_rows // 8))]
    )
    at_once = 16 * max(1, _MAX_WEIGHT_BYTES // (64 * design.n_columns))

    def gram_times(rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        parts = np.split(vectors, range(at_once, _RANK, at_once), axis=1)
        return np.hstack([design.score(rows, design.weights_from(sample, x)) for x in parts])

    basis = np.zeros((len(sample), _RANK))
    orthonormal = np.linalg.qr(gram_times(sample, rng.standard_normal(basis.shape)))[0]
    basis[:, : orthonormal.shape[1]] = orthonormal
    products = gram_times(everything, basis)
    # The directions are X[sample]ᵀ basis, and this is their Gram matrix.
    return products @ gram_whitener(basis.T @ products[sample])
