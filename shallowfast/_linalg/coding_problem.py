"""A batch of weighted elastic nets on one dictionary: its gradient and its duality gap."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from shallowfast._linalg import _active_set
from shallowfast._linalg.rows import Rows, energies, inner_products

MAX_GRAM_BYTES = 2**31


def gram_if_it_pays(atoms: Rows, n_signals: int, threads: int) -> np.ndarray | None:
    """Return the atoms' Gram matrix, unless an active set would be quicker without it."""
    m, width = atoms.shape
    # Each of about four rounds reads the atoms, then makes a small Gram matrix for each signal.
    per_round = 10 * m * width + n_signals * ((m + 128**2) * width + 2e7)
    if m * m * atoms.dtype.itemsize > MAX_GRAM_BYTES or m * m * width / 2 > 4 * per_round:
        return None
    return inner_products(atoms, atoms, threads)


def gram_among(atoms: Rows, gram: np.ndarray | None, chosen: np.ndarray) -> np.ndarray:
    if gram is not None:
        return gram.take(chosen, axis=0).take(chosen, axis=1)
    some = atoms[chosen]
    return inner_products(some, some)


def graph_links(graph: Any) -> Any:
    """Return the ``links`` that add ½ Σᵢⱼ graph[i, j] ‖aᵢ − aⱼ‖² to a CodingProblem."""
    upper = sp.triu(graph + graph.T, k=1, format="csr")
    return sp.csr_array(upper + upper.T) if upper.nnz else None


@dataclasses.dataclass(frozen=True)
class CodingProblem:
    """min ½‖Y − AD‖² + alpha ‖P∘A‖₁ + ½ ridge ‖A‖² + ½ tr(AᵀLA), L the Laplacian of ``links``.

    The signals Y appear only through their inner products.
    """

    atoms: Rows  # D
    gram: Any  # DDᵀ, or None where it is not worth its cost
    targets: np.ndarray  # YDᵀ
    energies: np.ndarray  # ‖y‖² of each signal
    weights: np.ndarray  # P: one row, or one per signal
    alpha: float
    ridge: float = 0.0
    links: Any = None  # symmetric CSR with an empty diagonal

    @functools.cached_property
    def norms(self) -> np.ndarray:
        squares = energies(self.atoms) if self.gram is None else self.gram.diagonal()
        return np.sqrt(squares, dtype=np.float64)

    @functools.cached_property
    def degrees(self) -> np.ndarray:
        if self.links is None:
            return np.zeros(len(self.targets))
        return self.links.sum(axis=1, dtype=np.float64)

    @functools.cached_property
    def components(self) -> np.ndarray:
        """Label the sets of signals that links join. Each is a problem of its own."""
        if self.links is None:
            return np.arange(len(self.targets))
        return connected_components(self.links, directed=False)[1]

    @property
    def precision(self) -> float:
        """The relative error to expect in an inner product."""
        return 1e-7 if self.targets.dtype == np.float32 else 1e-14

    def on_rows(self, rows: Any) -> Self:
        """Keep some of the signals, in whole components."""
        part = dataclasses.replace(
            self,
            targets=self.targets[rows],
            energies=self.energies[rows],
            weights=self.weights if len(self.weights) == 1 else self.weights[rows],
            links=None if self.links is None else self.links[rows][:, rows],
        )
        vars(part)["norms"] = self.norms  # already computed
        return part

    def on_atoms(self, chosen: np.ndarray) -> Self:
        """Keep some of the atoms, with their Gram matrix."""
        return dataclasses.replace(
            self,
            atoms=self.atoms[chosen],
            gram=gram_among(self.atoms, self.gram, chosen),
            targets=self.targets.take(chosen, axis=1),
            weights=self.weights.take(chosen, axis=1),
        )

    def times_gram(self, codes: np.ndarray) -> np.ndarray:
        if self.gram is not None and len(self.gram) < 2 * self.atoms.shape[1]:
            return codes @ self.gram
        if sp.issparse(self.atoms):
            return inner_products((sp.csr_array(codes) @ self.atoms).sorted_indices(), self.atoms)
        return (codes @ self.atoms) @ self.atoms.T

    def descent(self, codes: np.ndarray) -> np.ndarray:
        """Return minus the gradient of the squared error and the graph term."""
        result = self.times_gram(codes)
        np.subtract(self.targets, result, out=result)
        if self.links is not None:
            result += self.links @ codes - self.degrees.astype(codes.dtype)[:, None] * codes
        return result

    def is_solved(self, codes: np.ndarray, descent: np.ndarray, tol: float) -> np.ndarray:
        """Tell for each row whether its component's duality gap is within ``tol`` of its objective.

        Rounding error is not counted as a gap.
        """
        total = functools.partial(np.bincount, self.components)
        dtype = codes.dtype
        sizes, thresholds = np.abs(codes), self.alpha * self.weights
        norms = np.sqrt(self.norms**2 + self.ridge + self.degrees.max()).astype(dtype)
        reach = sizes @ norms
        noise = (4 * self.precision * (np.sqrt(self.energies) + reach)).astype(dtype)
        slopes = descent - self.ridge * codes if self.ridge else descent
        magnitudes = np.abs(slopes)
        magnitudes -= noise[:, None] * norms
        with np.errstate(over="ignore"):
            overshoots = (magnitudes / np.maximum(thresholds, np.finfo(dtype).tiny)).max(axis=1)
        alignments = np.vecdot(slopes, codes)
        losses = (self.energies - np.vecdot(self.targets, codes) - alignments) / 2
        losses, penalties = total(losses), total(np.vecdot(sizes, thresholds))
        worst = np.ones(len(losses))
        np.maximum.at(worst, self.components, overshoots)
        gaps = _active_set.duality_gaps(losses, penalties, total(alignments), 1 / worst)
        gaps -= total(noise * reach)
        if self.ridge:
            # A ridge bounds the gap by the squared distance to a subgradient, which shrinks faster.
            misfit = np.abs(slopes - thresholds * np.sign(codes)) - thresholds * (codes == 0)
            gaps = np.minimum(gaps, total(energies(misfit.clip(0))) / (2 * self.ridge))
        return (gaps <= tol * (losses + penalties))[self.components]
