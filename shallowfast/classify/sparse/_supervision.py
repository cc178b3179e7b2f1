"""The graph between a group's samples, and each sample's weights on the atoms."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from shallowfast._linalg.coding_problem import CodingProblem
from shallowfast._linalg.coding_solvers import solve
from shallowfast._linalg.low_rank import low_rank_factors
from shallowfast._linalg.rows import Rows, inner_products, reciprocal

_LOW_RANK_TOL = 1e-2  # only the order and rough size of Z's largest entries matter
_WALK_SURVIVAL = 0.99  # ends the walks among samples that use no atom
_MIN_ARRIVAL = 1e-3  # caps the weights at about a thousand


def low_rank_graph(samples: Rows, lam: float, n_neighbors: int, max_iter: int) -> tuple[Any, bool]:
    """Return the strongest mutual links of (|Z| + |Z|ᵀ) / 2, and whether Z converged."""
    # float64 sees more of the spectrum. Wide histograms do not need it, and multiply slowly in it.
    is_histogram = sp.issparse(samples) and samples.shape[1] > 8 * samples.shape[0]
    source = samples if is_histogram else samples.astype(np.float64, copy=False)
    mixing, basis, solved = low_rank_factors(source, lam, "admm", _LOW_RANK_TOL, max_iter)
    affinity = np.abs(mixing.astype(samples.dtype) @ basis.astype(samples.dtype).T)
    affinity += affinity.T
    # With a unit diagonal, a link is a cosine, and typical samples do not take all the links.
    scales = reciprocal(np.sqrt(affinity.diagonal()))
    affinity *= np.outer(scales, scales)
    np.fill_diagonal(affinity, 0)
    k = min(n_neighbors, len(affinity))
    strong = affinity >= np.partition(affinity, -k, axis=1)[:, [-k]]
    return sp.csr_array(affinity * (strong & strong.T & (affinity > 1e-3))), solved


def distance_weights(problem: CodingProblem) -> np.ndarray:
    """Return each atom's distance from the sample, divided by that of the nearest atom."""
    squares = problem.energies[:, None] + problem.norms**2 - 2 * problem.targets
    distances = np.sqrt(squares.clip(1e-4))
    return distances / distances.min(axis=1, keepdims=True)


def walk_weights(
    samples: Rows, problem: CodingProblem, labels: np.ndarray, tol: float, max_iter: int
) -> np.ndarray:
    """Weigh an atom by how rarely a random walk from the sample ends in the atom's class.

    Each sample is coded on the atoms and the other samples together. The walk steps in proportion
    to the squares of the positive coefficients, and ends on an atom. So a sample far from every
    atom is still close to a class if a chain of similar samples leads there.
    """
    used = np.flatnonzero(solve(problem, tol, max_iter)[0].any(axis=0))
    if len(used) == 0:
        return problem.weights
    n, known = len(problem.targets), problem.on_atoms(used)
    targets = np.hstack([inner_products(samples, samples), known.targets])
    gram = np.vstack([targets, np.hstack([known.targets.T, known.gram])])
    penalties = np.ones_like(targets)
    np.fill_diagonal(penalties, 2 / problem.alpha)  # more than a sample could gain from itself
    joint = CodingProblem(gram, gram, targets, problem.energies, penalties, problem.alpha)
    codes = sp.csr_array(solve(joint, tol, max_iter)[0].clip(0), dtype=np.float64)

    steps = ((codes[:, :n] + codes[:, :n].T) / 2).power(2)
    classes = sp.eye_array(labels.max() + 1, format="csr")[labels[used]]
    exits = (codes[:, n:].power(2) @ classes).toarray()
    totals = (steps.sum(axis=1) + exits.sum(axis=1)) / _WALK_SURVIVAL
    arrivals = splu(sp.csc_array(sp.diags_array(totals + (totals == 0)) - steps)).solve(exits)
    arrivals += _MIN_ARRIVAL
    return (arrivals.max(axis=1, keepdims=True) / arrivals)[:, labels]
