"""Every form of feature matrix multiplies as its dense equal does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import oracles
from shallowfast import _core
from shallowfast._linalg.histograms import Blocks
from shallowfast._linalg.matrices import (
    CodeMatrix,
    RecomputedMatrix,
    StoredMatrix,
    aligned_zeros,
    fill_panels,
    panel_shape,
)

LAYOUTS = {
    "tables": (8, (16, 18), {"block_size": (8, 6)}),
    "uneven cells": (4, (19, 15), {"block_size": (7, 5), "block_overlap": 0.6}),
    "wide tables": (9, (9, 12), {"block_size": (6, 6)}),
    "grid": (6, (11, 13), {"grid": (3, 4)}),
    "bands": (6, (290, 70), {"block_size": (10, 10)}),
    "large blocks": (3, (40, 40), {"grid": (2, 1)}),
    "pyramid": (5, (16, 16), {"block_size": (4, 4), "pyramid": (2, 1)}),
    "norm": (11, (8, 8), {"block_size": (4, 4), "norm": "hellinger"}),
}
FOLDING = ["tables", "uneven cells", "wide tables", "grid", "bands"]


def make(kind, rng, n=21):
    if kind in LAYOUTS:
        bits, size, options = LAYOUTS[kind]
        codes = rng.integers(0, 2**bits, (n, 2, *size)).astype(np.uint8 if bits <= 8 else np.uint16)
        defaults = {
            "block_size": None,
            "block_overlap": 0.5,
            "grid": None,
            "pyramid": None,
            "norm": None,
        }
        matrix = CodeMatrix(codes, Blocks.parse(**defaults | options), bits, 3)
        return matrix, oracles.histograms(codes, bits, **options)
    dense = rng.normal(size=(n, 1000)) * (rng.random((n, 1000)) < 0.2)
    dense[3] = 0
    if kind == "recomputed":
        sample = StoredMatrix(dense[:2], 1)
        return RecomputedMatrix(lambda rows: StoredMatrix(dense[rows], 1), n, sample, 20000), dense
    return StoredMatrix(dense if kind == "dense" else sparse.csr_array(dense), 3), dense


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", [*LAYOUTS, "dense", "sparse", "recomputed"])
@pytest.mark.parametrize("classes", [3, 7, 40])
def test_products(isa, rng, kind, classes):
    matrix, dense = make(kind, rng)
    panels, width = panel_shape(classes)
    weights = aligned_zeros((panels, matrix.n_columns, width))
    expected = np.zeros((matrix.n_columns, panels * width))
    for rows in (rng.permutation(21)[:19], np.array([4])):
        coefficients = fill_panels(rng.normal(size=(len(rows), classes)))
        change = dense[rows].T @ coefficients
        expected += change
        assert_close(matrix.add(rows, coefficients, weights), (change**2).sum(axis=0))
        assert_close(np.hstack(weights), expected)
        assert_close(matrix.score(rows, weights), dense[rows] @ expected)
    assert_close(matrix.squared_norms(), (dense**2).sum(axis=1))
    assert_close(matrix.stored().gram(matrix.stored()), dense @ dense.T)
    if kind in LAYOUTS:
        assert (matrix.table_bytes(weights) > 0) == (kind in FOLDING)
    if kind in FOLDING:
        assert_close(matrix.score_folded(matrix.fold(weights)), dense @ expected)


def test_more_panels_than_one_reading_serves(rng):
    matrix, dense = make("pyramid", rng)
    coefficients, weights = rng.normal(size=(21, 160)), aligned_zeros((10, matrix.n_columns, 16))
    matrix.add(np.arange(21), coefficients, weights)
    assert_close(matrix.score(np.arange(21), weights), dense @ dense.T @ coefficients)


def test_symmetric_gram_matrix(isa, rng):
    matrix, dense = make("sparse", rng, 50)
    assert_close(matrix.gram(matrix), dense @ dense.T)


def test_sparse_matrix_with_an_index_out_of_range():
    matrix = sparse.csr_matrix(np.eye(3, dtype=np.float32))
    matrix.indices[2] = 10**6
    with pytest.raises(ValueError, match="invalid column"):
        StoredMatrix(matrix, 1)


@pytest.mark.parametrize("width", [4, 8, 16])
def test_box_problem_meets_its_optimality_conditions(isa, rng, width):
    factors, gradient = rng.normal(size=(30, 11)), rng.normal(size=(30, 2 * width))
    curvature = rng.uniform(1, 2, gradient.shape)
    lower, upper = (
        -rng.uniform(0, 0.3, gradient.shape),
        rng.choice([0, 0.2, np.inf], gradient.shape),
    )
    squares = (factors**2).sum(axis=1)
    step = _core.solve_box(factors, squares, gradient, curvature, lower, upper, width, 0, 500, 0, 2)
    slope = gradient + curvature * step + factors @ (factors.T @ step)
    assert_allclose(np.clip(step - slope, lower, upper), step, atol=1e-3)
