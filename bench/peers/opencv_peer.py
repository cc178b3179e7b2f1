"""Correlation in OpenCV, on its own threads or on, one thread per image."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from harness import Peers

Filter = Callable[[np.ndarray, np.ndarray], None]


def _peers(apply: Filter, X: np.ndarray, count: int, threads: int) -> Peers:
    def run(shared_threads: int, own_threads: int) -> np.ndarray:
        cv2.setNumThreads(own_threads)
        out = np.empty((len(X), count, *X.shape[1:3]), np.float32)

        def work(first: int) -> None:
            for i in range(first, len(X), shared_threads):
                image = X[i].astype(np.float32) if X.dtype == np.float64 else X[i]
                apply(image, out[i])

        if shared_threads == 1:
            work(0)
        else:
            with ThreadPoolExecutor(shared_threads) as pool:
                list(pool.map(work, range(shared_threads)))
        return out

    peers = {"OpenCV": functools.partial(run, 1, threads)}
    if min(threads, len(X)) > 1:
        peers["OpenCV,, one thread per image"] = functools.partial(run, threads, 1)
    return peers


def _options(size: int) -> dict[str, object]:
    return {"anchor": ((size - 1) // 2,) * 2, "borderType": cv2.BORDER_CONSTANT}


def correlations(X: np.ndarray, filters: np.ndarray, threads: int) -> Peers:
    """For grey images and square filters."""
    options = _options(filters.shape[1])

    def apply(image: np.ndarray, out: np.ndarray) -> None:
        image = np.ascontiguousarray(image, np.float32)
        for kernel, plane in zip(filters, out, strict=True):
            cv2.filter2D(image, cv2.CV_32F, kernel, plane, **options)

    return _peers(apply, X, len(filters), threads)


def separable_correlations(
    X: np.ndarray, columns: np.ndarray, rows: np.ndarray, mixes: np.ndarray, threads: int
) -> Peers:
    options, is_grey = _options(columns.shape[1]), mixes.shape[1] == 1
    factors = list(zip(rows * mixes if is_grey else rows, columns, strict=True))

    def apply(image: np.ndarray, out: np.ndarray) -> None:
        if is_grey:
            planes = [np.ascontiguousarray(image)] * len(out)
        else:
            pixels = np.ascontiguousarray(image, np.float32).reshape(-1, image.shape[2])
            planes = (mixes @ pixels.T).reshape(out.shape)
        for i, (row, column) in enumerate(factors):
            cv2.sepFilter2D(planes[i], cv2.CV_32F, row, column, out[i], **options)

    return _peers(apply, X, len(columns), threads)


def read_images(paths: list[Path], threads: int) -> np.ndarray:
    """Return ``(n, H, W, channels)``, of grey or RGB files of one size."""
    first = cv2.imread(paths[0], cv2.IMREAD_UNCHANGED)
    out = np.empty((len(paths), *first.shape), np.uint8)
    mode = cv2.IMREAD_GRAYSCALE if first.ndim == 2 else cv2.IMREAD_COLOR_RGB

    def work(start: int) -> None:
        for i in range(start, len(paths), threads):
            out[i] = cv2.imread(paths[i], mode)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    return out.reshape(*out.shape[:3], -1)
