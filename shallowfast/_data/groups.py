"""Which images must stay together in validation: those of one group, and copies."""

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from shallowfast._data.images import Images


def find_groups(images: Images, groups: Any) -> np.ndarray:
    """Return each image's group, counted from 0, with the groups of identical images joined."""
    # A chance collision of checksums only keeps two more images together.
    copies = np.unique(images.map(_checksums, 2**20), return_inverse=True)[1]
    if groups is None:
        return _in_order_of_appearance(copies)
    if np.shape(groups) != (len(images),):
        raise ValueError(
            f"groups has shape {np.shape(groups)}, but there are {len(images)} images. Pass one "
            "group for each."
        )
    try:
        given = np.unique(groups, return_inverse=True)[1]
    except TypeError:
        raise ValueError("The groups are of mixed types, or some are missing.") from None
    links = sparse.coo_array(
        (np.ones(len(images)), (given, len(images) + copies)), (2 * len(images),) * 2
    )
    return _in_order_of_appearance(
        sparse.csgraph.connected_components(links, directed=False)[1][given]
    )


def _checksums(pixels: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(np.ascontiguousarray(image).data) for image in pixels])


def _in_order_of_appearance(keys: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]
