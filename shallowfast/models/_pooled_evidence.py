"""Tracing the contributions of pooled features back to the positions, and then to the pixels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shallowfast._data.windows import Level, Windows, grid_level, spread
from shallowfast._support.memory import allocate
from shallowfast.models._geometry import Geometry
from shallowfast.models._layer import Layer

# A pooled value below this share of its terms' magnitudes has mostly cancelled out. Sharing its
# contribution in proportion to the terms would magnify noise, so it is shared evenly.
_CANCELLED = 0.1


def evidence_of_views(
    geometry: Geometry,
    last: Layer,
    inputs: list[np.ndarray],
    contributions: np.ndarray,
    sizes: Sequence[tuple[int, ...]],
    threads: int,
) -> list[np.ndarray]:
    """Share each feature's contribution among the pixels of the views that it was pooled from."""
    windows = [geometry.windows(*geometry.input_size(*size))[-1] for size in sizes]
    maps = [_unpooled(last, x, w.map_size, threads) for x, w in zip(inputs, windows, strict=True)]
    if last.second_order:
        by_cell = contributions.reshape(geometry.n_cells, -1)
    else:
        by_cell = contributions.reshape(-1, geometry.n_cells).T
    shares = [np.zeros(x.shape[:2]) for x in maps]
    for contribution, *cells in zip(by_cell, *(_cells(x.levels) for x in windows), strict=True):
        parts = [x[at].reshape(-1, x.shape[2]) for x, (at, _) in zip(maps, cells, strict=True)]
        values = np.concatenate(parts, dtype=np.float64)
        window = np.concatenate([weights.ravel() for _, weights in cells])
        if geometry.pooling == "max":
            own = np.bincount(values.argmax(axis=0), contribution, len(values))
        else:
            values = _before_log(values, window) if last.matrix_log else values
            own = _shares_of_mean(values, window, contribution, last.second_order)
        for total, (at, weights) in zip(shares, cells, strict=True):
            total[at] += own[: weights.size].reshape(weights.shape)
            own = own[weights.size :]
    return [_on_pixels(geometry, x, size) for x, size in zip(shares, sizes, strict=True)]


def _cells(levels: list[Level]) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yield each cell's place in the maps, and its weights."""
    for rows, columns in levels:
        for (top, down), (left, across) in itertools.product(
            zip(*rows, strict=True), zip(*columns, strict=True)
        ):
            at = slice(top, top + len(down)), slice(left, left + len(across))
            yield at, np.outer(down.astype(np.float64), across)


def _before_log(values: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Rescale the values so that their second moments are the logarithm of what they were."""
    moments = (values.T * window) @ values
    shares, vectors = np.linalg.eigh(moments / (moments.trace() or 1))
    shares = shares.clip(1e-9, 1)
    logs = np.sum(1 - (1 - shares[:, None]) ** 2 ** np.arange(Layer.LOG_SQUARINGS + 1), axis=1)
    return values @ (vectors * np.sqrt(logs / shares) @ vectors.T)


def _on_pixels(geometry: Geometry, shares: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Spread the shares of the last layer's positions over an image of some size."""
    input_size = geometry.input_size(*size)
    layers = geometry.windows(*input_size)
    for depth in reversed(range(len(layers))):
        patches = _patches(shares.shape, geometry.filter_sizes[depth], geometry.strides[depth])
        shares = spread(shares, patches, layers[depth - 1].grid if depth else input_size)
        if depth:
            shares = spread(shares, layers[depth - 1].levels[0], layers[depth - 1].map_size)
    return spread(shares, grid_level((size[0], size[1]), input_size, "area"), size)


def _unpooled(layer: Layer, inputs: np.ndarray, size: tuple[int, int], threads: int) -> np.ndarray:
    """Return the layer's maps of one image, as ``(rows, columns, maps)``."""
    maps = allocate((layer.n_maps, *size), np.float32, "The maps")
    plain = replace(layer, second_order=False, matrix_log=False, takes_root=False)
    plain.pool([(inputs, [grid_level(size, size, "mean")])], maps, threads)
    return maps.transpose(1, 2, 0)


def _shares_of_mean(
    values: np.ndarray, window: np.ndarray, contributions: np.ndarray, second_order: bool
) -> np.ndarray:
    """Share each feature's contribution among a cell's positions, by their terms in its mean."""
    window = window / window.sum() if window.any() else np.full(len(window), 1 / len(window))
    pairs = np.triu_indices(values.shape[1] if second_order else 0)
    means, magnitudes = (
        ((x.T * window) @ x)[pairs] if second_order else window @ x for x in (values, abs(values))
    )
    slopes = contributions * means / (means**2 + (_CANCELLED * magnitudes) ** 2 + 1e-300)
    if second_order:
        form = np.zeros((values.shape[1],) * 2)
        form[pairs] = slopes
        terms = np.vecdot(values @ form, values)
    else:
        terms = values @ slopes
    return window * (terms + (contributions - slopes * means).sum())


def _patches(counts: tuple[int, ...], size: tuple[int, int], stride: tuple[int, int]) -> Level:
    rows, columns = (
        Windows(np.arange(count) * step, np.ones((count, side)))
        for count, side, step in zip(counts, size, stride, strict=True)
    )
    return rows, columns
