"""Learning, from good parts, how to describe a cell and which descriptors are normal."""

import math
from collections.abc import Sequence

import numpy as np

from shallowfast._data.windows import resample
from shallowfast._linalg.eigen import symmetric_eigen
from shallowfast._linalg.pca import covariance
from shallowfast._support.types import Size
from shallowfast.models.anomaly import (
    N_COMPONENTS,
    N_CONTEXT_CELLS,
    Cells,
    Gaussians,
    Prototypes,
    Tolerance,
    nearest_places,
    smooth,
    stretch,
)

_PROJECTION_CELLS, _PROTOTYPE_CELLS, _COVARIANCE_CELLS = 12_000, 16_000, 40_000
# Descriptors have a mean variance of about 1, so this is far below what a camera's noise gives.
_MIN_VARIANCE = 1e-4
_REGIONS_PER_SIDE = 6
# A region's covariance is drawn towards that of all regions: by so many cells, and then this share.
_PRIOR_CELLS, _SHRINKAGE = 64, 0.1
_MAX_TOLERANCE_SIDE = 96
# How far a place strays is the mean of its distances, plus so many of their deviations.
_DEVIATIONS = 3
# The unit is this quantile of the images' worst cells, so that erratic references count for less.
_WORST_QUANTILE = 0.85


def learn_projection(
    levels: Sequence[Cells], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and biases of a PCA of the cells, halfway to whitening them."""
    n_values = N_CONTEXT_CELLS * (levels[0].edges.shape[2] + len(levels[0].colors))
    identity, samples = np.eye(n_values, dtype=np.float32), []
    for edges, colors, contrast in levels:
        # Three rows of cells give the middle one its neighbours.
        n_rows = math.ceil(_PROJECTION_CELLS / len(levels) / edges.shape[1])
        ys = rng.permutation(len(edges))[:n_rows, None] + np.arange(-1, 2)
        ys = ys.clip(0, len(edges) - 1).ravel()
        values = Cells(edges[ys], colors[:, ys], contrast).describe(identity, np.zeros(n_values))
        samples.append(values[1::3].reshape(-1, n_values))
    mean, scatter = covariance(np.concatenate(samples), 1)
    variances, axes = symmetric_eigen(scatter)
    variances = variances[:N_COMPONENTS].clip(0) + _MIN_VARIANCE
    weights = axes.T[:N_COMPONENTS] * (
        variances[:, None] ** -0.25 / np.sqrt(variances).mean() ** 0.5
    )
    return weights.astype(np.float32), (-weights @ mean).astype(np.float32)


def _sample_cells(
    descriptors: Sequence[np.ndarray], count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the flat indices of some cells of each image, about ``count`` in all."""
    each = -(-count // len(descriptors))
    areas = [x.shape[0] * x.shape[1] for x in descriptors]
    return [rng.choice(n, min(each, n), replace=False) for n in areas]


def learn_prototypes(
    descriptors: Sequence[np.ndarray], count: int, rng: np.random.Generator
) -> Prototypes:
    """Cover the descriptors by farthest-point sampling, so that rare ones have a prototype too."""
    picks = _sample_cells(descriptors, _PROTOTYPE_CELLS, rng)
    rows = np.concatenate(
        [x.reshape(-1, N_COMPONENTS)[i] for x, i in zip(descriptors, picks, strict=True)]
    )
    columns, halves = np.ascontiguousarray(rows.T), np.vecdot(rows, rows) / 2
    gaps, chosen = np.full_like(halves, np.inf), [0]
    while len(chosen) < min(count, len(rows)):
        np.minimum(gaps, halves - rows[chosen[-1]] @ columns + halves[chosen[-1]], out=gaps)
        chosen.append(int(gaps.argmax()))
    owners, _ = Prototypes(rows[chosen]).nearest(rows)
    sizes = np.bincount(owners)
    sums = np.transpose([np.bincount(owners, x) for x in columns])
    return Prototypes((sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32, order="C"))


def _median_size(arrays: Sequence[np.ndarray]) -> Size:
    rows, columns = np.median([x.shape[:2] for x in arrays], axis=0).astype(int).tolist()
    return rows, columns


def learn_gaussians(descriptors: Sequence[np.ndarray], rng: np.random.Generator) -> Gaussians:
    grid = _median_size(descriptors)
    total = np.zeros((*grid, N_COMPONENTS), np.float32)
    for x in descriptors:
        if x.shape[:2] != grid:
            x = x.reshape(-1, N_COMPONENTS)[nearest_places(grid, x.shape[:2])].reshape(total.shape)
        total += x
    means = np.ascontiguousarray(smooth(total / len(descriptors)))
    residuals, places = [], []
    for x, cells in zip(
        descriptors, _sample_cells(descriptors, _COVARIANCE_CELLS, rng), strict=True
    ):
        places.append(nearest_places(x.shape[:2], grid)[cells])
        residuals.append(
            x.reshape(-1, N_COMPONENTS)[cells] - means.reshape(-1, N_COMPONENTS)[places[-1]]
        )
    shape = min(grid[0], _REGIONS_PER_SIDE), min(grid[1], _REGIONS_PER_SIDE)
    rows, regions = np.concatenate(residuals), nearest_places(grid, shape)[np.concatenate(places)]
    members = [rows[regions == region] for region in range(math.prod(shape))]
    scatters = np.array([x.T @ x for x in members], np.float64)
    common = scatters.sum(axis=0) / len(rows)
    common += (_MIN_VARIANCE + 1e-4 * common.diagonal().mean()) * np.eye(N_COMPONENTS)
    counts = np.array([len(x) for x in members])[:, None, None]
    own = (scatters + _PRIOR_CELLS * common) / (counts + _PRIOR_CELLS)
    whiteners = np.linalg.inv(np.linalg.cholesky(own + _SHRINKAGE * (common - own))).mT
    return Gaussians(means, whiteners.reshape(*shape, *common.shape).astype(np.float32, order="C"))


def learn_tolerance(distances: Sequence[np.ndarray], by_place: bool, weight: float) -> Tolerance:
    """Learn how far good cells stray, from the distance maps of held-out images."""
    gains = np.ones((1, 1), np.float32)
    if by_place:
        rows, columns = _median_size(distances)
        grid = min(rows, _MAX_TOLERANCE_SIDE), min(columns, _MAX_TOLERANCE_SIDE)
        resize = stretch if grid == (rows, columns) else _shrink
        maps = np.array([resize(x, grid) for x in distances])
        means = smooth(maps.mean(axis=0), 2)
        highs = means + _DEVIATIONS * np.sqrt(smooth(np.square(maps - means).mean(axis=0), 8))
        # Quiet places, such as the background, are held to no stricter a standard than most.
        highs = np.maximum(highs, np.median(highs)) + _MIN_VARIANCE
        gains = np.ascontiguousarray(np.median(highs) / highs)
    scaled = [x * stretch(gains, x.shape) for x in distances]
    usual = float(np.median(np.concatenate([x.ravel()[:: x.size // 500 + 1] for x in scaled])))
    peaks = [x.max() for x in map(Tolerance(gains, usual).excess, distances)]
    worst = float(np.quantile(peaks, _WORST_QUANTILE))
    unit = max(worst, 0.1 * usual, math.sqrt(N_COMPONENTS * _MIN_VARIANCE)) / weight
    return Tolerance(gains / unit, usual / unit)


def _shrink(plane: np.ndarray, size: Size) -> np.ndarray:
    return resample(plane[None, :, :, None], size, 1)[0, :, :, 0]
