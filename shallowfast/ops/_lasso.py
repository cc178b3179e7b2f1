"""The batched lasso and elastic net."""

from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from shallowfast._linalg.coding_problem import CodingProblem, gram_if_it_pays, graph_links
from shallowfast._linalg.coding_solvers import solve, warn_if_unsolved
from shallowfast._linalg.rows import (
    as_rows,
    energies,
    inner_products,
    real_array,
    rows_per_task,
    safe_to_square,
    working_dtype,
)
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.memory import require_memory
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks
from shallowfast._support.threads import thread_count
from shallowfast._support.types import MatrixLike
from shallowfast.ops._soft_threshold import BAD_WEIGHTS


def lasso(
    Y: MatrixLike,
    D: MatrixLike,
    alpha: float,
    weights: ArrayLike | None = None,
    *,
    ridge: float = 0.0,
    graph: "MatrixLike | None" = None,
    solver: Literal["auto", "active_set", "shrinkage"] = "auto",
    tol: float = 1e-6,
    max_iter: int = 10_000,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Code each signal y as the a that minimises ½‖y − aD‖² + alpha ‖p∘a‖₁ + ½ ridge ‖a‖².

    Parameters
    ----------
    Y : array or sparse matrix of shape (n_signals, n_features), or (n_features,)
    D : array or sparse matrix of shape (n_atoms, n_features)
        The atoms need not have unit norm, nor be independent.
    alpha : float
    weights : array of shape (n_atoms,) or (n_signals, n_atoms), optional
        The weights p, not negative. Zero leaves a coefficient unpenalised.
    ridge : float, default=0
        Above zero, this is the elastic net.
    graph : array or sparse matrix of shape (n_signals, n_signals), optional
        Weights W, not negative, that tie the signals' codes together. The summed objective gains
        ½ Σᵢⱼ Wᵢⱼ ‖aᵢ − aⱼ‖², which is tr(AᵀLA) for the Laplacian L of a symmetric W.
    solver : {"auto", "active_set", "shrinkage"}, default="auto"
        An active set is fastest for sparse codes, however correlated the atoms are. Accelerated
        shrinkage is fastest for dense codes under a ridge. "auto" starts with the first, and
        hands the second those signals whose codes grow dense.
    tol : float, default=1e-6
        A signal is solved when its duality gap is at most ``tol`` times its objective, or its
        optimality conditions hold to rounding error.
    max_iter : int, default=10_000
        The maximum number of gradients per signal. Reaching it raises a ``ConvergenceWarning``.
    n_jobs : int, optional

    Returns
    -------
    ndarray of shape (n_signals, n_atoms), or (n_atoms,)
        float32 if that holds the types of ``Y`` and ``D`` exactly, else float64.
    """
    signals, atoms = real_array("Y", Y, or_sparse=True), real_array("D", D, or_sparse=True)
    single, result_dtype = signals.ndim == 1, working_dtype(signals, atoms)
    signals = as_rows("Y", signals.reshape(1, -1) if single else signals, result_dtype)
    atoms = as_rows("D", atoms, result_dtype)
    if signals.shape[1] != atoms.shape[1] or 0 in atoms.shape:
        raise ValueError(
            "Y and D must have the same number of columns, and D must not be empty; their shapes "
            f"are {signals.shape} and {atoms.shape}."
        )
    alpha, ridge = check_number("alpha", alpha), check_number("ridge", ridge)
    tol, max_iter = check_number("tol", tol), check_integer("max_iter", max_iter)
    check_choice("solver", solver, ("auto", "active_set", "shrinkage"))
    signals, atoms = safe_to_square("Y", signals), safe_to_square("D", atoms)
    dtype = np.float64 if max(alpha, ridge) > 1e16 else working_dtype(signals, atoms)
    signals, atoms = signals.astype(dtype, copy=False), atoms.astype(dtype, copy=False)
    n, m, threads = signals.shape[0], atoms.shape[0], thread_count(n_jobs)
    require_memory(
        n * m * signals.dtype.itemsize * (1 if graph is None else 8),
        f"The codes of {n:,} signals on {m:,} atoms",
        "Code the signals in batches.",
    )
    penalties, links = _check_weights(weights, n, m, dtype), _check_graph(graph, n, dtype)
    if max(alpha * float(penalties.max(initial=1)), ridge) > float(np.finfo(dtype).max) ** 0.75:
        raise ValueError(f"alpha, weights or ridge is too large for {signals.dtype}.")
    wants_gram = solver != "shrinkage" or m < 2 * atoms.shape[1]
    gram = gram_if_it_pays(atoms, n, threads) if wants_gram else None
    codes = np.empty((n, m), result_dtype)

    def code(rows: slice) -> int:
        some = signals[rows]
        targets = inner_products(some, atoms, threads)
        part = penalties if len(penalties) == 1 else penalties[rows]
        problem = CodingProblem(atoms, gram, targets, energies(some), part, alpha, ridge, links)
        solution, unsolved = solve(problem, tol, max_iter, solver)
        if dtype != result_dtype and np.abs(solution).max() > np.finfo(result_dtype).max:
            raise ValueError("The codes are too large for float32. Pass Y as float64.")
        codes[rows] = solution
        return unsolved

    unsolved = map_tasks(
        code, even_slices(n, rows_per_task(n)) if links is None else [slice(n)], threads
    )
    warn_if_unsolved(sum(unsolved), n)
    return codes[0] if single else codes


def _check_weights(weights: Any, n: int, m: int, dtype: type[np.floating]) -> np.ndarray:
    if weights is None:
        return np.ones((1, m), dtype)
    array = real_array("weights", weights)
    if array.shape not in ((m,), (1, m), (n, m)):
        raise ValueError(f"weights must have shape ({m},) or ({n}, {m}), not {array.shape}.")
    if not 0 <= array.min(initial=0) <= array.max(initial=0) <= np.finfo(dtype).max:
        raise ValueError(BAD_WEIGHTS)
    return np.require(array.reshape(-1, m), dtype, ["A", "C"])


def _check_graph(graph: Any, n: int, dtype: type[np.floating]) -> Any:
    if graph is None:
        return None
    matrix = real_array("graph", graph, or_sparse=True)
    if matrix.shape != (n, n):
        raise ValueError(f"graph must have shape ({n}, {n}), not {matrix.shape}.")
    matrix = sp.csr_array(matrix, dtype=np.float64)
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError(f"The graph's {BAD_WEIGHTS}")
    if matrix.data.max(initial=0) > float(np.finfo(dtype).max) ** 0.5:
        raise ValueError(f"The graph's weights are too large for {np.dtype(dtype)}.")
    return graph_links(matrix.astype(dtype))
