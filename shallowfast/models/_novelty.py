"""The test for images that are like none in training."""

import numpy as np

from shallowfast._data.images import Images
from shallowfast._linalg.matrices import ByteMatrix, Matrix
from shallowfast._support.checks import check_number
from shallowfast._support.expect import FLOATS, expect, expect_array
from shallowfast._support.model import Model

# Of the rows of an image, the statistics read about this many, and at most every third.
_SAMPLED_ROWS, _MIN_ROW_STEP = 24, 3


class Subspace(Model):
    """Where some training images lie, in a few of one network's features."""

    columns: np.ndarray
    mean: np.ndarray
    scales: np.ndarray
    basis: np.ndarray  # (columns + 1, images): the last row is an offset
    constant: float
    unit: float  # the distance of a usual image

    def validate(self) -> None:
        (count,) = expect_array("columns", self.columns, np.int64, None)
        expect_array("mean", self.mean, np.float32, count)
        expect_array("scales", self.scales, np.float32, count)
        expect(self.scales.min(initial=1) > 0, "the scales must be positive")
        expect_array("basis", self.basis, np.float32, count + 1, None)
        check_number("unit", self.unit, positive=True)

    @staticmethod
    def select(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
        """Return some columns of a dense matrix, as float32."""
        if isinstance(matrix, ByteMatrix):
            return matrix.multiples.take(columns, axis=1) * matrix.steps[:, None]
        return matrix.stored().values[:, columns]

    def distances(self, matrix: Matrix) -> np.ndarray:
        """Return the squared length of what the training images cannot rebuild of each row."""
        rows = (self.select(matrix, self.columns) - self.mean) / self.scales
        # One product per row, so that rounding does not depend on the batch.
        rebuilt = (rows[:, None] @ self.basis[:-1])[:, 0] + self.basis[-1]
        return (np.vecdot(rows, rows) + self.constant - np.vecdot(rebuilt, rebuilt)) / self.unit


class NoveltyTest(Model):
    """Limits on an image's distance from the training features, and on its pixels' statistics.

    The statistics catch what normalised features can hide, such as a blank or burnt-out frame.
    """

    subspaces: tuple[Subspace, ...]  # one per network, but for a user's own, which come last
    max_distance: float  # summed over the networks
    limits: np.ndarray  # the highest allowed value of each of `pixel_statistics`

    def validate(self) -> None:
        expect_array("limits", self.limits, FLOATS, 6)

    def flags(self, images: Images, distances: np.ndarray) -> np.ndarray:
        is_beyond = images.map(pixel_statistics, 2**17) > self.limits
        return is_beyond.any(axis=1) | (distances > self.max_distance)


def pixel_statistics(pixels: np.ndarray) -> np.ndarray:
    """Return each image's flatness, greyness, roughness, clipping, brightness and darkness."""
    count, height, width, channels = pixels.shape
    step = max(height // _SAMPLED_ROWS, _MIN_ROW_STEP)
    values = pixels[:, (height - 1) % step // 2 :: step].astype(np.float32).reshape(count, -1)

    def mean_square(x: np.ndarray) -> np.ndarray:
        return np.vecdot(x, x).astype(np.float64) / max(x.shape[1], 1) + 1e-30

    # Far pixels differ as much as any two do. In noise, so do neighbours.
    far_offset = (values.shape[1] // channels // width // 3 * width + width // 3 + 1) * channels
    near, far = (mean_square(values[:, k:] - values[:, :-k]) for k in (channels, far_offset))
    power = mean_square(values)
    colour = mean_square(values[:, ::channels] - values[:, channels - 1 :: channels])
    clipped = np.count_nonzero(values == values.max(axis=1, keepdims=True), axis=1)
    return np.column_stack(
        [
            -np.log(far / power + 1e-12),
            -np.log(colour / power + 1e-5),
            near / far,
            np.sqrt(clipped / values.shape[1]),
            np.log(power),
            -np.log(power),
        ]
    )
