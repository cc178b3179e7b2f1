"""The hash networks that need no labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shallowfast._data.images import Images
from shallowfast._linalg.histograms import BlockNorm
from shallowfast._support.checks import check_integer, check_number
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.hashing._learners import (
    Directions,
    dct_filters,
    elm_directions,
    principal_directions,
    random_directions,
)
from shallowfast.features.hashing._network import HashNetwork, MeanRemoval
from shallowfast.features.hashing._stage import Stage
from shallowfast.models import MAX_POOL_SIZE, HashModel


class PCANet(HashNetwork):
    """A hash network whose filters are the principal directions of patches (Chan et al. 2015).

    Parameters
    ----------
    n_filters : tuple of int, default=(8, 8)
        One entry per stage. The last is the number of bits in a code, at most 16.
    filter_size : int or tuple, default=5
        An int, or one entry per stage, each an int or ``(h, w)``.
    block_size : int or (h, w), optional
        Features are the counts of each code in blocks of this size.
    block_overlap : float, default=0.5
        The fraction of a block that it shares with the next.
    grid : (rows, columns), optional
        Blocks that divide an image of any size; counts are divided by the block's area. With
        neither ``block_size`` nor ``grid``, the blocks are a grid of 4×4.
    pyramid : tuple of int, optional
        Levels to max-pool the blocks into, such as ``(4, 2, 1)``.
    norm : {None, "l2", "hellinger", "tied_rank"}, default=None
        Applied to each block or pyramid cell.
    remove_mean : {"channel", "patch", None}
        Remove each channel's mean from a patch, one mean over all channels (which keeps colour),
        or none.
    separable : bool
        Use rank-one filters and the separable kernel.
    precision : {"float32", "int8"}, default="float32"
        ``"int8"`` convolves in 8-bit integers, and a classifier looks its weights up as bytes.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``; ``(1, -1)`` for signals.
    random_state : int, RandomState or None, default=0
        For the networks that draw numbers.
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars.
    """

    def _learn(self, stage: Stage) -> Directions:
        return principal_directions(stage.moments())


class RandNet(HashNetwork):
    """A hash network with Gaussian random filters (Chan et al. 2015).

    The parameters are those of `PCANet`.
    """

    def _learn(self, stage: Stage) -> Directions:
        return random_directions(stage.n_filters, stage.space.dimensions, stage.rng)


class DCTNet(HashNetwork):
    """A hash network with the lowest frequencies of the DCT as filters.

    The parameters are those of `PCANet`.
    """

    def __init__(
        self,
        n_filters: int | Sequence[int] = (8, 8),
        filter_size: FilterSizes = 5,
        block_size: Pair | None = None,
        block_overlap: float = 0.5,
        *,
        grid: Pair | None = None,
        pyramid: Sequence[int] | None = None,
        norm: BlockNorm = None,
        remove_mean: MeanRemoval = "channel",
        separable: bool = True,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, stage: Stage) -> np.ndarray:
        return dct_filters(stage.space, stage.n_filters)[None]


class CFRELM(HashNetwork):
    """A hash network whose filters are those of an extreme learning machine autoencoder.

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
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

    def __init__(
        self,
        n_filters: int | Sequence[int] = (8, 8),
        filter_size: FilterSizes = 5,
        block_size: Pair | None = None,
        block_overlap: float = 0.5,
        *,
        grid: Pair | None = None,
        pyramid: Sequence[int] | None = None,
        norm: BlockNorm = None,
        remove_mean: MeanRemoval = "channel",
        separable: bool = False,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        C: float = 100.0,
        pool_size: int = 2,
        n_patches: int = 100_000,
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, stage: Stage) -> Directions:
        places = -(-check_integer("n_patches", self.n_patches) // stage.n_maps)
        patches = stage.sample(places).reshape(-1, stage.space.dimensions)
        return elm_directions(
            patches, stage.n_filters, check_number("C", self.C, positive=True), stage.rng
        )

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> HashModel:
        pool_size = check_integer("pool_size", self.pool_size, 1, MAX_POOL_SIZE)
        return replace(super()._fit(images, y, unlabeled), pool_size=pool_size)
