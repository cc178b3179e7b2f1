"""Fitting the test for unknown images, so that about 1% of ordinary new ones are flagged."""

from collections.abc import Sequence

import numpy as np

from shallowfast._data.folds import sample_evenly
from shallowfast._data.images import Images
from shallowfast.models import NoveltyTest, PooledModel, Subspace, pixel_statistics

_FALSE_ALARM_RATE = 0.01
# These bound the test's size and its time per image, however large the training set.
_MAX_IMAGES, _MAX_REFERENCES, _MAX_COLUMNS = 600, 128, 512
_RIDGE = 0.1
_VARIANCE_FLOOR = 0.3  # added to each feature's variance, as a share of their mean
_MAX_TAIL = 30
# A statistic may exceed its highest training value by this, and by more after few images.
_MARGINS = np.array([1.0, 1.5, 0.02, 0.03, 0.05, 0.05])
# A smaller copy of an image is rougher, and a few highlights are no overexposure.
_MIN_LIMITS = np.array([-np.inf, -np.inf, 0.7, 0.2, -np.inf, -np.inf])
_NO_LIMIT = 1e30


def fit_novelty_test(
    networks: Sequence[PooledModel],
    images: Images,
    labels: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    threads: int,
) -> NoveltyTest:
    """Fit the test. The images beyond the labels are copies at other exposures."""
    rows = sample_evenly(labels, groups, _MAX_IMAGES, rng)
    statistics = images.take(np.r_[rows, len(labels) : len(images)]).map(pixel_statistics, 2**17)
    images, labels, groups = images.take(rows), labels[rows], groups[rows]
    references = sample_evenly(labels, groups, _MAX_REFERENCES, rng)
    subspaces, distances = zip(
        *(_fit_subspace(net, images, groups, references, rng, threads) for net in networks),
        strict=True,
    )
    # From a handful of images, the limits must be wide.
    caution = 1 + 8 / len(np.unique(groups)) ** 2
    margins = caution * (statistics.std(axis=0) * min(15 / len(rows), 0.5) + _MARGINS)
    # The highest few values in a thousand may be mistakes, such as a blank frame.
    limits = np.quantile(statistics, 0.997, axis=0, method="higher") + margins
    if all(net.normalize_exposure for net in networks):
        limits[-2:] = _NO_LIMIT
    max_distance = caution * _upper_quantile(np.sum(distances, axis=0), _FALSE_ALARM_RATE)
    return NoveltyTest(subspaces, max_distance, np.maximum(limits, _MIN_LIMITS))


def _fit_subspace(
    net: PooledModel,
    images: Images,
    groups: np.ndarray,
    references: np.ndarray,
    rng: np.random.Generator,
    threads: int,
) -> tuple[Subspace, np.ndarray]:
    """Return the references' span, and the distances of images from it without their own group.

    The distance is a Gaussian process's predictive variance. With H = (K + λI)⁻¹, leaving out a
    group g makes that of its images the diagonal of (H_gg)⁻¹, less λ.
    """
    columns = np.sort(rng.permutation(net.n_outputs)[:_MAX_COLUMNS])
    features = net.apply(lambda matrix: Subspace.select(matrix, columns), images, threads, False)
    mean = features[references].mean(axis=0)
    variances = features.var(axis=0)
    scales = np.sqrt(variances + _VARIANCE_FLOOR * variances.mean() + 1e-12)
    rows = ((features - mean) / scales).astype(np.float64)
    variance = np.square(rows).sum(axis=1).mean() + 1
    rows = np.column_stack([rows, np.full(len(rows), np.sqrt(10 * variance))])  # an intercept
    ridge, spanning = _RIDGE * variance, rows[references]
    root = np.linalg.inv(np.linalg.cholesky(spanning @ spanning.T + ridge * np.eye(len(spanning))))
    basis = (root @ spanning).T
    others = rows[~np.isin(groups, groups[references])]
    parts = [np.square(others).sum(axis=1) - np.square(others @ basis).sum(axis=1)]
    for group in np.unique(groups[references]):
        own = root[:, groups[references] == group]
        parts.append(np.linalg.inv(own.T @ own).diagonal() - ridge)
    distances = np.concatenate(parts)
    basis[-1] *= rows[0, -1]
    unit = float(np.median(distances))
    basis = np.ascontiguousarray(basis, np.float32)
    return Subspace(columns, mean, scales, basis, float(10 * variance), unit), distances / unit


def _upper_quantile(values: np.ndarray, rate: float) -> float:
    """Return what a new value exceeds at that rate, if the highest values fall off exponentially.

    Unlike a sample quantile, this also reaches beyond the largest of a few dozen values.
    """
    count = int(np.clip(len(values) // 4, 1, _MAX_TAIL))
    start, *tail = np.sort(values)[-count - 1 :]
    if count >= 4:  # One stray image must not blunt the test.
        tail[-1] = tail[-2]
    tail_rate = (count + 1) / (len(values) + 1)
    return float(start + np.sum(tail - start) * ((tail_rate / rate) ** (1 / count) - 1))
