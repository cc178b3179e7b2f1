"""Blocks, and the sparse matrix of the histograms of the codes in them."""

import copy
import functools
import math
from typing import Any, Literal

import numpy as np

from shallowfast import _core
from shallowfast._data.images import too_small
from shallowfast._support.checks import (
    check_choice,
    check_integer,
    check_number,
    check_pair,
    is_sequence,
)
from shallowfast._support.expect import expect
from shallowfast._support.memory import require_memory
from shallowfast._support.model import Model

DEFAULT_GRID = (4, 4)
NORMS = (None, "l2", "hellinger", "tied_rank")
MAX_PYRAMID_LEVEL = 64
BlockNorm = Literal["l2", "hellinger", "tied_rank"] | None
_MAX_STAGED_ENTRIES = 2**24
_MAX_INT32 = 2**31 - 1


class Blocks(Model):
    """How a map of any size is cut into blocks, and what becomes of their histograms."""

    size: tuple[int, int] | None  # None for a grid
    stride: tuple[int, int]
    grid: tuple[int, int]
    pyramid: tuple[int, ...]
    norm: BlockNorm

    def validate(self) -> None:
        sides = (*(self.size or ()), *self.stride, *self.grid, *self.pyramid)
        expect(0 < min(sides) <= max(sides) < 2**31, "the sides of blocks must be positive")
        expect(max((len(self.pyramid), *self.pyramid)) <= MAX_PYRAMID_LEVEL, "too fine a pyramid")
        height, width = self.size or (1, 1)
        expect(self.stride[0] <= height and self.stride[1] <= width, "the stride leaves gaps")

    # Equal blocks share their cached layouts.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blocks) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    @classmethod
    def parse(
        cls, block_size: Any, block_overlap: Any, grid: Any, pyramid: Any, norm: Any
    ) -> "Blocks":
        if block_size is not None and grid is not None:
            raise ValueError("block_size and grid both say where the blocks lie. Set only one.")
        overlap = check_number("block_overlap", block_overlap)
        if overlap >= 1:
            raise ValueError(f"block_overlap is a fraction below 1, not {block_overlap!r}.")
        size = None if block_size is None else check_pair("block_size", block_size)
        # Halves round up, also where the product falls just short of one in binary.
        down, across = (max(1, int((1 - overlap) * side + 0.5 + 1e-9)) for side in size or (1, 1))
        if pyramid is not None and not is_sequence(pyramid):
            raise ValueError(f"pyramid must be levels such as (4, 2, 1), not {pyramid!r}.")
        levels = () if pyramid is None else pyramid
        return cls(
            size,
            (down, across),
            DEFAULT_GRID if grid is None else check_pair("grid", grid),
            tuple(check_integer("A pyramid level", x, 1, MAX_PYRAMID_LEVEL) for x in levels),
            check_choice("norm", norm, NORMS),
        )

    def misfit(self, height: int, width: int) -> str | None:
        """Return the reason to refuse an image that is too small for the blocks."""
        if self.size:
            return too_small(self.size, "a block", "a smaller block_size", height, width)
        return too_small(self.grid, "the grid", "a smaller grid", height, width)

    def require_fit(self, height: int, width: int) -> None:
        if cause := self.misfit(height, width):
            raise ValueError(cause)

    def n_histograms(self, image_size: tuple[int, int] | None) -> int:
        """Return the number of histograms per map. Only blocks of a fixed size need the image's."""
        if self.pyramid:
            return sum(level**2 for level in self.pyramid)
        if self.size is None:
            return math.prod(self.grid)
        assert image_size is not None
        sides = zip(image_size, self.size, self.stride, strict=True)
        return math.prod((length - size) // stride + 1 for length, size, stride in sides)

    def spans(self, axis: int, length: int) -> np.ndarray:
        """Return the start and end of each block along an axis."""
        if self.size is None:
            edges = np.arange(self.grid[axis] + 1) * length // self.grid[axis]
            return np.stack([edges[:-1], edges[1:]], axis=1)
        starts = np.arange(0, length - self.size[axis] + 1, self.stride[axis])
        return np.stack([starts, starts + self.size[axis]], axis=1)

    def layout(self, height: int, width: int, bits: int) -> _core.Layout:
        return _make_layout(self, height, width, bits)

    def cell_plan(self, height: int, width: int, bits: int) -> _core.CellPlan:
        return _make_cell_plan(self, height, width, bits)


@functools.lru_cache(maxsize=32)
def _make_layout(blocks: Blocks, height: int, width: int, bits: int) -> _core.Layout:
    blocks.require_fit(height, width)
    rows, columns = blocks.spans(0, height), blocks.spans(1, width)
    pools = np.empty((len(rows), len(columns), len(blocks.pyramid)), np.int32)
    pool_count = 0
    for index, level in enumerate(blocks.pyramid):
        # A block belongs to the cell that holds its centre, with pixels counted from 1.
        row, column = (
            ((spans.sum(axis=1) + 1) // 2 * level - 1) // length
            for spans, length in ((rows, height), (columns, width))
        )
        pools[:, :, index] = pool_count + row[:, None] * level + column
        pool_count += level * level
    averaged, norm = blocks.size is None, _core.Norm[blocks.norm or "none"]
    return _core.Layout(
        height, width, bits, rows.tolist(), columns.tolist(), averaged, pools, pool_count, norm
    )


@functools.lru_cache(maxsize=32)
def _make_cell_plan(blocks: Blocks, height: int, width: int, bits: int) -> _core.CellPlan:
    return _core.CellPlan(blocks.layout(height, width, bits))


def require_histogram_memory(entries: float) -> None:
    require_memory(
        entries * (12 if entries > _MAX_INT32 else 8),
        "The sparse feature matrix",
        "ShallowClassifier trains and predicts without it, and encode gives the far smaller "
        "codes; or transform fewer images per call.",
    )


def histogram_matrix(codes: np.ndarray, layout: _core.Layout, threads: int) -> Any:
    """`block_histograms` of checked arguments."""
    n, maps, height, width = codes.shape
    max_entries, n_columns = n * maps * layout.max_entries, maps * layout.map_width
    is_small = max_entries <= _MAX_STAGED_ENTRIES and max(max_entries, n_columns) <= _MAX_INT32
    # Counting first is cheap only where entries are many and bins few.
    if is_small and (
        layout.max_entries <= height * width or layout.map_width > 16 * layout.max_entries
    ):
        starts, columns, values = layout.build_pieces(codes, threads)
    else:
        starts = np.concatenate([[0], layout.piece_sizes(codes, threads).ravel()]).cumsum()
        require_histogram_memory(entries := int(starts[-1]))
        index_type = np.int64 if max(entries, n_columns) > _MAX_INT32 else np.int32
        columns, values = np.empty(entries, index_type), np.empty(entries, np.float32)
        layout.write_pieces(codes, starts, columns, values, threads)
    # Filled in place: SciPy's constructor would read the arrays through, and might copy them.
    matrix = copy.copy(_empty_matrix(n, n_columns))
    matrix.indptr = starts[:: (len(starts) - 1) // n].astype(columns.dtype)
    matrix.indices, matrix.data = columns, values
    matrix.has_canonical_format = True
    return matrix


@functools.lru_cache(maxsize=8)
def _empty_matrix(rows: int, columns: int) -> Any:
    from scipy import sparse

    return sparse.csr_matrix((rows, columns), dtype=np.float32)
