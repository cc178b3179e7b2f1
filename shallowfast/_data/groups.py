"""Which images must stay together in validation: those of one group, and copies."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shallowfast._data.copies import join, join_near_copies
from shallowfast._data.images import Images
from shallowfast._support.blas import serial_blas
from shallowfast._support.checks import is_missing

# More near copies than this, if they are most of their class, are just what the class looks like.
_MAX_COPIES = 10


class Grouping(NamedTuple):
    groups: np.ndarray  # of each image, counted from 0 in order of appearance
    n_near_copies: int  # the images that nearly repeat another, not counting one of each set


def find_groups(
    images: Images,
    groups: ArrayLike | None = None,
    threads: int = 1,
    labels: np.ndarray | None = None,
) -> Grouping:
    """Join the given groups with exact copies, and with near copies that have the same label.

    An image whose group is missing (None, NaN or "") is a group of its own.
    """
    rows = np.arange(len(images))
    given = rows if groups is None else first_of_group(groups, len(images))
    labels = 0 * rows if labels is None else np.unique(labels, return_inverse=True)[1]
    images.require_finite()
    exact = np.unique(images.map(_checksums, 2**20), return_inverse=True)[1]
    with serial_blas():
        near = join_near_copies(images, exact, labels, threads)
    is_copy = np.bincount(near)[near] <= np.maximum(np.bincount(labels)[labels] / 2, _MAX_COPIES)
    copies = join(exact, rows[is_copy], _first_of_key(near)[is_copy])
    firsts = _first_of_key(join(copies, rows, given))
    return Grouping(np.unique(firsts, return_inverse=True)[1], int(exact.max() - copies.max()))


def first_of_group(groups: ArrayLike, n_images: int) -> np.ndarray:
    """Return, for each image, the first row that has its group."""
    names = np.asarray(groups, object)
    if names.shape != (n_images,):
        raise ValueError(
            f"groups has shape {names.shape}, but there are {n_images} images. Pass one group for "
            "each."
        )
    firsts: dict[object, int] = {}
    own = (object() if is_missing(x) or x == "" else x for x in names)
    return np.array([firsts.setdefault(x, row) for row, x in enumerate(own)])


def _checksums(pixels: np.ndarray) -> np.ndarray:
    return np.array([hashlib.sha256(np.ascontiguousarray(x).data).digest() for x in pixels])


def _first_of_key(keys: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]
