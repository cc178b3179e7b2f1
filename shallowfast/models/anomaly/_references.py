"""What good cells look like, and how far a cell is from that."""

import functools

import numpy as np

from shallowfast import _core
from shallowfast._support.checks import check_number
from shallowfast._support.expect import expect, expect_array
from shallowfast._support.model import Model
from shallowfast.models.anomaly._pyramid import nearest_places, smooth, stretch

N_COMPONENTS = 32  # of a cell's descriptor
# A cell at the border sees half as many pixels, so it strays further by chance.
_BORDER_SHARE = 0.5**0.5


class Prototypes(Model):
    """Descriptors that good parts have, wherever in the image."""

    centres: np.ndarray

    def validate(self) -> None:
        expect_array("centres", self.centres, np.float32, None, N_COMPONENTS)

    @functools.cached_property
    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        return -2 * self.centres, np.vecdot(self.centres, self.centres)

    def nearest(self, rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre, and its squared distance."""
        owners, squares = _core.assign_rows(rows, *self._affine, False, threads)
        return owners, np.maximum(squares + np.einsum("ij,ij->i", rows, rows), 0)

    def squared_distances(self, descriptors: np.ndarray, threads: int) -> np.ndarray:
        return self.nearest(descriptors.reshape(-1, N_COMPONENTS), threads)[1]


class Gaussians(Model):
    """The mean descriptor of each place in the image, and a covariance for each larger region."""

    means: np.ndarray  # (rows, columns, N_COMPONENTS)
    whiteners: np.ndarray  # (regions down, regions across, N_COMPONENTS, N_COMPONENTS)

    def validate(self) -> None:
        expect_array("means", self.means, np.float32, None, None, N_COMPONENTS)
        expect_array("whiteners", self.whiteners, np.float32, None, None, *[N_COMPONENTS] * 2)

    def squared_distances(self, descriptors: np.ndarray, threads: int) -> np.ndarray:
        places = nearest_places(descriptors.shape[:2], self.means.shape[:2])
        regions = nearest_places(self.means.shape[:2], self.whiteners.shape[:2])
        return _core.gaussian_distances(
            descriptors, places, self.means, regions, self.whiteners, threads
        )


def distance_map(
    reference: Prototypes | Gaussians, descriptors: np.ndarray, threads: int = 1
) -> np.ndarray:
    """Return each cell's distance from a reference, averaged with its neighbours'."""
    squares = reference.squared_distances(descriptors, threads)
    return smooth(np.sqrt(squares).reshape(descriptors.shape[:2]))


class Tolerance(Model):
    """Puts a map of distances on a common scale: 0 for a usual cell, 1 for a rare worst one."""

    gains: np.ndarray  # by place; lower where good parts vary more
    offset: float

    def validate(self) -> None:
        expect_array("gains", self.gains, np.float32, None, None)
        check_number("offset", self.offset)

    def excess(self, distances: np.ndarray) -> np.ndarray:
        size = distances.shape[0], distances.shape[1]
        excess = np.maximum(distances * stretch(self.gains, size) - self.offset, 0)
        excess[:: max(size[0] - 1, 1)] *= _BORDER_SHARE
        excess[:, :: max(size[1] - 1, 1)] *= _BORDER_SHARE
        return excess


class LevelModel(Model):
    """How the cells of one level of the pyramid are described and judged."""

    weights: np.ndarray  # (N_COMPONENTS, the values of a cell and its neighbours)
    biases: np.ndarray
    references: tuple[Prototypes | Gaussians, ...]
    tolerances: tuple[Tolerance, ...]

    def validate(self) -> None:
        expect_array("weights", self.weights, np.float32, N_COMPONENTS, None)
        expect_array("biases", self.biases, np.float32, N_COMPONENTS)
        expect(len(self.references) == len(self.tolerances), "each reference needs a tolerance")
