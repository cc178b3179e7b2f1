"""Tracing the contributions of pooled features back to the positions, and then to the pixels."""

import itertools
from dataclasses import replace

import numpy as np

from shallowfast._data.windows import Level, Windows, grid_level, spread
from shallowfast._support.memory import allocate
from shallowfast.models._geometry import Geometry
from shallowfast.models._layer import Layer

# A pooled value below this share of its terms' magnitudes has mostly cancelled out. Sharing its
# contribution in proportion to the terms would magnify noise, so it is shared evenly.
_CANCELLED = 0.1


def evidence_of_view(
    geometry: Geometry,
    last: Layer,
    inputs: np.ndarray,
    contributions: np.ndarray,
    size: tuple[int, ...],
    threads: int,
) -> np.ndarray:
    """Share each feature's contribution among the pixels of an image of some size."""
    input_size = geometry.input_size(*size)
    layers = geometry.windows(*input_size)
    maps = _unpooled(last, inputs, layers[-1].map_size, threads)
    if last.second_order:
        by_cell = iter(contributions.reshape(geometry.n_cells, -1))
    else:
        by_cell = iter(contributions.reshape(-1, geometry.n_cells).T)
    shares = np.zeros(maps.shape[:2])
    for rows, columns in layers[-1].levels:
        for (top, down), (left, across) in itertools.product(
            zip(*rows, strict=True), zip(*columns, strict=True)
        ):
            cell = np.s_[top : top + len(down), left : left + len(across)]
            values = maps[cell].reshape(-1, maps.shape[2]).astype(np.float64)
            window = np.outer(down.astype(np.float64), across).ravel()
            if geometry.pooling == "max":
                own = np.bincount(values.argmax(axis=0), next(by_cell), len(values))
            else:
                own = _shares_of_mean(values, window, next(by_cell), last.second_order)
            shares[cell] += own.reshape(len(down), len(across))
    for depth in reversed(range(len(layers))):
        patches = _patches(shares.shape, geometry.filter_sizes[depth], geometry.strides[depth])
        shares = spread(shares, patches, layers[depth - 1].grid if depth else input_size)
        if depth:
            shares = spread(shares, layers[depth - 1].levels[0], layers[depth - 1].map_size)
    return spread(shares, grid_level((size[0], size[1]), input_size, "area"), size)


def _unpooled(layer: Layer, inputs: np.ndarray, size: tuple[int, int], threads: int) -> np.ndarray:
    """Return the layer's maps of one image, as ``(rows, columns, maps)``."""
    maps = allocate((layer.n_maps, *size), np.float32, "The maps")
    plain = replace(layer, second_order=False, takes_root=False)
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
