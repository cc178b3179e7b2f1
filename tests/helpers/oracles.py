"""Plain float64 NumPy versions of the kernels, and random inputs for them."""

import math
from fractions import Fraction

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata


def planes(X):
    X = np.asarray(X, np.float64)
    return X[:, None] if X.ndim == 3 else X.transpose(0, 3, 1, 2)


def patches(maps, size):
    """(n, channels, H, W) to (n, rows, columns, channels, h, w)."""
    return sliding_window_view(maps, size, axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)


def correlate(maps, filters):
    h, w = filters.shape[-2:]
    padded = np.pad(maps, [(0, 0), (0, 0), ((h - 1) // 2, h // 2), ((w - 1) // 2, w // 2)])
    return np.einsum(
        "nyxcij,fcij->nfyx", patches(padded, (h, w)), filters.astype(np.float64), optimize=True
    )


def responses(X, stages):
    maps = correlate(planes(X), stages[0])
    for stage in stages[1:]:
        banks = stage if stage.ndim == 5 else [stage] * maps.shape[1]
        maps = np.hstack([correlate(maps[:, [m]], bank) for m, bank in enumerate(banks)])
    return maps


def hash_codes(X, stages, threshold=0.0):
    bits = stages[-1].shape[-4]
    signs = responses(X, stages) > threshold
    signs = signs.reshape(len(signs), -1, bits, *signs.shape[2:])
    return np.einsum("nmbyx,b->nmyx", signs, 2 ** np.arange(bits)[::-1])


def tie_thresholds(X, stages):
    """Return the value that each response must exceed, in a network whose weights can cancel."""
    largest, norms = np.abs(X).max(axis=3).astype(float), np.ones(1)
    for filters in stages:
        h, w = filters.shape[2:]
        padded = np.pad(largest, ((0, 0), ((h - 1) // 2, h // 2), ((w - 1) // 2, w // 2)))
        largest = sliding_window_view(padded, (h, w), axis=(1, 2)).max(axis=(3, 4))
        norms = np.outer(norms, np.abs(filters).sum(axis=(1, 2, 3))).ravel()
    return 2.0**-21 * norms[:, None, None] * largest[:, None]


def differing_bits(codes, expected, bits):
    return np.bitwise_count(codes ^ expected).sum() / (codes.size * bits)


def assert_same_up_to_sign(filters, expected, atol=1e-5):
    filters = filters.reshape(len(filters), -1)
    signs = np.sign(np.sum(filters * expected, axis=1, keepdims=True))
    np.testing.assert_allclose(filters * signs, expected, atol=atol)


def spans(length, block, overlap, cells):
    if block is None:
        return [(i * length // cells, (i + 1) * length // cells) for i in range(cells)]
    stride = max(1, math.floor((1 - Fraction(str(overlap))) * block + Fraction(1, 2)))
    return [(start, start + block) for start in range(0, length - block + 1, stride)]


def histograms(codes, bits, block_size=None, block_overlap=0.5, grid=None, pyramid=None, norm=None):
    n, maps, height, width = codes.shape
    block, grid = block_size or (None, None), grid or (4, 4)
    rows = spans(height, block[0], block_overlap, grid[0])
    columns = spans(width, block[1], block_overlap, grid[1])
    counts = np.zeros((n, maps, len(rows), len(columns), 2**bits))
    for image, m, i, j in np.ndindex(counts.shape[:4]):
        inside = codes[image, m, slice(*rows[i]), slice(*columns[j])].ravel()
        counts[image, m, i, j] = np.bincount(inside, minlength=2**bits) / (
            1 if block_size else inside.size
        )

    def cell(span, length, level):
        centre = span[0] + math.ceil((span[1] - span[0]) / 2)
        return math.ceil(centre / Fraction(length, level)) - 1

    if pyramid:
        levels = []
        for level in pyramid:
            pooled = np.zeros((n, maps, level, level, 2**bits))
            for i, j in np.ndindex(len(rows), len(columns)):
                best = pooled[:, :, cell(rows[i], height, level), cell(columns[j], width, level)]
                np.maximum(best, counts[:, :, i, j], out=best)
            levels.append(pooled.reshape(n, maps, -1, 2**bits))
        counts = np.concatenate(levels, axis=2)
    if norm == "tied_rank":
        zeros = (counts == 0).sum(axis=-1, keepdims=True)
        counts = np.where(counts > 0, rankdata(counts, axis=-1) - zeros, 0)
    if norm:
        counts = counts if norm == "l2" else np.sqrt(counts)
        counts = counts / np.maximum(np.linalg.norm(counts, axis=-1, keepdims=True), 1e-30)
    return counts.reshape(n, -1)


def textures(n, shape=(16, 16), classes=3, seed=0, shift=7):
    """Smooth noise with stripes whose direction tells the class, as uint8."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    rows, columns = np.indices(shape[:2])
    angles = np.pi * y[:, None, None] / classes
    stripes = np.sin(
        rows * np.cos(angles) + columns * np.sin(angles) + rng.uniform(0, shift, (n, 1, 1))
    )
    noise = gaussian_filter(rng.normal(size=(n, *shape)), 0.7, axes=(1, 2))
    stripes = stripes if len(shape) == 2 else stripes[..., None]
    return np.clip(128 + 35 * stripes + 60 * noise, 0, 255).astype(np.uint8), y
