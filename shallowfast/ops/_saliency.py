"""Context-aware saliency: colours and scales are prepared here, and the kernel compares patches."""

import functools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from shallowfast import _core
from shallowfast._data.images import Images, check_images
from shallowfast._support.checks import check_integer
from shallowfast._support.memory import allocate
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks
from shallowfast._support.threads import thread_count
from shallowfast.ops._scale import at_ordinary_scale

SCALES = (1.0, 0.8, 0.5, 0.3)
LONGEST_SIDE = 250
_MAX_CHANNELS = 256
_BAND_VALUES, _TASK_VALUES = 2**18, 2**15

# Linear sRGB to XYZ, each row over the white point D65.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_TO_XYZ = (_TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32)
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32)


@functools.lru_cache(maxsize=64)
def _resampling(length: int, new_length: int) -> sparse.csr_matrix:
    """Interpolate linearly, under a triangle that widens to average when the axis shrinks."""
    reach = max(length / new_length, 1)
    centres = (np.arange(new_length)[:, None] + 0.5) * length / new_length - 0.5
    taps = np.ceil(centres - reach).astype(np.intp) + np.arange(int(2 * reach) + 1)
    weights = np.maximum(1 - np.abs(taps - centres) / reach, 0) * (taps >= 0) * (taps < length)
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, taps.size + 1, taps.shape[1])
    matrix = sparse.csr_matrix(
        (weights.astype(np.float32).ravel(), taps.clip(0, length - 1).ravel(), starts),
        shape=(new_length, length),
    )
    matrix.eliminate_zeros()
    return matrix


def _resize_first_axis(values: np.ndarray, length: int) -> np.ndarray:
    if length == len(values):
        return values
    resized = _resampling(len(values), length) @ values.reshape(len(values), -1)
    return resized.reshape(length, *values.shape[1:])


def _resize(planes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize ``(H, W, ...)``."""
    narrow = _resize_first_axis(planes.swapaxes(0, 1), size[1])
    return _resize_first_axis(narrow.swapaxes(0, 1), size[0])


def _scaled(size: tuple[int, ...], scale: float) -> tuple[int, int]:
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def _working_copy(pixels: np.ndarray) -> np.ndarray:
    """Return float32 ``(H, W, n, channels)`` from 0 to 1, within the longest side."""
    n, height, width, channels = pixels.shape
    size = _scaled((height, width), min(1, LONGEST_SIDE / max(height, width)))
    lows, highs = Images.of(pixels).extremes.T
    # A band of rows at a time, so that a photograph is never held as floats.
    band = max(1, _BAND_VALUES // (n * width * channels))
    narrow = [
        _resize_first_axis(
            pixels[:, top : top + band].transpose(2, 1, 0, 3).astype(np.float32, order="C"), size[1]
        ).swapaxes(0, 1)
        for top in range(0, height, band)
    ]
    planes = _resize_first_axis(np.concatenate(narrow), size[0])
    blacks = np.minimum(lows, 0)
    gains = np.divide(1, highs - blacks, out=np.zeros(n), where=highs - lows > 1e-30)
    return (planes - blacks[:, None].astype(np.float32)) * gains[:, None].astype(np.float32)


def _lab(rgb: np.ndarray) -> np.ndarray:
    """Convert ``(3, pixels)`` from sRGB to CIELAB, without the offset of the lightness."""
    linear = np.where(rgb > 0.04045, ((np.abs(rgb) + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    # Unlike BLAS, einsum rounds a pixel in the same way wherever it stands.
    xyz = np.einsum("ij,jp->ip", _TO_XYZ, linear)
    curved = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.einsum("ij,jp->ip", _TO_LAB, curved)


def _colours(pixels: np.ndarray) -> np.ndarray:
    """Return ``(H, W, n, channels)``, each image's colours in a box whose diagonal is 1."""
    planes = np.ascontiguousarray(_working_copy(pixels).transpose(3, 2, 0, 1))
    if len(planes) == 3:
        planes = _lab(planes.reshape(3, -1)).reshape(planes.shape)
    planes -= planes.min(axis=(2, 3), keepdims=True)
    diagonals = np.sqrt(sum(np.square(side) for side in planes.max(axis=(2, 3), keepdims=True)))
    return (planes / np.maximum(diagonals, 1e-6)).transpose(2, 3, 1, 0)


def _saliency_of_batch(pixels: np.ndarray, n_neighbors: int, threads: int) -> np.ndarray:
    colours = _colours(pixels)
    size = colours.shape[0], colours.shape[1]
    total = np.zeros(colours.shape[:3], np.float32)
    for scale in SCALES:
        planes = _resize(colours, _scaled(size, scale)).transpose(2, 3, 0, 1)
        distances = _core.nearest_patch_distances(planes, n_neighbors, threads)
        total -= _resize(np.expm1(-distances).transpose(1, 2, 0), size)
    return _resize(total / len(SCALES), (pixels.shape[1], pixels.shape[2])).transpose(2, 0, 1)


def saliency_maps(pixels: np.ndarray, n_neighbors: int, threads: int) -> np.ndarray:
    """`saliency` of checked ``(n, H, W, channels)``."""
    if pixels.shape[3] > _MAX_CHANNELS:
        raise ValueError(
            f"Saliency takes up to {_MAX_CHANNELS} channels, and the images have "
            f"{pixels.shape[3]}. Reduce them first, for example by PCA."
        )
    maps = allocate(pixels.shape[:3], np.float32, "The saliency maps")
    # Small images go to the threads in batches, which shares out their colours and scales too.
    per_task = _TASK_VALUES // pixels[0].size
    in_tasks = per_task > 0 and len(pixels) >= 4 * threads
    per_task = max(1, min(per_task, len(pixels) // (4 * threads) if in_tasks else per_task))

    def fill(rows: slice) -> None:
        maps[rows] = _saliency_of_batch(pixels[rows], n_neighbors, 1 if in_tasks else threads)

    map_tasks(fill, even_slices(len(pixels), per_task), threads if in_tasks else 1)
    return maps


def saliency(X: ArrayLike, n_neighbors: int = 64, *, n_jobs: int | None = None) -> np.ndarray:
    """Tell how much each pixel's surroundings stand out in its image (Goferman et al. 2012).

    Two patches of 7×7 differ by ``d_colour / (1 + 3 d_position)``. A pixel's saliency is
    ``1 − exp(−mean difference from its nearest patches)``, averaged over the scales 1, 0.8, 0.5
    and 0.3. Larger images are shrunk to 250 pixels on the longer side first.

    Parameters
    ----------
    X : array of shape (n, H, W) or (n, H, W, channels)
        Three channels are sRGB, with an image's brightest value as white, and are compared in
        CIELAB. Others are compared as they are.
    n_neighbors : int
        A scale with too few patches uses all that it has.

    Returns
    -------
    float32 array of shape (n, H, W)
        From 0 to below 1, whatever the scale of the pixels.
    """
    pixels = at_ordinary_scale(check_images(X).single_array("saliency"))
    Images.of(pixels).require_finite()
    return saliency_maps(pixels, check_integer("n_neighbors", n_neighbors), thread_count(n_jobs))
