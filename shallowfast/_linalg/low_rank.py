"""Low-rank representation, solved in the row space of the samples.

With the thin SVD Y = U diag(s) Vᵀ, the best Z is W Uᵀ for some W of U's shape, and E is
Q diag(s) Vᵀ with Q = U − W. What remains is

    min ‖W‖_* + lam Σᵢ ‖Qᵢ ∘ s‖    subject to    W + Q = U.

Both terms have an exact proximal map, and the constraint is perfectly conditioned, so the
augmented Lagrangian needs neither a third variable nor a linear solve.
"""

from typing import Any, NamedTuple

import numpy as np

from shallowfast._linalg.eigen import symmetric_eigen
from shallowfast._linalg.pca import thin_svd
from shallowfast._linalg.rows import (
    Rows,
    inner_products,
)
from shallowfast._support.tasks import checkpoint


class _Schedule(NamedTuple):
    penalty: float  # the first
    growth: float
    relaxation: float
    inner_steps: int


SCHEDULES = {
    "admm": _Schedule(penalty=1.5, growth=1, relaxation=1.6, inner_steps=1),
    "inexact_alm": _Schedule(penalty=0.1, growth=1.1, relaxation=1, inner_steps=1),
    "exact_alm": _Schedule(penalty=0.1, growth=2, relaxation=1, inner_steps=100),
}
# Beyond this the constraint holds long before the multipliers have settled.
_MAX_PENALTY = 8.0


def low_rank_factors(
    samples: Rows, lam: float, solver: str, tol: float, max_iter: int, threads: int = 1
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return W and U, with Z = W Uᵀ, and whether the solver converged."""
    exact_basis, singular_values = thin_svd(samples, threads)
    lam *= float(singular_values.max(initial=0))
    if lam * np.sqrt(len(exact_basis)) <= 1:  # the error's gradient cannot pay for any rank
        return np.zeros_like(exact_basis), exact_basis, True
    # Every matrix below has a norm near 1, so float32 will do unless lam magnifies its rounding.
    dtype: Any = np.float32 if max(lam, 100) * 1e-6 <= tol else np.float64
    basis, lam = exact_basis.astype(dtype, order="C"), min(lam, 1e100)
    scales = (singular_values / singular_values[0]).astype(dtype)

    penalty, growth, relaxation, inner_steps = SCHEDULES[solver]
    errors, multipliers = np.zeros_like(basis), np.zeros_like(basis)
    if solver == "admm":
        errors, multipliers = _squared_error_solution(basis, scales, lam)
    error_norms = np.zeros(len(basis), dtype)
    best, upper, lower = exact_basis, float(len(scales)), 0.0
    for iteration in range(max_iter):
        shifted = basis + multipliers / penalty
        for _ in range(inner_steps):
            checkpoint()
            before, target = errors, shifted - errors
            mixing, nuclear_norm = _shrink_singular_values(target, 1 / penalty, threads)
            relaxed = relaxation * mixing + (1 - relaxation) * (basis - errors)
            errors, error_norms = _shrink_rows(
                shifted - relaxed, scales, lam / penalty, error_norms
            )
            if inner_steps > 1 and _norm(errors - before) <= tol * _norm(basis) / penalty:
                break
        multipliers = penalty * (shifted - relaxed - errors)

        objective = nuclear_norm + lam * _row_norms((basis - mixing) * scales).sum()
        if objective < upper:
            best, upper = mixing, objective
        lower = max(lower, _dual_objective(penalty * (target - mixing), basis, scales, lam))
        if float(upper - lower) <= tol * float(upper):
            return best, exact_basis, True
        penalty = min(penalty * growth, _MAX_PENALTY)
        if growth == 1 and iteration % 5 == 4:
            penalty *= _rebalance(_norm(basis - mixing - errors), penalty * _norm(errors - before))
    return best, exact_basis, False


def _norm(matrix: np.ndarray) -> float:
    return float(np.linalg.norm(matrix))


def _row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(matrix, matrix))


def _rebalance(primal_residual: float, dual_residual: float) -> float:
    if primal_residual > 2 * dual_residual:
        return 2
    return 0.5 if dual_residual > 10 * primal_residual else 1


def _squared_error_solution(
    basis: np.ndarray, scales: np.ndarray, lam: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return Q and the multipliers if all errors were equally large, which has a closed form."""
    leverages, squares, error = basis * basis, scales * scales, 1.0
    for _ in range(20):
        shares = np.minimum(1, error / (lam * squares))
        error = max(float(np.sqrt(leverages @ (shares * shares * squares)).mean()), 1e-12)
    return basis * shares, basis * np.minimum(1, lam * squares / error)


def _shrink_singular_values(
    matrix: np.ndarray, threshold: float, threads: int
) -> tuple[np.ndarray, float]:
    """Return the nuclear norm's proximal map at a tall matrix, and the result's nuclear norm."""
    columns = matrix.T
    squares, vectors = symmetric_eigen(inner_products(columns, columns, threads))
    kept = np.count_nonzero(squares > threshold**2)
    values, vectors = np.sqrt(squares[:kept]), np.ascontiguousarray(vectors[:, :kept])
    left = inner_products(matrix, vectors.T, threads)
    left *= 1 - threshold / values
    return inner_products(left, vectors, threads), float((values - threshold).sum())


def _shrink_rows(
    matrix: np.ndarray, scales: np.ndarray, threshold: float, norms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the proximal map of threshold ‖q ∘ scales‖ at each row c, and those norms z.

    It is q = c z / (z + threshold scales²), so z solves ‖c scales / (z + threshold scales²)‖ = 1
    or is 0. The reciprocal of the left side is nearly linear in z, which suits Newton's method.
    """
    weighted, offsets = matrix * scales, threshold * scales * scales
    bounds = _row_norms(weighted) - offsets[0]  # from below; they also keep the ratios in range
    floors = np.maximum(bounds, np.maximum((np.abs(weighted) - offsets).max(axis=1), 0))
    norms, precision = np.maximum(norms, floors), np.sqrt(np.finfo(matrix.dtype).eps)
    for _ in range(50):
        denominators = norms[:, None] + offsets
        ratios = weighted / denominators
        sums, slopes = np.vecdot(ratios, ratios), np.vecdot(ratios, ratios / denominators)
        before = norms
        norms = np.maximum(norms + sums / np.where(slopes, slopes, 1) * (np.sqrt(sums) - 1), floors)
        norms[sums == 0] = 0
        if (np.abs(norms - before) <= precision * norms).all():
            break
    return matrix * (norms[:, None] / (norms[:, None] + offsets)), norms


def _dual_objective(
    multipliers: np.ndarray, basis: np.ndarray, scales: np.ndarray, lam: float
) -> float:
    """Bound the minimum from below, given multipliers whose spectral norm is at most 1.

    The dual also wants ‖row / scales‖ ≤ lam. Shortening a row cannot raise the spectral norm.
    """
    excess = np.maximum(_row_norms(multipliers / scales) / lam, 1)
    return float((np.vecdot(multipliers, basis) / excess).sum(dtype=np.float64))
