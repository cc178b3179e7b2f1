"""The network that codes patches against a k-means or a random dictionary."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from shallowfast._linalg.kmeans import minibatch_kmeans, spherical_kmeans
from shallowfast._support.checks import check_choice, check_integer, check_number
from shallowfast._support.threads import thread_count
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.pooled._network import Norm, PooledNetwork, Pooling
from shallowfast.models import Coding, Symmetry

_DEFAULT_ALPHAS = {"triangle": 0, "soft_threshold": 0.25, "vq": 0, "sparse": 1.0, "llc": 1e-4}


class KMeansNet(PooledNetwork):
    """A pooled network on a dictionary of whitened patches (Coates, Lee and Ng 2011).

    Parameters
    ----------
    n_features : int or tuple of int
        The number of filters. A tuple stacks layers, one per entry.
    filter_size : int or tuple
        An int, or one entry per layer, each an int or ``(h, w)``. Images are not padded.
    stride : int or (rows, columns), default=1
        The step between the first layer's patches.
    pyramid : tuple of int or of (rows, columns)
        The levels that the last layer is pooled into.
    pooling : {"mean", "max", "gaussian"}
        As in `ops.pyramid_pool`.
    center_bias : float or None
        Weigh cells by a centred Gaussian of this deviation, as a share of the image's side.
    sqrt : bool
        Take the signed square root after each pooling.
    norm : {"l2", "standard", None}
        Scale each image's features to unit length, or each feature to zero mean and unit variance.
    normalize_patches : bool
        Remove each patch's mean and divide by its deviation.
    contrast_floor : float, default=0.0025
        Added to a patch's variance before that, as a share of the variance of all pixels.
    whitening : float or None
        The ridge of the patches' ZCA whitening, as a share of their mean variance. None is off.
    subsample : int, default=2
        Between layers, Gaussian pooling shrinks the maps by this factor,
    n_components : int or None, default=64
        and a PCA keeps at most this many of them.
    second_order : int, optional
        Reduce the last maps as between layers, take this many components of their 2×2 patches, and
        pool the products of all pairs of those.
    resolution : int, optional
        First resample each image to about this many pixels squared, keeping its aspect ratio.
    symmetry : {None, "mirror", "flips", "square"}, default=None
        Average the features over an image and its mirror image, over the four flips, or over all
        eight flips and quarter turns.
    precision : {"float32", "int8"}, default="float32"
        With ``"int8"``, a classifier keeps the features as bytes, in a quarter of the memory.
    n_patches : int
        The most patches that a layer learns from.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``; ``(1, -1)`` for signals.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars.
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
    normalize_exposure : bool, default=False
        Divide each image by its root mean square, so that exposure does not change the features.
    matrix_log : bool, default=False
        With ``second_order``, take the matrix logarithm of each cell's products, so that weak
        patterns count beside strong ones.
    stratify : bool, default=False
        Learn from only 24 to 48 labelled images, as many of a rare class as of a common one.
    """

    coding: Literal["triangle", "soft_threshold", "vq", "sparse", "llc"]
    dictionary: str
    alpha: float | None
    n_neighbors: int

    def __init__(
        self,
        n_features: int | Sequence[int] = 1600,
        filter_size: FilterSizes = 6,
        *,
        stride: Pair = 1,
        pyramid: Sequence[Pair] = (3,),
        pooling: Pooling = "mean",
        center_bias: float | None = None,
        sqrt: bool = False,
        norm: Norm = "standard",
        normalize_patches: bool = True,
        contrast_floor: float = 0.0025,
        whitening: float | None = 0.1,
        subsample: int = 2,
        n_components: int | None = 64,
        second_order: int | None = None,
        resolution: int | None = None,
        symmetry: Symmetry = None,
        precision: Precision = "float32",
        n_patches: int = 400_000,
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        coding: Literal["triangle", "soft_threshold", "vq", "sparse", "llc"] = "triangle",
        dictionary: Literal["kmeans", "spherical", "random"] = "kmeans",
        alpha: float | None = None,
        n_neighbors: int = 5,
        normalize_exposure: bool = False,
        matrix_log: bool = False,
        stratify: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _coding(self) -> Coding:
        check_choice("dictionary", self.dictionary, ("kmeans", "spherical", "random"))
        name = check_choice("coding", self.coding, _DEFAULT_ALPHAS)
        alpha = _DEFAULT_ALPHAS[name]
        if self.alpha is not None:
            alpha = check_number("alpha", self.alpha, positive=name in ("sparse", "llc"))
        return Coding(
            name,
            float(alpha),
            check_integer("n_neighbors", self.n_neighbors, 1, Coding.MAX_NEIGHBORS),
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
            atoms = minibatch_kmeans(patches, count, rng, thread_count(self.n_jobs), self.verbose)
        elif self.dictionary == "spherical":
            atoms = spherical_kmeans(patches, count, rng, thread_count(self.n_jobs))
        if self.coding in ("soft_threshold", "sparse"):
            atoms = atoms / np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-6)
        return atoms, np.zeros(count)
