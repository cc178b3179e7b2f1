"""The network that codes patches against a k-means or a random dictionary."""

import numpy as np

from shallowfast._linalg.kmeans import centroids, lines
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.parameters import parameters
from shallowfast._support.runtime import thread_count
from shallowfast.features.pooled._layer import Coding
from shallowfast.features.pooled._network import PooledNetwork

MAX_NEIGHBOURS = 32
_DEFAULT_ALPHAS = {"triangle": 0, "soft_threshold": 0.25, "vq": 0, "sparse": 1.0, "llc": 1e-4}


@parameters(n_patches=400_000, coding="triangle", dictionary="kmeans", alpha=None, n_neighbors=5)
class KMeansNet(PooledNetwork):
    """A pooled network on a dictionary of whitened patches (Coates, Lee and Ng 2011).

    Parameters
    ----------
    {parameters}
    coding : {"triangle", "soft_threshold", "vq", "sparse", "llc"}, default="triangle"
        How much nearer than the average each atom is; the positive and the negative part of its
        response beyond ``alpha``, as two maps; 1 for the nearest atom; the magnitudes of the
        lasso's coefficients (ScSPM); or the weights with which the nearest atoms rebuild the patch.
        The last two are published with ``pooling="max"``.
    dictionary : {"kmeans", "spherical", "random"}, default="kmeans"
        The patches' centroids; the lines through zero that they lie nearest, which suit the two
        signs of ``"soft_threshold"``; or some of the patches themselves.
    alpha : float, optional
        The threshold (0.25 by default), the lasso's penalty (1), or the ridge of ``"llc"`` as a
        share of the trace (1e-4).
    n_neighbors : int, default=5
        The atoms that ``"llc"`` uses for a patch.

    Attributes
    ----------
    {attributes}
    """

    coding: str
    dictionary: str
    alpha: float | None
    n_neighbors: int

    @property
    def _least_auto_cost(self) -> float:
        # Triangle codes are so correlated that their variance says little of the margin they need.
        return 8.0 if self.coding == "triangle" else 1.0

    def _coding(self) -> Coding:
        check_choice("dictionary", self.dictionary, ("kmeans", "spherical", "random"))
        name = check_choice("coding", self.coding, _DEFAULT_ALPHAS)
        alpha = _DEFAULT_ALPHAS[name]
        if self.alpha is not None:
            alpha = check_number("alpha", self.alpha, positive=name in ("sparse", "llc"))
        return Coding(
            name, alpha, check_integer("n_neighbors", self.n_neighbors, 1, MAX_NEIGHBOURS)
        )

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(patches) < count:
            raise ValueError(
                f"n_features={count} needs as many patches, but there are {len(patches)} "
                "sample(s). Lower n_features, raise n_patches, or pass more images."
            )
        atoms = patches[:count]
        if self.dictionary == "kmeans":
            atoms = centroids(patches, count, rng, thread_count(self.n_jobs), self.verbose)
        elif self.dictionary == "spherical":
            atoms = lines(patches, count, rng, thread_count(self.n_jobs))
        if self.coding in ("soft_threshold", "sparse"):
            atoms = atoms / np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-6)
        return atoms, np.zeros(count)
