"""The convolutional denoising sparse autoencoder."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from shallowfast._data.images import Images
from shallowfast._support.checks import check_choice, check_integer, check_number, check_window
from shallowfast._support.progress import progress
from shallowfast._support.threads import thread_count
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.pooled._autoencoder import SLOPE, Penalties, train_encoder
from shallowfast.features.pooled._fixations import sample_by_saliency
from shallowfast.features.pooled._network import Norm, PooledNetwork, Pooling
from shallowfast.models import Coding, Symmetry


class CDSAE(PooledNetwork):
    """A pooled network whose filters are a denoising sparse autoencoder's.

    The autoencoder learns from salient patches, without labels. Its encoder is run over the image,
    and the maps go through local contrast normalisation and a centre-biased pyramid.

    The parameters that are not listed here are those of `KMeansNet`.

    Parameters
    ----------
    sampling : {"saliency", "random", "scattered"}, default="saliency"
        Where the first layer's patches come from: around points of high and low saliency, four to
        one; from anywhere; or one per image, made of the single pixels at such points.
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
    n_iter_ : int
        The most iterations that a layer took.
    """

    n_iter_: int
    sampling: str
    corruption: float
    sparsity: float
    sparsity_weight: float
    weight_decay: float
    lcn_window: int | None
    tol: float
    max_iter: int

    def __init__(
        self,
        n_features: int | Sequence[int] = 1200,
        filter_size: FilterSizes = 6,
        *,
        stride: Pair = 1,
        pyramid: Sequence[Pair] = (3, 2, 1),
        pooling: Pooling = "mean",
        center_bias: float | None = 0.5,
        sqrt: bool = False,
        norm: Norm = "l2",
        normalize_patches: bool = True,
        contrast_floor: float = 0.0025,
        whitening: float | None = 0.1,
        subsample: int = 2,
        n_components: int | None = 64,
        second_order: int | None = None,
        resolution: int | None = None,
        symmetry: Symmetry = None,
        precision: Precision = "float32",
        n_patches: int = 50_000,
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        sampling: Literal["saliency", "random", "scattered"] = "saliency",
        corruption: float = 0.5,
        sparsity: float = 0.02,
        sparsity_weight: float = 5.0,
        weight_decay: float = 0.003,
        lcn_window: int | None = 9,
        tol: float = 1e-3,
        max_iter: int = 400,
    ) -> None:
        self._keep_parameters(locals())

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
        self.n_iter_ = max(iterations, getattr(self, "n_iter_", 0))
        return encoder[:, :-1], encoder[:, -1]
