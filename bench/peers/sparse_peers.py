"""The sparse solvers and classifiers, as one would write them on NumPy and SPAMS."""

from typing import Any

import numpy as np
from scipy import linalg


def unit(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def same_objective(
    Y: np.ndarray, D: np.ndarray, alpha: float, ours: Any, theirs: Any, rtol: float = 1e-5
) -> None:
    def objective(codes: Any) -> float:
        codes = codes.astype(np.float64)
        return float(((Y - codes @ D.astype(np.float64)) ** 2).sum() / 2 + alpha * abs(codes).sum())

    np.testing.assert_allclose(objective(ours), objective(theirs), rtol=rtol)


def low_rank_objective(Y: np.ndarray, lam: float, Z: np.ndarray) -> float:
    return np.linalg.norm(Z, "nuc") + lam * np.linalg.norm(Y - Z @ Y, axis=1).sum()


def spams_lasso(Y: np.ndarray, D: np.ndarray, alpha: float, threads: int) -> Any:
    """SPAMS runs in float64, as its float32 misses the minimum by up to 3%."""
    import spams

    Y, D = (np.ascontiguousarray(x, np.float64) for x in (Y, D))
    # The BLAS in its wheel does not know recent CPUs, so NumPy's makes the products.
    products = {"Q": (D @ D.T).T, "q": (Y @ D.T).T}
    return spams.lasso(Y.T, **products, lambda1=alpha, mode=2, numThreads=threads).T


def _best_classes(
    Y: np.ndarray, D: np.ndarray, labels: np.ndarray, A: np.ndarray, relative: bool = False
) -> np.ndarray:
    """Compare the classes' residuals, from inner products alone."""
    classes, targets, residuals = np.unique(labels), Y @ D.T, []
    for label in classes:
        own = np.flatnonzero(labels == label)
        atoms, codes = D[own], A[:, own]
        squares = 1 + np.vecdot(codes @ (atoms @ atoms.T) - 2 * targets[:, own], codes)
        residuals.append(squares / np.vecdot(codes, codes) if relative else squares)
    return classes[np.argmin(residuals, axis=0)]


def src(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, alpha: float, threads: int
) -> np.ndarray:
    D, Y = unit(train), unit(test)
    return _best_classes(Y, D, labels, spams_lasso(Y, D, alpha, threads).toarray())


def crc(train: np.ndarray, labels: np.ndarray, test: np.ndarray, alpha: float) -> np.ndarray:
    D, Y = unit(train), unit(test)
    short = (D if len(D) < D.shape[1] else D.T).astype(np.float64)
    system = short @ short.T + alpha * np.eye(len(short))
    projection = linalg.cho_solve(linalg.cho_factor(system), short).astype(D.dtype)
    codes = Y @ (projection.T if len(D) < D.shape[1] else projection)
    return _best_classes(Y, D, labels, codes, relative=True)


def inexact_alm(Y: np.ndarray, lam: float, mu: float = 0.3, tol: float = 1e-4) -> np.ndarray:
    """Algorithm 1 of Liu, Lin and Yu (2010) on an orthogonalised dictionary. Returns Z.

    The published penalty of 1e-6 and tolerance of 1e-8 take about 170 steps. The defaults here
    take far fewer, and still reach the minimum to 1e-3.
    """
    basis = np.linalg.qr(Y)[0]
    atoms = basis.T @ Y
    inverse = np.linalg.inv(atoms @ atoms.T + np.eye(len(atoms), dtype=Y.dtype))
    Z, copy_multipliers = np.zeros_like(basis), np.zeros_like(basis)
    E, multipliers = np.zeros_like(Y), np.zeros_like(Y)
    while True:
        U, s, Vt = np.linalg.svd(Z + copy_multipliers / mu, full_matrices=False)
        J = (U * np.maximum(s - 1 / mu, 0)) @ Vt
        Z = ((Y - E + multipliers / mu) @ atoms.T + J - copy_multipliers / mu) @ inverse
        unexplained = Y - Z @ atoms
        E = unexplained + multipliers / mu
        E *= np.maximum(1 - lam / mu / np.linalg.norm(E, axis=1, keepdims=True), 0)
        if max(np.abs(unexplained - E).max(), np.abs(Z - J).max()) < tol:
            return Z @ basis.T
        multipliers += mu * (unexplained - E)
        copy_multipliers += mu * (Z - J)
        mu *= 1.1


def fista(
    gram: np.ndarray,
    targets: np.ndarray,
    thresholds: np.ndarray | float,
    laplacian: np.ndarray | None = None,
    steps: int = 500,
) -> np.ndarray:
    """A fixed 500 steps are too few for our duality gap, but enough for the same predictions."""
    bound = np.linalg.eigvalsh(gram)[-1] + (0 if laplacian is None else 2 * laplacian.max())
    limits = np.asarray(thresholds / bound, gram.dtype)
    codes = ahead = np.zeros_like(targets)
    for step in range(steps):
        descent = targets - ahead @ gram
        if laplacian is not None:
            descent -= laplacian @ ahead
        moved = ahead + descent / bound
        moved -= moved.clip(-limits, limits)
        codes, ahead = moved, moved + step / (step + 3) * (moved - codes)
    return codes


def weighted_low_rank_src(
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    alpha: float,
    eta: float,
    lam: float,
    weighted: bool = True,
) -> np.ndarray:
    """Return the predictions of WeightedLowRankSRC, or of LowRankSRC, for one group."""
    D, Y, n = unit(train), unit(test), len(test)
    both = np.vstack([Y, D])
    gram, weights = both @ both.T, 1
    if weighted:
        members = labels[:, None] == np.unique(labels)
        mixes = fista(gram, gram[:n], alpha + 2 * np.eye(n, len(both))).clip(0)
        steps, exits = ((mixes[:, :n] + mixes[:, :n].T) / 2) ** 2, mixes[:, n:] ** 2 @ members
        system = np.diag(steps.sum(1) + exits.sum(1)) / 0.99 - steps
        arrivals = np.linalg.solve(system, exits) + 1e-3
        weights = arrivals.max(axis=1, keepdims=True) / arrivals @ members.T

    W = np.abs(inexact_alm(Y, lam))
    W += W.T
    W /= np.sqrt(np.outer(W.diagonal(), W.diagonal()))
    np.fill_diagonal(W, 0)
    strong = np.partition(W, -3, axis=1)[:, [-3]] <= W
    W *= 2 * eta * (strong & strong.T)
    A = fista(gram[n:, n:], gram[:n, n:], alpha * weights, np.diag(W.sum(axis=1)) - W)
    return _best_classes(Y, D, labels, A)
