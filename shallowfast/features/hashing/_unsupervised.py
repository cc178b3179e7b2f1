"""The hash networks that need no labels."""

import numpy as np

from shallowfast import _core
from shallowfast._support.checks import check_integer, check_number
from shallowfast._support.parameters import parameters
from shallowfast.features.hashing._learners import (
    Directions,
    dct_filters,
    elm_directions,
    principal_directions,
    random_directions,
)
from shallowfast.features.hashing._network import HashNetwork
from shallowfast.features.hashing._stage import Stage

MAX_POOL_SIZE = 64


class PCANet(HashNetwork):
    """A hash network whose filters are the principal directions of patches (Chan et al. 2015).

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    filters_ : list of float32 arrays
        One ``(filters, channels, h, w)`` a stage.
    """

    def _learn(self, stage: Stage) -> Directions:
        return principal_directions(stage.moments())


class RandNet(HashNetwork):
    """A hash network with Gaussian random filters (Chan et al. 2015).

    Parameters
    ----------
    {parameters}
    """

    def _learn(self, stage: Stage) -> Directions:
        return random_directions(stage.n_filters, stage.space.dimensions, stage.rng)


@parameters(separable=True)
class DCTNet(HashNetwork):
    """A hash network with the lowest frequencies of the DCT as filters.

    Parameters
    ----------
    {parameters}
    """

    def _learn(self, stage: Stage) -> np.ndarray:
        return dct_filters(stage.space, stage.n_filters)[None]


@parameters(C=100.0, pool_size=2, n_patches=100_000)
class CFRELM(HashNetwork):
    """A hash network whose filters are those of an extreme learning machine autoencoder.

    Parameters
    ----------
    {parameters}
    C : float, default=100
        The inverse of the autoencoder's ridge.
    pool_size : int, default=2
        The last responses are max-pooled over windows of this size, at stride 1, before the hash.
    n_patches : int, default=100000
        The size of the sample that each stage learns from.
    """

    C: float
    pool_size: int
    n_patches: int

    def _learn(self, stage: Stage) -> Directions:
        check_integer("pool_size", self.pool_size, 1, MAX_POOL_SIZE)
        places = -(-check_integer("n_patches", self.n_patches) // stage.n_maps)
        patches = stage.sample(places).reshape(-1, stage.space.dimensions)
        return elm_directions(
            patches, stage.n_filters, check_number("C", self.C, positive=True), stage.rng
        )

    def _encode_into(self, pixels: np.ndarray, codes: np.ndarray, threads: int) -> None:
        super()._encode_into(pixels, codes, threads)
        _core.pool_codes(codes, self.pool_size, threads)
