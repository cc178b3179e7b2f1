"""Filter learning as NumPy does it best: cache-sized patch matrices, in float32, through BLAS."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

_BATCH = 4


def patch_columns(planes: np.ndarray, size: int) -> np.ndarray:
    """(n, channels, H, W) to one patch a column, which copies whole rows of pixels."""
    windows = sliding_window_view(planes, (size, size), axis=(2, 3))
    return windows.transpose(1, 4, 5, 0, 2, 3).reshape(planes.shape[1] * size * size, -1)


def stage_inputs(X: np.ndarray, first: np.ndarray | None) -> Iterator[np.ndarray]:
    """Yield batches of images as planes or, given the first stage's filters, one image's maps."""
    for start in range(0, len(X), _BATCH):
        planes = X[start : start + _BATCH].transpose(0, 3, 1, 2).astype(np.float32)
        if first is None:
            yield planes
            continue
        pad = first.shape[-1] // 2
        columns = patch_columns(
            np.pad(planes, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), first.shape[-1]
        )
        maps = (first.reshape(len(first), -1) @ columns).reshape(len(first), -1, 1, *X.shape[1:3])
        yield from maps.swapaxes(0, 1)


def in_threads(
    function: Callable[[np.ndarray], Any], parts: list[np.ndarray], threads: int
) -> list[Any]:
    """The copies do not use BLAS's threads, so the images are shared out instead."""
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, parts))


def pcanet_filters(
    X: np.ndarray, n_filters: tuple[int, int], size: int, threads: int, views: int = 1
) -> list[np.ndarray]:
    """With two ``views``, the patches are doubled, which is the product that CCA needs."""
    filters: list[np.ndarray] = []

    def second_moment(images: np.ndarray) -> np.ndarray:
        total = np.zeros(())
        for planes in stage_inputs(images, filters[0] if filters else None):
            columns = patch_columns(
                planes if views == 1 else np.tile(planes, (1, views, 1, 1)), size
            )
            total = total + columns @ columns.T
        return total

    for count in n_filters:
        moment = sum(in_threads(second_moment, np.array_split(X, threads), threads))
        moment = moment[: len(moment) // views, : len(moment) // views]
        centre = np.kron(np.eye(len(moment) // size**2), np.eye(size**2) - 1 / size**2)
        vectors = np.linalg.eigh(centre @ moment @ centre)[1][:, ::-1][:, :count]
        filters.append(vectors.T.reshape(count, -1, size, size).astype(np.float32))
    return filters
