"""What the representation classifiers share: the dictionary, batching and class residuals."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from shallowfast._base.decision import ScoringClassifier, scores_from_distances
from shallowfast._base.estimator import all_or_nothing
from shallowfast._base.vectors import VectorEstimator
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.stacking import stack
from shallowfast._linalg.coding_problem import (
    MAX_GRAM_BYTES,
    CodingProblem,
    gram_among,
    gram_if_it_pays,
)
from shallowfast._linalg.coding_solvers import warn_if_unsolved
from shallowfast._linalg.rows import (
    Rows,
    energies,
    inner_products,
    rows_per_task,
    unit_rows,
)
from shallowfast._support.blas import serial_blas
from shallowfast._support.expect import (
    FLOATS,
    expect,
    expect_array,
    expect_classes,
    expect_indices,
    expect_inputs,
)
from shallowfast._support.progress import progress
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks
from shallowfast._support.threads import thread_count
from shallowfast._support.types import SamplesLike

# Dense atoms are quick to multiply again, so a larger Gram matrix is not worth keeping.
_KEPT_GRAM_BYTES = 2**28


class RepresentationClassifier(ScoringClassifier, VectorEstimator):
    """Codes samples on the training set, and picks the class whose atoms explain each best.

    A class's score is minus its residual.
    """

    atoms_: np.ndarray | sp.csr_array
    atom_classes_: np.ndarray
    gram_: np.ndarray | None
    alpha: float
    n_jobs: int | None
    verbose: bool

    def _check_parameters(self) -> None:
        raise NotImplementedError

    def _code(self, samples: Rows, problem: CodingProblem) -> tuple[np.ndarray, int]:
        """Return one batch's coefficients, and the number of samples that did not converge."""
        raise NotImplementedError

    @all_or_nothing
    def fit(self, X: SamplesLike, y: ArrayLike) -> Self:
        """Keep the samples, at unit norm, as the dictionary.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, ...)
            Images are flattened.
        y : array of shape (n_samples,)
        """
        self._check_parameters()
        threads = thread_count(self.n_jobs)
        rows, self.classes_, self.atom_classes_ = self._labelled_rows(X, y)
        self.atoms_ = unit_rows(rows)
        with serial_blas():
            self._prepare(threads)
        return self

    @blockwise
    def coefficients(self, X: SamplesLike) -> sp.csr_matrix:
        """Return the codes of ``X`` at unit norm, as CSR with a column for each atom."""
        parts, rows = self._map_batches(X, lambda _, codes: sp.csr_matrix(codes))
        return stack(parts)[rows]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn checks the score on blobs in a plane, which any two atoms span.
        tags.classifier_tags.poor_score = True
        return tags

    def _check_state(self) -> None:
        self._check_parameters()
        atoms, gram, width = self.atoms_, self.gram_, expect_inputs(self)
        count, _ = expect_array("atoms_", atoms, FLOATS, None, width, or_sparse=True)
        expect_indices("atom_classes_", self.atom_classes_, count, expect_classes(self))
        _expect_cosines("atoms_", atoms.data if sp.issparse(atoms) else atoms)
        if gram is not None:
            expect_array("gram_", gram, atoms.dtype, count, count)
            _expect_cosines("gram_", gram)
            # The solvers diverge on another matrix. A product with random signs detects one.
            signs = np.random.default_rng(0).choice([-1, 1], count).astype(atoms.dtype)
            errors = gram @ signs - atoms @ (signs @ atoms)
            expect(np.abs(errors).max() < 0.02 * count**0.5, "gram_ is not that of atoms_")

    def _prepare(self, threads: int) -> None:
        atoms = self.atoms_
        budget = MAX_GRAM_BYTES if sp.issparse(atoms) else _KEPT_GRAM_BYTES
        fits = atoms.shape[0] ** 2 * atoms.dtype.itemsize <= budget
        self.gram_ = inner_products(atoms, atoms, threads) if fits else None

    def _gram(self, n_samples: int, threads: int) -> np.ndarray | None:
        if self.gram_ is not None:
            return self.gram_
        return gram_if_it_pays(self.atoms_, n_samples, threads)

    def _batches(self, samples: Rows, threads: int) -> tuple[list[Any], Any]:
        """Return the rows of each batch, and where each sample is in their concatenation."""
        return even_slices(samples.shape[0], rows_per_task(samples.shape[0])), slice(None)

    def _map_batches(
        self, X: Any, finish: Callable[[CodingProblem, np.ndarray], Any]
    ) -> tuple[list[Any], Any]:
        samples = unit_rows(self._new_rows(X)).astype(self.atoms_.dtype, copy=False)
        self._check_parameters()
        threads = thread_count(self.n_jobs)
        weights = np.ones((1, len(self.atom_classes_)), samples.dtype)
        with serial_blas():
            batches, rows = self._batches(samples, threads)
        gram = self._gram(samples.shape[0], threads)

        def run(batch: Any) -> tuple[Any, int]:
            some = samples[batch]
            targets = inner_products(some, self.atoms_, threads)
            problem = CodingProblem(self.atoms_, gram, targets, energies(some), weights, self.alpha)
            codes, unsolved = self._code(some, problem)
            advance(1)
            return finish(problem, codes), unsolved

        with progress("Coding", len(batches), self.verbose) as advance:
            parts, unsolved = zip(*map_tasks(run, batches, threads), strict=True)
        warn_if_unsolved(sum(unsolved), samples.shape[0])
        return list(parts), rows

    def _scores(self, X: Any) -> np.ndarray:
        parts, rows = self._map_batches(X, self._residuals)
        return scores_from_distances(np.concatenate(parts)[rows])

    def _residuals(self, problem: CodingProblem, codes: np.ndarray) -> np.ndarray:
        """Return ‖y − a_c D_c‖ for each class c, from ‖y‖² − 2 a_c·(D_c y) + ‖a_c D_c‖²."""
        squares = problem.energies[:, None] - 2 * self._sum_by_class(codes * problem.targets)
        used = np.flatnonzero(codes.any(axis=0))
        used = used[np.argsort(self.atom_classes_[used], kind="stable")]
        present, starts = np.unique(self.atom_classes_[used], return_index=True)
        for label, members in zip(present, np.split(used, starts)[1:], strict=True):
            squares[:, label] += _fit_energies(problem, codes[:, members], members)
        return np.sqrt(squares.clip(0))

    def _sum_by_class(self, values: np.ndarray) -> np.ndarray:
        """Add up the columns of each class's atoms."""
        count = len(self.atom_classes_)
        entries = np.ones(count, values.dtype), self.atom_classes_, np.arange(count + 1)
        return values @ sp.csr_array(entries, shape=(count, len(self.classes_)))


def _fit_energies(problem: CodingProblem, codes: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the squared norms of ``codes @ atoms[members]``, by the cheaper route."""
    atoms, gram = problem.atoms, problem.gram
    if len(members) < atoms.shape[1] and (gram is not None or len(members) < len(codes)):
        return np.vecdot(codes @ gram_among(atoms, gram, members), codes)
    return energies((sp.csr_array(codes) if sp.issparse(atoms) else codes) @ atoms[members])


def _expect_cosines(name: str, values: Any) -> None:
    peak = max(-values.min(initial=0), values.max(initial=0))
    expect(peak < 1.01, f"{name} must come from vectors of unit norm")
