"""The low-rank supervised classifiers, which code the samples of a call together."""

import dataclasses
from typing import Any, Literal

import numpy as np

from shallowfast._linalg.coding_problem import CodingProblem, graph_links
from shallowfast._linalg.coding_solvers import solve
from shallowfast._linalg.rows import Rows
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast.classify.sparse._grouping import content_groups
from shallowfast.classify.sparse._independent import SRC
from shallowfast.classify.sparse._supervision import distance_weights, low_rank_graph, walk_weights

MAX_GROUP_SIZE = 4096


class LowRankSRC(SRC):
    """SRC in which samples that a low-rank representation links get similar codes.

    Minimises ½‖Y − AD‖² + alpha ‖A‖₁ + eta tr(AᵀLA). L is the Laplacian of the strongest links in
    the low-rank representation of Y, the samples being classified.

    **A prediction depends on the other samples of its call**, though not on their order.

    Parameters
    ----------
    alpha : float, default=0.01
    eta : float, default=0.05
        The strength of the links. Zero gives :class:`SRC`.
    lam : float, default=5
        As in :func:`shallowfast.ops.low_rank_representation`.
    n_neighbors : int, default=3
        A link is kept if it is among this many strongest at both of its ends.
    group_size : int, default=512
        A larger call is split by content into groups of at most this many samples, up to 4,096.
    tol : float, default=1e-3
        The duality gap to stop at, relative to the objective.
    max_iter : int, default=10_000
    n_jobs : int, optional
    verbose : bool, default=False

    Attributes
    ----------
    classes_, atoms_, atom_classes_, gram_
        As in :class:`SRC`.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        eta: float = 0.05,
        lam: float = 5.0,
        n_neighbors: int = 3,
        group_size: int = 512,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(alpha, tol=tol, max_iter=max_iter, n_jobs=n_jobs, verbose=verbose)
        self.eta = eta
        self.lam = lam
        self.n_neighbors = n_neighbors
        self.group_size = group_size

    def _codes_jointly(self) -> bool:
        return True

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("eta", self.eta)
        check_number("lam", self.lam, positive=True)
        check_integer("n_neighbors", self.n_neighbors)
        check_integer("group_size", self.group_size, maximum=MAX_GROUP_SIZE)

    def _batches(self, samples: Rows, threads: int) -> tuple[list[Any], Any]:
        return content_groups(samples, self.group_size, threads)

    def _code(self, samples: Rows, problem: CodingProblem) -> tuple[np.ndarray, int]:
        count, converged = samples.shape[0], True
        if self.eta > 0 and count > 1:
            graph, converged = low_rank_graph(samples, self.lam, self.n_neighbors, self.max_iter)
            problem = dataclasses.replace(problem, links=graph_links(graph * float(self.eta)))
        codes, unsolved = solve(problem, self.tol, self.max_iter)
        return codes, unsolved if converged else count


class WeightedLowRankSRC(LowRankSRC):
    """Weighted sparse classification under low-rank supervision (Wu et al. 2018).

    :class:`LowRankSRC` with the penalty alpha ‖P∘A‖₁, where P grows as an atom gets further from
    the sample.

    **A prediction depends on the other samples of its call**, though not on their order.

    Parameters
    ----------
    alpha : float, default=0.01
    weights : {"walk", "distance"}, default="walk"
        How P measures distance. "walk" goes through the other samples: it is how rarely a random
        walk over similar samples ends in the atom's class. "distance" is the straight line.
    eta, lam, n_neighbors, group_size, tol, max_iter, n_jobs, verbose
        As in :class:`LowRankSRC`.

    Attributes
    ----------
    classes_, atoms_, atom_classes_, gram_
        As in :class:`SRC`.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        weights: Literal["walk", "distance"] = "walk",
        eta: float = 0.05,
        lam: float = 5.0,
        n_neighbors: int = 3,
        group_size: int = 512,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            alpha,
            eta=eta,
            lam=lam,
            n_neighbors=n_neighbors,
            group_size=group_size,
            tol=tol,
            max_iter=max_iter,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.weights = weights

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("weights", self.weights, ("walk", "distance"))

    def _code(self, samples: Rows, problem: CodingProblem) -> tuple[np.ndarray, int]:
        if self.weights == "walk":
            weights = walk_weights(samples, problem, self.atom_classes_, self.tol, self.max_iter)
        else:
            weights = distance_weights(problem)
        weights = np.ascontiguousarray(weights, dtype=samples.dtype)
        return super()._code(samples, dataclasses.replace(problem, weights=weights))
