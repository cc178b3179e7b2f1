"""The convolutional denoising sparse autoencoder."""

from typing import Any

import numpy as np

from shallowfast._data.images import Images
from shallowfast._support.checks import check_choice, check_integer, check_number, check_window
from shallowfast._support.parameters import parameters
from shallowfast._support.progress import progress
from shallowfast._support.runtime import thread_count
from shallowfast.features.pooled._autoencoder import SLOPE, Penalties, train_encoder
from shallowfast.features.pooled._fixations import sample_by_saliency
from shallowfast.features.pooled._layer import Coding
from shallowfast.features.pooled._network import PooledNetwork


@parameters(
    n_features=1200,
    pyramid=(3, 2, 1),
    center_bias=0.5,
    norm="l2",
    n_patches=50_000,
    sampling="saliency",
    corruption=0.5,
    sparsity=0.02,
    sparsity_weight=5.0,
    weight_decay=0.003,
    lcn_window=9,
    tol=1e-3,
    max_iter=400,
)
class CDSAE(PooledNetwork):
    """A pooled network whose filters are a denoising sparse autoencoder's.

    The autoencoder learns from salient patches, without labels. Its encoder is run over the image,
    and the maps go through local contrast normalisation and a centre-biased pyramid.

    Parameters
    ----------
    {parameters}
    sampling : {"saliency", "random", "scattered"}, default="saliency"
        Where the first layer's patches come from: around points of high and low saliency, four to
        one; from anywhere; or one an image, made of the single pixels at such points.
    corruption : float, default=0.5
        The share of the autoencoder's inputs that is set to zero.
    sparsity, sparsity_weight : float, default=0.02 and 5
        The mean activation that units are drawn to, and the weight of that KL term.
    weight_decay : float, default=0.003
    lcn_window : odd int or None, default=9
        The window of the local contrast normalisation. None is off.
    tol : float, default=0.001
        L-BFGS stops when an iteration lowers the loss by less than this share.
    max_iter : int, default=400
        Stopping here warns.

    Attributes
    ----------
    {attributes}
    n_iter_ : int
        The most iterations that a layer took.
    """

    sampling: str
    corruption: float
    sparsity: float
    sparsity_weight: float
    weight_decay: float
    lcn_window: Any
    tol: float
    max_iter: int

    def _coding(self) -> Coding:
        check_choice("sampling", self.sampling, ("saliency", "random", "scattered"))
        for name in ("sparsity_weight", "weight_decay", "tol"):
            check_number(name, getattr(self, name))
        for name in ("corruption", "sparsity"):
            if check_number(name, getattr(self, name), positive=name == "sparsity") >= 1:
                raise ValueError(f"{name} must be below 1, not {getattr(self, name)!r}.")
        check_integer("max_iter", self.max_iter)
        window = 0 if self.lcn_window is None else check_window("lcn_window", self.lcn_window)
        return Coding("rectifier", SLOPE, contrast_window=window)

    def _sample(
        self, images: Images, size: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        if self.sampling == "random":
            return super()._sample(images, size, rng)
        scattered, threads = self.sampling == "scattered", thread_count(self.n_jobs)
        return sample_by_saliency(images, size, self.n_patches, scattered, rng, threads)

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        penalties = Penalties(self.weight_decay, self.sparsity, self.sparsity_weight)
        with progress("Training the autoencoder", None, self.verbose) as advance:
            encoder, iterations = train_encoder(
                patches,
                count,
                self.corruption,
                penalties,
                self.tol,
                self.max_iter,
                rng,
                thread_count(self.n_jobs),
                lambda: advance(1),
            )
        self.n_iter_: int = max(iterations, getattr(self, "n_iter_", 0))
        return encoder[:, :-1], encoder[:, -1]
