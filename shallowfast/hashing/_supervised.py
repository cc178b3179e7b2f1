"""The hash networks that learn from labels."""

from dataclasses import replace

import numpy as np

from shallowfast._checks import check_integer, check_number
from shallowfast._images import Images
from shallowfast._parameters import parameters
from shallowfast.hashing._learners import (
    Directions,
    discriminant_directions,
    pls_directions,
    principal_directions,
)
from shallowfast.hashing._network import HashNetwork
from shallowfast.hashing._stage import Stage
from shallowfast.hashing._subspaces import dcc_directions, orthogonalising_directions

_SUMMED_AREA = 2**20


def class_subspaces(stage: Stage, dimensions: int | None, needed: int) -> list[np.ndarray]:
    """Return the leading directions of each class's patches, by default as many as are needed."""
    if dimensions is None:
        # Subspaces that fill the space are all the same.
        dimensions = max(1, min(needed, stage.space.dimensions - 1))
    dimensions = check_integer("class_dimensions", dimensions)
    return [
        principal_directions(stage.moments(rows)).vectors[:dimensions] for rows in stage.classes()
    ]


def pls_banks(stage: Stage) -> list[Directions]:
    """Return the PLS directions of each map's patches."""
    total, sums, counts = None, [], []
    for rows in stage.classes():
        moments = stage.moments(rows, per_map=True)
        total = moments if total is None else total + moments
        sums.append(moments.sum)
        counts.append(moments.count)
    assert total is not None
    return [
        pls_directions(total[index], own, np.array(counts), stage.n_filters)
        for index, own in enumerate(np.stack(sums, axis=1))
    ]


@parameters(remove_mean=None)
class PLSNet(HashNetwork):
    """A hash network whose filters come from partial least squares (Hasegawa and Hotta 2016).

    Each map has its own bank of filters in the next stage. By default patches keep their mean.

    Parameters
    ----------
    {parameters}
    """

    _is_supervised = True

    def _learn(self, stage: Stage) -> list[Directions]:
        return pls_banks(stage)


class LDANet(HashNetwork):
    """A hash network whose filters are linear discriminants of patches (Chan et al. 2015).

    Class means are taken for each patch position, so the images must have one size.

    Parameters
    ----------
    {parameters}
    """

    _is_supervised = True

    def _learn(self, stage: Stage) -> Directions:
        images, classes = stage.images, stage.classes()
        images.require_one_size("LDANet")
        if len(classes) == len(images):
            raise ValueError(
                "LDANet needs a class with two images or more, but each has one. Use PCANet."
            )

        def mean_image(rows: np.ndarray | None) -> np.ndarray:
            batches = images.batches(_SUMMED_AREA, rows)
            total = sum(pixels.sum(axis=0, dtype=np.float64) for _, pixels in batches)
            return np.divide(total, len(images if rows is None else rows))

        # The stages are linear, so the mean of the patches is the patch of the mean image.
        def second_moment(image: np.ndarray) -> np.ndarray:
            return replace(stage, images=Images.of(image[None])).moments().second

        mean = mean_image(None)
        between = sum((len(x) * second_moment(mean_image(x) - mean) for x in classes), np.zeros(()))
        return discriminant_directions(between, stage.moments(), len(images) * second_moment(mean))


@parameters(class_dimensions=None)
class OSNet(HashNetwork):
    """A hash network whose filters orthogonalise the subspaces of the classes' patches.

    Parameters
    ----------
    {parameters}
    class_dimensions : int, optional
        Of each class's subspace. The default is the stage's number of filters.
    """

    _is_supervised = True
    class_dimensions: int | None

    def _learn(self, stage: Stage) -> Directions:
        return orthogonalising_directions(
            class_subspaces(stage, self.class_dimensions, stage.n_filters)
        )


@parameters(n_sets=4, ridge=0.1)
class DCCNet(HashNetwork):
    """A hash network whose filters come from discriminative canonical correlations.

    Parameters
    ----------
    {parameters}
    n_sets : int, default=4
        Each class's images are dealt into this many sets, and each set's patches span a subspace.
    ridge : float, default=0.1
        Added to the scatter within classes, as a share of the scatters' mean eigenvalue.
    """

    _is_supervised = True
    n_sets: int
    ridge: float

    def _learn(self, stage: Stage) -> Directions:
        n_sets = check_integer("n_sets", self.n_sets, 2)
        ridge = check_number("ridge", self.ridge, positive=True)
        subspaces, labels = [], []
        for label, rows in enumerate(stage.classes()):
            for dealt in np.array_split(stage.rng.permutation(rows), min(n_sets, len(rows))):
                vectors = principal_directions(stage.moments(dealt)).vectors
                if len(vectors):
                    subspaces.append(vectors[: max(1, stage.n_filters // 2)])
                    labels.append(label)
        if len(set(labels)) < 2:
            raise ValueError("DCCNet needs two classes whose images are not constant.")
        dimensions = min(map(len, subspaces))
        stacked = np.array([vectors[:dimensions] for vectors in subspaces])
        return dcc_directions(stacked, np.array(labels), stage.n_filters, ridge, stage.rng)
