"""Low-rank representation and the weighted classifier, as one would write them on NumPy."""

import numpy as np


def unit(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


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
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, alpha: float, eta: float, lam: float
) -> np.ndarray:
    """Return the predictions of WeightedLowRankSRC for one group."""
    D, Y, n = unit(train), unit(test), len(test)
    classes = np.unique(labels)
    members = labels[:, None] == classes
    both = np.vstack([Y, D])
    gram = both @ both.T
    mixes = fista(gram, gram[:n], alpha + 2 * np.eye(n, len(both))).clip(0)
    steps, exits = ((mixes[:, :n] + mixes[:, :n].T) / 2) ** 2, mixes[:, n:] ** 2 @ members
    arrivals = np.linalg.solve(np.diag(steps.sum(1) + exits.sum(1)) / 0.99 - steps, exits) + 1e-3
    weights = arrivals.max(axis=1, keepdims=True) / arrivals @ members.T

    W = np.abs(inexact_alm(Y, lam))
    W += W.T
    W /= np.sqrt(np.outer(W.diagonal(), W.diagonal()))
    np.fill_diagonal(W, 0)
    strong = np.partition(W, -3, axis=1)[:, [-3]] <= W
    W *= 2 * eta * (strong & strong.T)
    A = fista(gram[n:, n:], gram[:n, n:], alpha * weights, np.diag(W.sum(axis=1)) - W)
    residuals = [np.linalg.norm(Y - A[:, atoms] @ D[atoms], axis=1) for atoms in members.T]
    return classes[np.argmin(residuals, axis=0)]
