"""Splits samples into groups of bounded size by their content, whatever their order."""

import hashlib

import numpy as np
import scipy.sparse as sp

from shallowfast._linalg.eigen import symmetric_eigen
from shallowfast._linalg.pca import gram_whitener
from shallowfast._linalg.rows import Rows, inner_products

_LANDMARKS = 256
_DIMENSIONS = 64


def content_groups(
    samples: Rows, max_size: int, threads: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return groups of row indices, and each sample's place in their concatenation.

    Equal rows appear once and share a place. Rows are ordered by a hash of their bytes, so that
    even the rounding of what follows ignores the order in which they came.
    """
    _, distinct, copies = np.unique(_digests(samples), return_index=True, return_inverse=True)
    groups = [np.arange(len(distinct))]
    if len(distinct) > max_size:
        groups = _bisect(_sketch(samples[distinct], threads), groups[0], max_size)
    places = np.argsort(np.concatenate(groups))
    return [distinct[group] for group in groups], places[copies]


def _digests(samples: Rows) -> np.ndarray:
    if sp.issparse(samples):
        indices, values = (
            np.split(array, samples.indptr[1:-1]) for array in (samples.indices, samples.data)
        )
        rows = (
            i.astype(np.int64).tobytes() + v.tobytes() for i, v in zip(indices, values, strict=True)
        )
    else:
        rows = (row.tobytes() for row in samples)
    return np.array([hashlib.sha256(row).digest() for row in rows])


def _sketch(samples: Rows, threads: int) -> np.ndarray:
    """Project on the leading singular vectors of the first rows, which the hash made random."""
    products = inner_products(samples, samples[:_LANDMARKS], threads).astype(np.float64)
    return products @ gram_whitener(products[:_LANDMARKS], _DIMENSIONS)


def _bisect(points: np.ndarray, members: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split by two-means from the principal axis. Each side gets at least a quarter."""
    count = len(members)
    if count <= max_size:
        return [members]
    centred = points[members] - points[members].mean(axis=0)
    axis = symmetric_eigen(centred.T @ centred)[1][:, 0]
    cuts = np.arange(max(count // 4, 1), count - max(count // 4, 1) + 1)
    for _ in range(5):
        positions = centred @ axis
        order = np.argsort(positions, kind="stable")
        separations = np.cumsum(positions[order])[cuts - 1] ** 2 / (cuts * (count - cuts))
        sides = np.split(order, [cuts[separations.argmax()]])
        axis = centred[sides[1]].mean(axis=0)
    return [group for side in sides for group in _bisect(points, members[np.sort(side)], max_size)]
