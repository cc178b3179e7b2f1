"""The hash networks of two flows side by side, whose features are concatenated."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import linalg

from shallowfast._data.images import Batch, Images
from shallowfast._data.labels import check_labels
from shallowfast._linalg.histograms import BlockNorm
from shallowfast._linalg.moments import Moments, sum_patches
from shallowfast._support.checks import check_integer, check_number, check_pair
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.hashing._banks import make_banks, stacked_filters
from shallowfast.features.hashing._learners import (
    Directions,
    canonical_directions,
    centred_directions,
)
from shallowfast.features.hashing._network import HashNetwork, MeanRemoval
from shallowfast.features.hashing._stage import PatchMoments, Stage, maps_after
from shallowfast.features.hashing._subspaces import difference_directions
from shallowfast.features.hashing._supervised import class_subspaces
from shallowfast.models import Flow

WAVELETS = ("coif1", "db2")
# Views and their maps are made this many pixels at a time.
_VIEW_AREA = 2**20


class FlowNetwork(HashNetwork):
    """A hash network with several cascades of filters, whose maps follow one another."""

    @property
    def flows_(self) -> tuple[Flow, ...]:
        """The cascades, each with its ``name`` and its ``filters_``."""
        return self.model_.flows


class DFSNet(FlowNetwork):
    """A semi-supervised hash network: a PCA flow beside a flow of generalised difference subspaces.

    The PCA flow learns from ``X_unlabeled``, or from ``X`` if there is none. Without ``y``, it is
    the only flow.

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
    n_shared : int, default=2
        The directions that the classes share most, which the supervised flow skips.
    class_dimensions : int, optional
        Of each class's subspace. The default is ``n_shared`` plus the stage's number of filters.

    Attributes
    ----------
    flows_ : tuple
        The PCA flow, then the supervised one, each with its ``filters_``.
    """

    n_shared: int
    class_dimensions: int | None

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
        remove_mean: MeanRemoval = None,
        separable: bool = False,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        n_shared: int = 2,
        class_dimensions: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _learn_flows(self, images: Images, y: Any, unlabeled: Images | None) -> list[Flow]:
        shared = check_integer("n_shared", self.n_shared, 0)
        labels = None if y is None else check_labels(y, len(images), "DFSNet")[1]
        first = self._first_stage(images, labels)

        def learn_differences(stage: Stage) -> Directions:
            subspaces = class_subspaces(stage, self.class_dimensions, shared + stage.n_filters)
            return difference_directions(subspaces, stage.n_filters, shared)

        if unlabeled is None:
            unlabeled = images
        elif labels is None:
            unlabeled = images + unlabeled
        unsupervised = replace(first, images=unlabeled, labels=None)
        flows = [self._learn_flow("pca", unsupervised, lambda x: centred_directions(x.moments()))]
        if labels is not None:
            flows.append(self._learn_flow("gds", first, learn_differences))
        return flows


class CCANet(FlowNetwork):
    """A hash network on two views of each image, whose filters are their canonical directions.

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
    views : "wavelets" or (int, int), default="wavelets"
        The Coiflet and Daubechies low-pass versions of the image; or, for views of your own, the
        number of channels of each. ``X`` is then a tuple of the two arrays, or one array with the
        first view's channels before the second's.
    ridge : float, default=0.01
        Added to each view's scatter, as a share of its mean eigenvalue.

    Attributes
    ----------
    flows_ : tuple
        One for each view, each with its ``filters_``.
    """

    views: Literal["wavelets"] | tuple[int, int]
    ridge: float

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
        views: Literal["wavelets"] | tuple[int, int] = "wavelets",
        ridge: float = 0.01,
    ) -> None:
        self._keep_parameters(locals())

    def _takes_two_views(self) -> bool:
        return not isinstance(self.views, str)

    def _make_flows(self, channels: int) -> list[Flow]:
        if isinstance(self.views, str) and self.views == "wavelets":
            import pywt

            taps = [np.array(pywt.Wavelet(name).dec_lo) for name in WAVELETS]
            return [
                Flow(name, (), (0, channels), np.outer(x, x).astype(np.float32))
                for name, x in zip(WAVELETS, taps, strict=True)
            ]
        first, second = check_pair('views, if not "wavelets",', self.views)
        if first + second != channels:
            raise ValueError(
                f"views={self.views!r} must add up to the images' {channels} channel(s)."
            )
        return [Flow("first", (), (0, first)), Flow("second", (), (first, channels))]

    def _learn_flows(self, images: Images, y: Any, unlabeled: Images | None) -> list[Flow]:
        ridge = check_number("ridge", self.ridge)
        flows = self._make_flows(images.channels)
        stages = []
        for flow in flows:
            own = tuple(
                Batch(rows, x[..., slice(*flow.channels or ())]) for rows, x in images.groups
            )
            stages.append(self._first_stage(Images(own), None))
        if unlabeled is not None:
            images = images + unlabeled
        while not stages[0].is_past_the_last:
            moments = _paired_moments(images, flows, stages)
            pairs = canonical_directions(moments, stages[0].space.dimensions, ridge)
            stages = [
                x.followed_by(make_banks(own, x, "CCANet"))
                for x, own in zip(stages, pairs, strict=True)
            ]
        return [
            replace(flow, filters_=tuple(stacked_filters(x)))
            for flow, x in zip(flows, stages, strict=True)
        ]


def _paired_moments(images: Images, flows: list[Flow], stages: list[Stage]) -> PatchMoments:
    """Return the moments of both views' patches at the same place of corresponding maps."""
    size, threads = stages[0].space.shape[1:], stages[0].threads
    images.require_size(size, "a filter", "a smaller filter_size")
    cascades = [(flow, x.earlier) for flow, x in zip(flows, stages, strict=True)]
    moments = functools.partial(_paired_moments_of_batch, cascades, stages[0].separable, size)
    (total,) = images.sums(moments, _VIEW_AREA / stages[0].n_maps, [None], threads)
    return PatchMoments.of(total, linalg.block_diag(*(x.space.basis for x in stages)))


def _paired_moments_of_batch(
    cascades: list[tuple[Flow, tuple[np.ndarray, ...]]],
    separable: bool,
    size: tuple[int, int],
    pixels: np.ndarray,
    threads: int,
) -> Moments:
    maps = [maps_after(x, separable, flow.view(pixels, threads), threads) for flow, x in cascades]
    planes = np.concatenate([np.moveaxis(x, 4, 2) for x in maps], axis=2)
    paired = Images.of(np.moveaxis(planes.reshape(-1, *planes.shape[2:]), 1, 3))
    return next(sum_patches(paired, [None], [], False, size, False, threads))
