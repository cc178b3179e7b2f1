"""The hash networks that learn from labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shallowfast._data.images import Images
from shallowfast._linalg.histograms import BlockNorm
from shallowfast._support.checks import check_integer, check_number
from shallowfast._support.types import FilterSizes, Pair, Precision, Seed
from shallowfast.features.hashing._learners import (
    Directions,
    discriminant_directions,
    pls_directions,
    principal_directions,
)
from shallowfast.features.hashing._network import HashNetwork, MeanRemoval
from shallowfast.features.hashing._stage import Stage
from shallowfast.features.hashing._subspaces import dcc_directions, orthogonalising_directions

_SUMMED_AREA = 2**20


def class_subspaces(stage: Stage, dimensions: int | None, needed: int) -> list[np.ndarray]:
    """Return the leading directions of each class's patches, by default as many as are needed."""
    if dimensions is None:
        # Subspaces that fill the space are all the same.
        dimensions = max(1, min(needed, stage.space.dimensions - 1))
    dimensions = check_integer("class_dimensions", dimensions)
    each = stage.moments_of_each(stage.classes())
    return [principal_directions(moments, dimensions).vectors for moments in each]


def pls_banks(stage: Stage) -> list[Directions]:
    """Return the PLS directions of each map's patches."""
    total, sums, counts = None, [], []
    for moments in stage.moments_of_each(stage.classes(), per_map=True):
        total = moments if total is None else total + moments
        sums.append(moments.sum)
        counts.append(moments.count)
    assert total is not None
    return [
        pls_directions(total[index], own, np.array(counts), stage.n_filters)
        for index, own in enumerate(np.stack(sums, axis=1))
    ]


class PLSNet(HashNetwork):
    """A hash network whose filters come from partial least squares (Hasegawa and Hotta 2016).

    Each map has its own bank of filters in the next stage. By default patches keep their mean.

    The parameters are those of `PCANet`.
    """

    _is_supervised = True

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
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, stage: Stage) -> list[Directions]:
        return pls_banks(stage)


def _sum_of_images(pixels: np.ndarray, threads: int) -> np.ndarray:
    return pixels.sum(axis=0, dtype=np.float64)


class LDANet(HashNetwork):
    """A hash network whose filters are linear discriminants of patches (Chan et al. 2015).

    Class means are taken for each patch position, so the images must have one size.

    The parameters are those of `PCANet`.
    """

    _is_supervised = True

    def _needs_one_size(self) -> bool:
        return True

    def _learn(self, stage: Stage) -> Directions:
        images, classes = stage.images, stage.classes()
        images.require_one_size("LDANet")
        if len(classes) == len(images):
            raise ValueError(
                "LDANet needs a class with two images or more, but each has one. Use PCANet."
            )

        # The stages are linear, so the mean of the patches is the patch of the mean image.
        def second_moment(image: np.ndarray) -> np.ndarray:
            return replace(stage, images=Images.of(image[None])).moments().second

        totals = images.sums(_sum_of_images, _SUMMED_AREA, [None, *classes], stage.threads)
        mean, between = next(totals) / len(images), np.zeros(())
        for rows, total in zip(classes, totals, strict=True):
            between = between + len(rows) * second_moment(total / len(rows) - mean)
        return discriminant_directions(between, stage.moments(), len(images) * second_moment(mean))


class OSNet(HashNetwork):
    """A hash network whose filters orthogonalise the subspaces of the classes' patches.

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
    class_dimensions : int, optional
        Of each class's subspace. The default is the stage's number of filters.
    """

    _is_supervised = True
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
        remove_mean: MeanRemoval = "channel",
        separable: bool = False,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
        class_dimensions: int | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, stage: Stage) -> Directions:
        return orthogonalising_directions(
            class_subspaces(stage, self.class_dimensions, stage.n_filters)
        )


class DCCNet(HashNetwork):
    """A hash network whose filters come from discriminative canonical correlations.

    The parameters that are not listed here are those of `PCANet`.

    Parameters
    ----------
    n_sets : int, default=4
        Each class's images are dealt into this many sets, and each set's patches span a subspace.
    ridge : float, default=0.1
        Added to the scatter within classes, as a share of the scatters' mean eigenvalue.
    """

    _is_supervised = True
    n_sets: int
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
        n_sets: int = 4,
        ridge: float = 0.1,
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, stage: Stage) -> Directions:
        n_sets = check_integer("n_sets", self.n_sets, 2)
        ridge = check_number("ridge", self.ridge, positive=True)
        sets = [
            (label, dealt)
            for label, rows in enumerate(stage.classes())
            for dealt in np.array_split(stage.rng.permutation(rows), min(n_sets, len(rows)))
        ]
        each = stage.moments_of_each([dealt for _, dealt in sets])
        subspaces, labels = [], []
        for (label, _), moments in zip(sets, each, strict=True):
            vectors = principal_directions(moments, max(1, stage.n_filters // 2)).vectors
            if len(vectors):
                subspaces.append(vectors)
                labels.append(label)
        if len(set(labels)) < 2:
            raise ValueError("DCCNet needs two classes whose images are not constant.")
        dimensions = min(map(len, subspaces))
        stacked = np.array([vectors[:dimensions] for vectors in subspaces])
        return dcc_directions(stacked, np.array(labels), stage.n_filters, ridge, stage.rng)
