"""SRC and CRC, which code each sample by itself."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from shallowfast._data.dask_arrays import blockwise
from shallowfast._linalg.coding_problem import CodingProblem
from shallowfast._linalg.coding_solvers import solve
from shallowfast._linalg.rows import Rows, dense, inner_products, rows_per_task, transposed
from shallowfast._support.checks import check_integer, check_number
from shallowfast._support.expect import expect_array
from shallowfast._support.ranges import even_slices
from shallowfast._support.types import SamplesLike
from shallowfast.classify.sparse._base import RepresentationClassifier

_BATCH_WORK = 2**25  # multiply-adds


class SRC(RepresentationClassifier):
    """Sparse representation classification (Wright et al. 2009).

    Each sample y, at unit norm, is coded on the training samples D by minimising
    ½‖y − aD‖² + alpha ‖a‖₁. The class whose coefficients leave the smallest residual wins.

    Parameters
    ----------
    alpha : float, default=0.01
        Larger values give sparser codes, and are faster.
    tol : float, default=1e-4
        The duality gap to stop at, relative to the objective.
    max_iter : int, default=1000
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    atoms_ : ndarray or CSR array of shape (n_training_samples, n_features)
    atom_classes_ : ndarray of shape (n_training_samples,)
        Indices into ``classes_``.
    gram_ : ndarray of shape (n_training_samples, n_training_samples), or None if too large
    """

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        tol: float = 1e-4,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        check_number("alpha", self.alpha, positive=True)
        check_number("tol", self.tol)
        check_integer("max_iter", self.max_iter)

    def _code(self, samples: Rows, problem: CodingProblem) -> tuple[np.ndarray, int]:
        return solve(problem, self.tol, self.max_iter)


class CRC(RepresentationClassifier):
    """Collaborative representation classification (Zhang, Yang and Feng 2011).

    Each sample y, at unit norm, is coded on the training samples D by minimising
    ‖y − aD‖² + alpha ‖a‖². A class's residual is divided by the norm of its coefficients.

    Parameters
    ----------
    alpha : float, default=0.02
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    classes_, atoms_, atom_classes_, gram_
        As in :class:`SRC`.
    projection_ : ndarray of shape (n_training_samples, n_features)
        Maps a sample to its coefficients. For sparse atoms with more features than samples it is
        square, and maps the sample's inner products with them.
    """

    projection_: np.ndarray

    def __init__(
        self, alpha: float = 0.02, *, n_jobs: int | None = None, verbose: bool = False
    ) -> None:
        self.alpha = alpha
        self.n_jobs = n_jobs
        self.verbose = verbose

    @blockwise
    def coefficients(self, X: SamplesLike) -> np.ndarray:
        """Return the codes of ``X`` at unit norm, dense, with a column for each atom."""
        return np.concatenate(self._map_batches(X, lambda _, codes: codes)[0])

    def _check_parameters(self) -> None:
        check_number("alpha", self.alpha, positive=True)

    def _check_state(self) -> None:
        super()._check_state()
        count, width = self.atoms_.shape
        dtype, width = (np.float64, count) if self._is_kernel_form() else (self.atoms_.dtype, width)
        expect_array("projection_", self.projection_, dtype, count, width)

    def _is_kernel_form(self) -> bool:
        return sp.issparse(self.atoms_) and self.atoms_.shape[0] < self.atoms_.shape[1]

    def _prepare(self, threads: int) -> None:
        # The condition number is about n_samples / alpha, too much to invert in float32.
        atoms = self.atoms_ if self._is_kernel_form() else self.atoms_.astype(np.float64)
        is_wide = atoms.shape[0] < atoms.shape[1]
        short = atoms if is_wide else transposed(atoms)
        system = inner_products(short, short, threads).astype(np.float64, copy=False)
        self.gram_ = system.astype(atoms.dtype) if self._is_kernel_form() else None
        system.flat[:: len(system) + 1] += self.alpha
        root, failed = scipy.linalg.lapack.dpotrf(system.T, overwrite_a=True)
        if failed:
            raise ValueError(f"alpha={self.alpha} is too small for samples that are so dependent.")
        inverse = scipy.linalg.lapack.dpotri(root, overwrite_c=True)[0]
        inverse += np.triu(inverse, 1).T
        if self._is_kernel_form():
            self.projection_ = inverse
        else:
            left, right = (inverse, dense(atoms).T) if is_wide else (atoms, inverse)
            self.projection_ = inner_products(left, right, threads).astype(self.atoms_.dtype)

    def _batches(self, samples: Rows, threads: int) -> tuple[list[Any], Any]:
        """With few atoms a row costs so little that the usual batch would be mostly overhead."""
        n = samples.shape[0]
        size = _BATCH_WORK // (self.atoms_.shape[0] * self.projection_.shape[1])
        return even_slices(n, max(size, rows_per_task(n))), slice(None)

    def _gram(self, n_samples: int, threads: int) -> np.ndarray | None:
        return self.gram_

    def _code(self, samples: Rows, problem: CodingProblem) -> tuple[np.ndarray, int]:
        source = problem.targets.astype(np.float64) if self._is_kernel_form() else samples
        return inner_products(source, self.projection_).astype(samples.dtype, copy=False), 0

    def _residuals(self, problem: CodingProblem, codes: np.ndarray) -> np.ndarray:
        sizes = np.sqrt(self._sum_by_class(codes * codes))
        return super()._residuals(problem, codes) / sizes.clip(1e-12)
