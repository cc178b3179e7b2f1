"""Blocks, and the histograms of the codes in them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from shallowfast._data.filters import MAX_BITS, code_dtype
from shallowfast._linalg.histograms import Blocks, histogram_matrix
from shallowfast._support.checks import check_integer
from shallowfast._support.threads import thread_count


def block_histograms(
    codes: ArrayLike,
    bits: int,
    block_size: int | tuple[int, int] | None = None,
    block_overlap: float = 0.5,
    *,
    grid: int | tuple[int, int] | None = None,
    pyramid: tuple[int, ...] | None = None,
    norm: str | None = None,
    n_jobs: int | None = None,
) -> sparse.csr_matrix:
    """Count the codes in each block of each map.

    Parameters
    ----------
    codes : integer array of shape (n, maps, H, W)
    bits : int
        From 1 to 16. Every code must be below ``2**bits``.
    block_size, block_overlap, grid, pyramid, norm
        As in `PCANet`.

    Returns
    -------
    float32 CSR matrix with one row per image
        Columns run (map, block row, block column, bin), or with a pyramid (map, cell, bin).
    """
    bits = check_integer("bits", bits, 1, MAX_BITS)
    blocks = Blocks.parse(block_size, block_overlap, grid, pyramid, norm)
    codes = np.asarray(codes)
    if codes.ndim != 4 or codes.size == 0 or codes.dtype.kind not in "iu":
        raise ValueError(
            "codes must be integers of shape (n, maps, height, width) with no empty axis, "
            f"not {codes.dtype} of shape {codes.shape}."
        )
    limits = np.iinfo(codes.dtype)
    if (limits.min < 0 and codes.min() < 0) or (limits.max >> bits and int(codes.max()) >> bits):
        raise ValueError(f"Codes of {bits} bits must lie from 0 to {2**bits - 1}.")
    codes = np.require(codes, code_dtype(bits), ["C", "A"])
    layout = blocks.layout(codes.shape[2], codes.shape[3], bits)
    return histogram_matrix(codes, layout, thread_count(n_jobs))
