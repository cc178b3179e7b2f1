"""Filter learning as NumPy does it best: cache-sized patch matrices, in float32, through BLAS."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import ThreadpoolController

_BATCH_PIXELS = 4096
_libraries = functools.cache(ThreadpoolController)


def patch_columns(planes: np.ndarray, size: int) -> np.ndarray:
    """(n, channels, H, W) to one patch a column, which copies whole rows of pixels."""
    windows = sliding_window_view(planes, (size, size), axis=(2, 3))
    return windows.transpose(1, 4, 5, 0, 2, 3).reshape(planes.shape[1] * size * size, -1)


def _batches(X: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BATCH_PIXELS // (X.shape[1] * X.shape[2]))
    for start in range(0, len(X), step):
        yield X[start : start + step].transpose(0, 3, 1, 2).astype(np.float32)


def _bands(planes: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield the patches of a large image a few rows at a time."""
    step = max(1, 2 * _BATCH_PIXELS // (len(planes) * planes.shape[3]))
    for top in range(0, planes.shape[2] - size + 1, step):
        yield patch_columns(planes[:, :, top : top + step + size - 1], size)


def _responses(planes: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Return (n, filters, H, W)."""
    size, weights = filters.shape[-1], filters.reshape(len(filters), -1)
    padded = np.pad(planes, [(0, 0), (0, 0), *[((size - 1) // 2, size // 2)] * 2])
    shape = len(filters), len(planes), -1, planes.shape[3]
    bands = [(weights @ columns).reshape(shape) for columns in _bands(padded, size)]
    return (bands[0] if len(bands) == 1 else np.concatenate(bands, axis=2)).swapaxes(0, 1)


def correlate(X: np.ndarray, stages: Any, separable: bool, threads: int) -> np.ndarray:
    """Stands in for the compiled function, with up to one stage of square filters."""
    return np.concatenate([_responses(x, stages[0][0]) if stages else x for x in _batches(X)])


def patch_moments(
    X: np.ndarray, stages: Any, separable: bool, size: int, _: int, per_map: bool, threads: int
) -> np.ndarray:
    """Stands in for the compiled function, with up to one stage of square filters."""
    maps = stages[0].shape[1] if stages else 1
    values = (1 if stages else X.shape[3]) * size**2

    def add_up(images: np.ndarray) -> np.ndarray:
        totals = np.zeros((maps if per_map else 1, 1 + values, values))
        for planes in _batches(images):
            each = (
                _responses(planes, stages[0][0]).swapaxes(0, 1)[:, :, None] if stages else [planes]
            )
            for index, own in enumerate(each):
                for columns in _bands(own, size):
                    totals[index * per_map, 0] += columns @ np.ones_like(columns[0])
                    totals[index * per_map, 1:] += columns @ columns.T
        return totals

    if min(threads, len(X), X[..., 0].size * maps // (8 * _BATCH_PIXELS)) <= 1:
        return add_up(X)
    return sum(in_threads(add_up, np.array_split(X, threads), threads))


def in_threads(
    function: Callable[[np.ndarray], Any], parts: list[np.ndarray], threads: int
) -> list[Any]:
    """The copies do not use BLAS's threads, so the images are shared out instead."""
    with _libraries().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, parts))


def pcanet_filters(
    X: np.ndarray, n_filters: tuple[int, int], size: int, threads: int, views: int = 1
) -> list[np.ndarray]:
    """With two ``views``, the patches are doubled, which is the product that CCA needs."""
    filters: list[np.ndarray] = []

    def doubled(images: np.ndarray) -> np.ndarray:
        total = np.zeros(())
        for planes in _batches(images):
            for own in _responses(planes, filters[0])[:, :, None] if filters else [planes]:
                columns = patch_columns(np.tile(own, (1, views, 1, 1)), size)
                total = total + columns @ columns.T
        return total

    for count in n_filters:
        if views == 1:
            stages = [x[None] for x in filters]
            moment = patch_moments(X, stages, False, size, size, False, threads)[0, 1:]
        else:
            moment = sum(in_threads(doubled, np.array_split(X, threads), threads))
            moment = moment[: len(moment) // views, : len(moment) // views]
        centre = np.kron(np.eye(len(moment) // size**2), np.eye(size**2) - 1 / size**2)
        vectors = np.linalg.eigh(centre @ moment @ centre)[1][:, ::-1][:, :count]
        filters.append(vectors.T.reshape(count, -1, size, size).astype(np.float32))
    return filters


def whitened_patches(
    X: np.ndarray, size: int, count: int, normalized: bool, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of patches after ZCA, and its matrix."""
    windows = sliding_window_view(X, (size, size), axis=(1, 2))
    drawn = np.random.default_rng(0).choice(windows[..., 0, 0, 0].size, count, replace=False)
    rows = windows[np.unravel_index(drawn, windows.shape[:3])].reshape(count, -1)
    rows = rows.astype(np.float32, copy=False)
    if normalized:
        floor = 0.0025 * rows[:4096].var()
        rows -= rows.mean(axis=1, keepdims=True)
        rows /= np.sqrt(np.vecdot(rows, rows) / rows.shape[1] + floor)[:, None]
    rows -= rows.mean(axis=0)
    values, vectors = np.linalg.eigh((rows.T @ rows / count).astype(np.float64))
    matrix = (vectors / np.sqrt(values.clip(0) + ridge * values.mean()) @ vectors.T).astype(
        np.float32
    )
    return rows @ matrix, matrix


def mini_batch_centroids(rows: np.ndarray, count: int) -> np.ndarray:
    """Three passes of scikit-learn's mini-batch k-means, on its own threads."""
    start = np.random.default_rng(0).normal(0, 0.1, (count, rows.shape[1])).astype(np.float32)
    model = MiniBatchKMeans(count, init=start, compute_labels=False, random_state=0)
    for batch in np.array_split(rows, max(1, len(rows) // 4096)) * 3:
        model.partial_fit(batch)
    return model.cluster_centers_
