"""The convolutional kernel network on random cosine features."""

from collections.abc import Sequence

import numpy as np

from shallowfast._support.checks import check_number
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.pooled._network import Norm, PooledNetwork, Pooling
from shallowfast.models import Coding, Symmetry


class CosineCKN(PooledNetwork):
    """A convolutional kernel network (Mairal et al. 2014) with random Fourier features.

    Each filter ``w`` is Gaussian, and gives a whitened patch ``z`` the two maps
    ``‖z‖ cos(w·z/‖z‖)`` and ``‖z‖ sin(w·z/‖z‖)``. Their products approximate the patches' norms
    times a Gaussian kernel between their directions.

    The parameters that are not listed here are those of `KMeansNet`.

    Parameters
    ----------
    bandwidth : float, default=0.6
        The deviation of that kernel, at least 0.01.
    """

    bandwidth: float
    _learns_from_patches = False

    def __init__(
        self,
        n_features: int | Sequence[int] = 512,
        filter_size: FilterSizes = 5,
        *,
        stride: Pair = 1,
        pyramid: Sequence[Pair] = (3,),
        pooling: Pooling = "gaussian",
        center_bias: float | None = None,
        sqrt: bool = False,
        norm: Norm = "standard",
        normalize_patches: bool = False,
        contrast_floor: float = 0.0025,
        whitening: float | None = 0.001,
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
        bandwidth: float = 0.6,
    ) -> None:
        self._keep_parameters(locals())

    def _coding(self) -> Coding:
        if check_number("bandwidth", self.bandwidth) < 0.01:
            raise ValueError(f"bandwidth must be at least 0.01, not {self.bandwidth!r}.")
        return Coding("cosine")

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return rng.normal(0, 1 / self.bandwidth, (count, patches.shape[1])), np.zeros(count)
