"""Finding how far a part is shifted and turned, by correlating a thumbnail with a template."""

import functools
import math
from typing import NamedTuple

import numpy as np

from shallowfast._support.checks import check_integer
from shallowfast._support.expect import expect_array
from shallowfast._support.model import Model
from shallowfast._support.types import Size
from shallowfast.models.anomaly._pyramid import smooth, warp

_BACKGROUND_ROUNDS = 12


class Pose(NamedTuple):
    """A turn of the template about its centre, and then a shift in its pixels."""

    angle: float = 0.0
    down: float = 0.0
    across: float = 0.0

    def matrix(self, size: Size, zoom: float = 1) -> np.ndarray:
        """Return the 3×3 map from a template of ``size`` to the image, both enlarged by a zoom."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        matrix, centre = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), np.divide(size, 2)
        matrix[:2, 2] = zoom * (centre - matrix[:2, :2] @ centre + (self.down, self.across))
        return matrix


def outline(planes: np.ndarray) -> np.ndarray:
    """Return a gray thumbnail without its slow changes of lighting, at unit length."""
    gray = planes.mean(axis=0, dtype=np.float64)
    detail = gray - smooth(gray, _BACKGROUND_ROUNDS)
    return (detail / (np.linalg.norm(detail) or 1)).astype(np.float32)


def move(plane: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """Warp a plane, with zeros where it has nothing to show."""
    padded = np.zeros(np.add(plane.shape, 2), np.float32)
    padded[1:-1, 1:-1] = plane
    return warp(padded, matrix[:2] + np.array([0, 0, 1]), size)


class Alignment(Model):
    """The `outline` of a part in its usual pose, at one level of the pyramid."""

    template: np.ndarray
    level: int
    n_angles: int  # that are tried; 1 for parts that only shift

    def validate(self) -> None:
        expect_array("template", self.template, np.float32, None, None)
        check_integer("level", self.level, 0, 30)
        check_integer("n_angles", self.n_angles, maximum=360)

    @property
    def size(self) -> Size:
        return self.template.shape[0], self.template.shape[1]

    @functools.cached_property
    def _spectra(self) -> np.ndarray:
        angles = np.arange(self.n_angles) * 2 * math.pi / self.n_angles
        turned = [move(self.template, Pose(-x).matrix(self.size), self.size) for x in angles]
        # A turn can push part of the template out of its frame, which must not count against it.
        return np.fft.rfft2([x / (np.linalg.norm(x) or 1) for x in turned]).conj()

    def find(self, thumbnail: np.ndarray) -> Pose:
        """Return the pose at which the template best matches an `outline` of its size."""
        matches = np.fft.irfft2(self._spectra * np.fft.rfft2(thumbnail), self.size)
        best = np.unravel_index(matches.argmax(), matches.shape)
        turn, y, x = map(int, best)
        angle = _peak(matches.max(axis=(1, 2)), turn) * 2 * math.pi / self.n_angles
        return Pose(angle, _peak(matches[turn, :, x], y), _peak(matches[turn, y], x))


def _peak(values: np.ndarray, index: int) -> float:
    """Return the top of a parabola through a periodic maximum, within half a period of 0."""
    before, at, after = values.take([index - 1, index, index + 1], mode="wrap").tolist()
    curvature = 2 * at - before - after
    top = index + ((after - before) / (2 * curvature) if curvature > 0 else 0)
    return (top + len(values) / 2) % len(values) - len(values) / 2
