"""The convolutional kernel network on random cosine features."""

import numpy as np

from shallowfast._support.checks import check_number
from shallowfast._support.parameters import parameters
from shallowfast.features.pooled._layer import Coding
from shallowfast.features.pooled._network import PooledNetwork


@parameters(
    n_features=512,
    filter_size=5,
    pooling="gaussian",
    normalize_patches=False,
    whitening=0.001,
    n_patches=50_000,
    bandwidth=0.6,
)
class CosineCKN(PooledNetwork):
    """A convolutional kernel network (Mairal et al. 2014) with random Fourier features.

    Each filter ``w`` is Gaussian, and gives a whitened patch ``z`` the two maps
    ``‖z‖ cos(w·z/‖z‖)`` and ``‖z‖ sin(w·z/‖z‖)``. Their products approximate the patches' norms
    times a Gaussian kernel between their directions.

    Parameters
    ----------
    {parameters}
    bandwidth : float, default=0.6
        The deviation of that kernel, at least 0.01.

    Attributes
    ----------
    {attributes}
    """

    bandwidth: float
    _learns_from_patches = False

    def _coding(self) -> Coding:
        if check_number("bandwidth", self.bandwidth) < 0.01:
            raise ValueError(f"bandwidth must be at least 0.01, not {self.bandwidth!r}.")
        return Coding("cosine")

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return rng.normal(0, 1 / self.bandwidth, (count, patches.shape[1])), np.zeros(count)
