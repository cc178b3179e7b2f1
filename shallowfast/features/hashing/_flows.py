"""The hash networks of two flows side by side, whose features are concatenated."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from shallowfast import _core
from shallowfast._data.images import Group, Images, check_images
from shallowfast._data.labels import check_labels
from shallowfast._linalg.moments import Moments, sum_patches
from shallowfast._support.checks import check_integer, check_number, check_pair
from shallowfast._support.parameters import parameters
from shallowfast.features.hashing._banks import make_banks, stacked_filters
from shallowfast.features.hashing._learners import (
    Directions,
    canonical_directions,
    centred_directions,
)
from shallowfast.features.hashing._network import HashNetwork
from shallowfast.features.hashing._stage import PatchMoments, Stage, maps_after
from shallowfast.features.hashing._subspaces import difference_directions
from shallowfast.features.hashing._supervised import class_subspaces

WAVELETS = ("coif1", "db2")
# Views and their maps are made this many pixels at a time.
_VIEW_AREA = 2**20


@dataclass
class Flow:
    """One of a network's cascades of filters, and the view of the image that it reads."""

    name: str
    filters_: list[np.ndarray]
    channels: tuple[int, int] | None = None  # the range that it reads; None for all
    low_pass: np.ndarray | None = None  # a 2-D filter that each channel goes through first

    def view(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        if self.channels is not None:
            pixels = pixels[..., slice(*self.channels)]
        if self.low_pass is None:
            return pixels
        planes = pixels.transpose(0, 3, 1, 2)
        each = planes.reshape(-1, *planes.shape[2:], 1)
        smooth = _core.correlate(each, [self.low_pass[None, None, None]], True, threads)
        return smooth.reshape(planes.shape).transpose(0, 2, 3, 1)


class FlowNetwork(HashNetwork):
    flows_: list[Flow]

    @property
    def _n_maps(self) -> int:
        return len(self.flows_) * super()._n_maps

    def _encode_into(self, pixels: np.ndarray, codes: np.ndarray, threads: int) -> None:
        maps = codes.shape[1] // len(self.flows_)
        for index, flow in enumerate(self.flows_):
            own = codes[:, index * maps : (index + 1) * maps]
            for rows, part in Images.of(pixels).batches(
                2**62 if flow.low_pass is None else _VIEW_AREA
            ):
                self._encode_flow(
                    flow.filters_, flow.view(part, threads), own[rows[0] : rows[-1] + 1], threads
                )


@parameters(remove_mean=None, n_shared=2, class_dimensions=None)
class DFSNet(FlowNetwork):
    """A semi-supervised hash network: a PCA flow beside a flow of generalised difference subspaces.

    The PCA flow learns from ``X_unlabeled``, or from ``X`` if there is none. Without ``y``, it is
    the only flow.

    Parameters
    ----------
    {parameters}
    n_shared : int, default=2
        The directions that the classes share most, which the supervised flow skips.
    class_dimensions : int, optional
        Of each class's subspace. The default is ``n_shared`` plus the stage's number of filters.

    Attributes
    ----------
    flows_ : list
        The PCA flow, then the supervised one, each with its ``filters_``.
    """

    n_shared: int
    class_dimensions: int | None

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None:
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
        self.flows_ = [
            Flow(
                "pca", self._learn_filters(unsupervised, lambda x: centred_directions(x.moments()))
            )
        ]
        if labels is not None:
            self.flows_.append(Flow("gds", self._learn_filters(first, learn_differences)))


@parameters(views="wavelets", ridge=0.01)
class CCANet(FlowNetwork):
    """A hash network on two views of each image, whose filters are their canonical directions.

    Parameters
    ----------
    {parameters}
    views : "wavelets" or (int, int), default="wavelets"
        The Coiflet and Daubechies low-pass versions of the image; or, for views of your own, the
        number of channels of each. ``X`` is then a tuple of the two arrays, or one array with the
        first view's channels before the second's.
    ridge : float, default=0.01
        Added to each view's scatter, as a share of its mean eigenvalue.

    Attributes
    ----------
    flows_ : list
        One for each view, each with its ``filters_``.
    """

    views: Any
    ridge: float

    def _as_samples(self, X: Any) -> Any:
        if isinstance(self.views, str) or not isinstance(X, tuple) or len(X) != 2:
            return X
        first, second = (check_images(view).single_array("A view") for view in X)
        if len(first) != len(second):
            raise ValueError(
                f"The views have {len(first)} and {len(second)} images. Pass two views of each."
            )
        if first.shape[1:3] != second.shape[1:3]:
            raise ValueError(
                f"The views' sizes are {first.shape[1:3]} and {second.shape[1:3]}. Resize one."
            )
        return np.concatenate([first, second], axis=3)

    def _make_flows(self, channels: int) -> list[Flow]:
        if isinstance(self.views, str) and self.views == "wavelets":
            import pywt

            taps = [np.array(pywt.Wavelet(name).dec_lo) for name in WAVELETS]
            return [
                Flow(name, [], (0, channels), np.outer(x, x).astype(np.float32))
                for name, x in zip(WAVELETS, taps, strict=True)
            ]
        first, second = check_pair('views, if not "wavelets",', self.views)
        if first + second != channels:
            raise ValueError(
                f"views={self.views!r} must add up to the images' {channels} channel(s)."
            )
        return [Flow("first", [], (0, first)), Flow("second", [], (first, channels))]

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None:
        ridge = check_number("ridge", self.ridge)
        flows = self._make_flows(images.channels)
        stages = []
        for flow in flows:
            own = tuple(
                Group(rows, x[..., slice(*flow.channels or ())]) for rows, x in images.groups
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
        self.flows_ = [
            replace(flow, filters_=stacked_filters(x))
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
