"""The hash network: stages of filters, a sign hash and block histograms. Learners plug into it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from shallowfast import _core
from shallowfast._base.network import ImageNetwork
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.filters import code_dtype
from shallowfast._data.images import Images
from shallowfast._data.labels import check_labels
from shallowfast._linalg.histograms import Blocks, histogram_matrix, require_histogram_memory
from shallowfast._linalg.matrices import CodeMatrix, Matrix
from shallowfast._support.checks import (
    check_choice,
    check_filter_sizes,
    check_integer,
    is_int8,
    is_sequence,
    make_rng,
)
from shallowfast._support.progress import progress
from shallowfast._support.runtime import allocate, thread_count
from shallowfast.features.hashing._banks import Learned, make_banks, stacked_filters
from shallowfast.features.hashing._stage import MEAN_REMOVALS, PatchSpace, Stage

MAX_PATCH_VALUES = 4096
# Codes that are only on their way to histograms are made this many bytes at a time.
_BATCH_BYTES = 2**26

PARAMETERS = """n_filters : tuple of int, default=(8, 8)
        One entry a stage. The last is the number of bits in a code, at most 16.
    filter_size : int or tuple, default=5
        An int, or one entry a stage, each an int or ``(h, w)``.
    block_size : int or (h, w), optional
        Features are the counts of each code in blocks of this size.
    block_overlap : float, default=0.5
        The fraction of a block that it shares with the next.
    grid : (rows, columns), optional
        Blocks that divide an image of any size; counts are divided by the block's area. With
        neither ``block_size`` nor ``grid``, the blocks are a grid of 4×4.
    pyramid : tuple of int, optional
        Levels to max-pool the blocks into, such as ``(4, 2, 1)``.
    norm : {None, "l2", "hellinger", "tied_rank"}, default=None
        Applied to each block or pyramid cell.
    remove_mean : {"channel", "patch", None}
        Remove each channel's mean from a patch, one mean over all channels (which keeps colour),
        or none.
    separable : bool
        Use rank-one filters and the separable kernel.
    precision : {"float32", "int8"}, default="float32"
        ``"int8"`` convolves in 8-bit integers, and a classifier looks its weights up as bytes.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``; ``(1, -1)`` for signals.
    random_state : int, RandomState or None, default=0
        For the networks that draw numbers.
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars."""


class HashNetwork(ImageNetwork):
    """The base of all hash networks. A subclass writes `_learn`."""

    filters_: list[np.ndarray]
    _is_supervised = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{parameters}", PARAMETERS)

    def __init__(
        self,
        n_filters: Any = (8, 8),
        filter_size: Any = 5,
        block_size: Any = None,
        block_overlap: float = 0.5,
        *,
        grid: Any = None,
        pyramid: Any = None,
        norm: str | None = None,
        remove_mean: str | None = "channel",
        separable: bool = False,
        precision: str = "float32",
        image_shape: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_filters = n_filters
        self.filter_size = filter_size
        self.block_size = block_size
        self.block_overlap = block_overlap
        self.grid = grid
        self.pyramid = pyramid
        self.norm = norm
        self.remove_mean = remove_mean
        self.separable = separable
        self.precision = precision
        self.image_shape = image_shape
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _learn(self, stage: Stage) -> Learned:
        """Return the directions for one bank, or a list with those of each map's bank."""
        raise NotImplementedError

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None:
        labels = None
        if self._is_supervised:
            labels = check_labels(y, len(images), type(self).__name__)[1]
        first = self._first_stage(images, labels)
        if unlabeled is not None and not self._is_supervised:
            first = replace(first, images=images + unlabeled)
        self.filters_ = self._learn_filters(first, self._learn)

    def _first_stage(self, images: Images, labels: np.ndarray | None) -> Stage:
        """Check the parameters against the images, and keep what they say about the codes."""
        self.n_filters_, spaces = self._check_stages(images.channels)
        self.blocks_ = self._check_blocks(images)
        rng = make_rng(self.random_state)
        threads = thread_count(self.n_jobs)
        return Stage(self.n_filters_, spaces, images, labels, bool(self.separable), threads, rng)

    def _learn_filters(self, stage: Stage, learn: Callable[[Stage], Learned]) -> list[np.ndarray]:
        with progress("Learning filters", len(stage.counts), self.verbose) as advance:
            while not stage.is_past_the_last:
                stage = stage.followed_by(make_banks(learn(stage), stage, type(self).__name__))
                advance(1)
        return stacked_filters(stage)

    def _check_stages(self, channels: int) -> tuple[tuple[int, ...], list[PatchSpace]]:
        given = (
            self.n_filters
            if is_sequence(self.n_filters) and len(self.n_filters)
            else [self.n_filters]
        )
        counts = tuple(check_integer("Each entry of n_filters", count) for count in given)
        code_dtype(counts[-1])
        check_choice("separable", self.separable, (False, True))
        is_int8(self.precision)
        remove_mean = check_choice("remove_mean", self.remove_mean, MEAN_REMOVALS)
        spaces: list[PatchSpace] = []
        for count, size in zip(
            counts, check_filter_sizes(self.filter_size, len(counts)), strict=True
        ):
            space = PatchSpace((1 if spaces else channels, *size), remove_mean)
            patch = f"a {size[0]}×{size[1]} patch of {space.shape[0]} channel(s)"
            if math.prod(space.shape) > MAX_PATCH_VALUES:
                raise ValueError(
                    f"A filter may have {MAX_PATCH_VALUES} values, and {patch} has more. Use a "
                    "smaller filter_size or fewer channels."
                )
            if count > space.dimensions:
                raise ValueError(
                    f"Stage {len(spaces) + 1} asks for {count} filters, but {patch} has only "
                    f"{space.dimensions} dimensions with remove_mean={remove_mean!r}. Lower "
                    "n_filters or raise filter_size."
                )
            spaces.append(space)
        return counts, spaces

    def _check_blocks(self, images: Images) -> Blocks:
        blocks = Blocks.parse(
            self.block_size, self.block_overlap, self.grid, self.pyramid, self.norm
        )
        if len(images.sizes) > 1 and blocks.size and not blocks.pyramid:
            raise ValueError(
                "The images differ in size, so block_size would give them different numbers of "
                "features. Resize them, or use grid= or pyramid=."
            )
        for size in images.sizes:
            blocks.require_fit(*size)
        return blocks

    def _needs_one_size(self) -> bool:
        return self.block_size is not None and not self.pyramid

    def _takes_any_size(self) -> bool:
        return self.grid is not None or bool(self.blocks_.pyramid)

    @property
    def _bits(self) -> int:
        return self.n_filters_[-1]

    @property
    def _n_maps(self) -> int:
        return math.prod(self.n_filters_[:-1])

    def _encode_into(self, pixels: np.ndarray, codes: np.ndarray, threads: int) -> None:
        self._encode_flow(self.filters_, pixels, codes, threads)

    def _encode_flow(
        self, filters: list[np.ndarray], pixels: np.ndarray, codes: np.ndarray, threads: int
    ) -> None:
        stages = [
            stacked.reshape(-1, count, *stacked.shape[1:])
            for stacked, count in zip(filters, self.n_filters_, strict=True)
        ]
        _core.encode(pixels, stages, bool(self.separable), is_int8(self.precision), codes, threads)

    def _encode(self, images: Images, *, padded: bool = False, verbose: bool = False) -> np.ndarray:
        """Return the codes of images that have one size."""
        shape = (self._n_maps, *images.groups[0].pixels.shape[1:3])
        size, dtype = math.prod(shape), code_dtype(self._bits)
        # Images a power of two apart would compete for the same few cache sets.
        padding = 64 if padded and size % 128 == 0 else 0
        buffer = allocate((len(images), size + padding), dtype, "The codes")
        codes = buffer[:, :size].reshape(-1, *shape)
        threads = thread_count(self.n_jobs)
        with progress("Encoding", len(images), verbose) as advance:
            for rows, pixels in images.batches(4 * _BATCH_BYTES / shape[0]):
                run = codes[rows.item(0) : rows.item(-1) + 1]
                if len(run) == len(rows):
                    self._encode_into(pixels, run, threads)
                else:
                    codes[rows] = self._encode(Images.of(pixels))
                advance(len(rows))
        return codes

    @blockwise
    def encode(self, X: Any) -> np.ndarray:
        """Return the codes, as uint8 or uint16 of shape ``(n, maps, H, W)``."""
        images = self._check_images(X)
        images.require_one_size("encode")
        return self._encode(images, verbose=self.verbose)

    def _histograms(self, pixels: np.ndarray, verbose: bool = False) -> sparse.csr_matrix:
        layout = self.blocks_.layout(pixels.shape[1], pixels.shape[2], self._bits)
        codes = self._encode(Images.of(pixels), verbose=verbose)
        return histogram_matrix(codes, layout, thread_count(self.n_jobs))

    def _codes_are_smaller(self, images: Images) -> bool:
        """Whether the images have one size, and codes that take less room than histograms might."""
        if len(sizes := images.sizes) > 1:
            return False
        ((height, width),) = sizes
        return height * width <= 8 * self.blocks_.layout(height, width, self._bits).max_entries

    def _transform(self, images: Images) -> sparse.csr_matrix:
        most_entries = self._n_maps * sum(
            len(rows)
            * self.blocks_.layout(pixels.shape[1], pixels.shape[2], self._bits).max_entries
            for rows, pixels in images.groups
        )
        if most_entries > 2**24 and (sampled := min(8, len(images) // 32)):
            sample = images.take(np.linspace(0, len(images) - 1, sampled, dtype=int))
            require_histogram_memory(sample.map(self._histograms).nnz * len(images) / sampled)
        if self._codes_are_smaller(images):
            verbose = self.verbose and not images.is_lazy
            return images.map(lambda pixels: self._histograms(pixels, verbose))
        return images.map(self._histograms, _BATCH_BYTES / self._n_maps)

    def _matrix(self, images: Images, verbose: bool = False) -> Matrix:
        if not self._codes_are_smaller(images):
            return super()._matrix(images)
        codes = self._encode(images, padded=True, verbose=verbose)
        return CodeMatrix(
            codes, self.blocks_, self._bits, thread_count(self.n_jobs), is_int8(self.precision)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._is_supervised
        return tags
