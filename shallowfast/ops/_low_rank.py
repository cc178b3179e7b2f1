"""Low-rank representation, as a checked function."""

from typing import Literal

import numpy as np

from shallowfast._linalg.coding_solvers import warn_of_no_convergence
from shallowfast._linalg.low_rank import SCHEDULES, low_rank_factors
from shallowfast._linalg.rows import (
    as_rows,
    dense,
    inner_products,
    real_array,
    safe_to_square,
    transposed,
    working_dtype,
)
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.memory import require_memory
from shallowfast._support.threads import thread_count
from shallowfast._support.types import MatrixLike


def low_rank_representation(
    Y: MatrixLike,
    lam: float = 1.0,
    *,
    solver: Literal["admm", "inexact_alm", "exact_alm"] = "admm",
    tol: float = 1e-3,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Write the samples as a low-rank mix of themselves, plus errors confined to a few of them.

    Minimises ‖Z‖_* + lam Σᵢ ‖Eᵢ‖ subject to Y = ZY + E (Liu, Lin and Yu 2010).

    Parameters
    ----------
    Y : array or sparse matrix of shape (n_samples, n_features)
    lam : float, default=1
        The price of error, for rows of about unit norm. The rank of Z grows with it.
    solver : {"admm", "inexact_alm", "exact_alm"}, default="admm"
        All three reach the same minimum. "admm" starts near it and takes about ten steps.
    tol : float, default=1e-3
        The duality gap to stop at, relative to the objective.
    max_iter : int, default=1000
        Reaching it raises a ``ConvergenceWarning``.
    n_jobs : int, optional

    Returns
    -------
    Z : ndarray of shape (n_samples, n_samples)
    E : ndarray of shape (n_samples, n_features)
        Both are float32 if that holds the type of ``Y`` exactly, else float64.
    """
    array = real_array("Y", Y, or_sparse=True)
    samples = as_rows("Y", array, working_dtype(array))
    if 0 in samples.shape:
        raise ValueError(f"Y must not be empty; its shape is {samples.shape}.")
    lam, tol = check_number("lam", lam, positive=True), check_number("tol", tol)
    check_choice("solver", solver, SCHEDULES)
    max_iter, threads = check_integer("max_iter", max_iter), thread_count(n_jobs)
    n, width = samples.shape
    require_memory(
        n * (samples.dtype.itemsize * (n + width) + 8 * (width + 10 * min(n, width))),
        f"The low-rank representation of {n:,} samples",
        "Split them into groups.",
    )
    dtype, samples = samples.dtype, safe_to_square("Y", samples)
    with serial_blas():
        doubles = samples.astype(np.float64, copy=False)  # a Gram matrix halves the digits
        mixing, basis, solved = low_rank_factors(doubles, lam, solver, tol, max_iter, threads)
        mixing, basis = mixing.astype(samples.dtype), basis.astype(samples.dtype)
        fitted = inner_products(
            mixing, inner_products(transposed(samples), basis.T, threads), threads
        )
    if not solved:
        warn_of_no_convergence("The low-rank representation did not converge.")
    errors = np.subtract(dense(samples), fitted, out=fitted).astype(dtype, copy=False)
    return inner_products(mixing, basis, threads).astype(dtype, copy=False), errors
