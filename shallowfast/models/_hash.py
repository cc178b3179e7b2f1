"""A fitted hash network: filter in stages, hash the signs, and count the codes in blocks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shallowfast import _core
from shallowfast._data.filters import MAX_BITS, check_stages, code_dtype
from shallowfast._data.images import Images, subtract
from shallowfast._data.windows import Windows, spread
from shallowfast._linalg.histograms import Blocks, histogram_matrix, require_histogram_memory
from shallowfast._linalg.matrices import CodeMatrix, Matrix, StoredMatrix
from shallowfast._support.checks import check_integer
from shallowfast._support.errors import ImageError
from shallowfast._support.expect import expect, expect_array
from shallowfast._support.memory import allocate
from shallowfast._support.model import Model
from shallowfast._support.progress import progress
from shallowfast._support.types import Precision
from shallowfast.models._features import ImageFeatures

MAX_POOL_SIZE = 64
_MAX_MAPS = 2**30  # the compiled core's limit
# Codes that are only on their way to histograms are made this many bytes at a time.
_BATCH_BYTES = 2**26
# Images that must be changed before they are filtered are copied this many pixels at a time.
_COPIED_AREA = 2**20


class Flow(Model):
    """One cascade of filters, and the view of the image that it reads."""

    MAX_PATCH_VALUES = 4096

    name: str
    filters_: tuple[np.ndarray, ...]  # (banks × filters, channels, h, w) for each stage
    channels: tuple[int, int] | None = None  # the range that it reads; None for all
    low_pass: np.ndarray | None = None  # a 2-D filter that each channel goes through first

    def validate(self) -> None:
        for stacked in self.filters_:
            _, *patch = expect_array("filters_", stacked, np.float32, None, None, None, None)
            expect(math.prod(patch) <= self.MAX_PATCH_VALUES, "the filters are too large")
        if self.low_pass is not None:
            expect_array("low_pass", self.low_pass, np.float32, None, None)
            check_stages([self.low_pass[None, None]], 1)

    def view(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        if self.channels is not None:
            pixels = pixels[..., slice(*self.channels)]
        if self.low_pass is None:
            return pixels
        planes = pixels.transpose(0, 3, 1, 2)
        each = planes.reshape(-1, *planes.shape[2:], 1)
        smooth = _core.correlate(each, [self.low_pass[None, None, None]], True, threads)
        return smooth.reshape(planes.shape).transpose(0, 2, 3, 1)

    def banks(self, n_filters: tuple[int, ...]) -> list[np.ndarray]:
        """Return each stage's ``(banks, filters, channels, h, w)``."""
        stages = zip(self.filters_, n_filters, strict=True)
        return [stacked.reshape(-1, count, *stacked.shape[1:]) for stacked, count in stages]


class HashModel(ImageFeatures):
    """One or more flows, whose maps of codes follow one another."""

    flows: tuple[Flow, ...]
    n_filters: tuple[int, ...]  # of each stage; the last is the bits per code
    blocks: Blocks
    separable: bool
    precision: Precision
    pool_size: int = 1  # of the windows over which the last responses are max-pooled
    black_level: float = 0.0  # subtracted from the pixels first
    settles_ties: bool = True  # a response that is zero but for rounding gives the bit 0

    def validate(self) -> None:
        expect(self.flows and self.n_filters, "there are no filters")
        for count in self.n_filters:
            check_integer("Each entry of n_filters", count)
        check_integer("The last entry of n_filters", self.bits, 1, MAX_BITS)
        check_integer("pool_size", self.pool_size, 1, MAX_POOL_SIZE)
        expect(self.n_maps < _MAX_MAPS, "the network makes too many maps")
        for flow in self.flows:
            expect(len(flow.filters_) == len(self.n_filters), "each stage must have its filters")
            for stacked, count in zip(flow.filters_, self.n_filters, strict=True):
                expect(len(stacked) % count == 0, f"the filters are not whole banks of {count}")
            first, end = flow.channels or (0, self.input.channels)
            expect(
                0 <= first < end <= self.input.channels, "a flow reads channels that are missing"
            )
            check_stages(flow.banks(self.n_filters), end - first)
        is_fixed = self.blocks.size is not None and not self.blocks.pyramid
        if self.input.size is not None:
            self.blocks.require_fit(*self.input.size)
        expect(
            not is_fixed or (self.input.size and not self.input.takes_any_size),
            "blocks of a fixed size need images of one size",
        )

    @property
    def bits(self) -> int:
        return self.n_filters[-1]

    @functools.cached_property
    def n_maps(self) -> int:
        return len(self.flows) * math.prod(self.n_filters[:-1])

    @property
    def n_outputs(self) -> int:
        return self.n_maps * self.blocks.n_histograms(self.input.size) << self.bits

    @functools.cached_property
    def _banks(self) -> list[list[np.ndarray]]:
        return [flow.banks(self.n_filters) for flow in self.flows]

    def read(self, X: Any) -> Images:
        images = self.input.read(X)
        images.refuse_sizes(self.blocks.misfit)
        return images

    def encode(
        self, images: Images, threads: int, verbose: bool = False, *, padded: bool = False
    ) -> np.ndarray:
        """Return the codes of images that have one size, as ``(n, maps, H, W)``."""
        shape = (self.n_maps, *images.groups[0].pixels.shape[1:3])
        size, dtype = math.prod(shape), code_dtype(self.bits)
        # Images a power of two apart would compete for the same few cache sets.
        padding = 64 if padded and size % 128 == 0 else 0
        buffer = allocate((images.count, size + padding), dtype, "The codes")
        codes = buffer[:, :size].reshape(-1, *shape)
        is_copied = self.black_level or self.flows[0].low_pass is not None
        area = _COPIED_AREA if is_copied else 4 * _BATCH_BYTES / self.n_maps
        with progress("Encoding", images.count, verbose) as advance:
            for rows, pixels in images.batches(area):
                at = slice(rows.item(0), rows.item(-1) + 1)
                is_run = at.stop - at.start == len(rows)
                out = codes[at] if is_run else codes[rows]
                try:
                    self._encode_into(pixels, out, threads)
                except ValueError:  # The kernels check the pixels, but cannot name the image.
                    images.require_finite()
                    raise
                if not is_run:
                    codes[rows] = out
                advance(len(rows))
        return codes

    def _encode_into(self, pixels: np.ndarray, codes: np.ndarray, threads: int) -> None:
        pixels = subtract(pixels, self.black_level) if self.black_level else pixels
        maps = self.n_maps // len(self.flows)
        options = self.separable, self.precision == "int8", self.settles_ties
        for index, (flow, banks) in enumerate(zip(self.flows, self._banks, strict=True)):
            out = codes[:, index * maps : (index + 1) * maps]
            _core.encode(flow.view(pixels, threads), banks, *options, out, threads)
        if self.pool_size > 1:
            _core.pool_codes(codes, self.pool_size, threads)

    def _layout(self, pixels: np.ndarray) -> _core.Layout:
        return self.blocks.layout(pixels.shape[1], pixels.shape[2], self.bits)

    def _histograms(self, threads: int, verbose: bool, pixels: np.ndarray) -> Any:
        codes = self.encode(Images.of(pixels), threads, verbose)
        return histogram_matrix(codes, self._layout(pixels), threads)

    def _codes_are_smaller(self, images: Images) -> bool:
        """Whether the images have one size, and codes that take less room than histograms might."""
        pixels = images.groups[0].pixels
        area = pixels.shape[1] * pixels.shape[2]
        return len(images.sizes) == 1 and area <= 8 * self._layout(pixels).max_entries

    def transform(self, images: Images, threads: int, verbose: bool = False) -> Any:
        histograms = functools.partial(self._histograms, threads, False)
        max_entries = sum(len(rows) * self._layout(x).max_entries for rows, x in images.groups)
        try:
            if self.n_maps * max_entries > 2**24 and (sampled := min(8, images.count // 32)):
                sample = images.take(np.linspace(0, images.count - 1, sampled, dtype=int))
                require_histogram_memory(sample.map(histograms).nnz * images.count / sampled)
            if self._codes_are_smaller(images):
                verbose = verbose and not images.is_lazy
                return images.map(functools.partial(self._histograms, threads, verbose))
            return images.map(histograms, _BATCH_BYTES / self.n_maps)
        except ImageError:  # Its indices are those of one batch.
            images.require_finite()
            raise

    def matrix(self, samples: Images, threads: int, verbose: bool = False) -> Matrix:
        if not self._codes_are_smaller(samples):
            return StoredMatrix(self.transform(samples, threads), threads)
        codes = self.encode(samples, threads, verbose, padded=True)
        return CodeMatrix(codes, self.blocks, self.bits, threads, self.precision == "int8")

    def apply(
        self, function: Callable[[Matrix], np.ndarray], samples: Images, threads: int, verbose: bool
    ) -> np.ndarray:
        if self.precision == "float32" or len(samples.sizes) == 1:
            return super().apply(function, samples, threads, verbose)
        # Only a batch of one size looks its weights up as bytes, so each size goes by itself.
        samples.require_finite()
        parts = [self.apply(function, Images.of(x), threads, verbose) for _, x in samples.groups]
        return samples.in_order(parts)

    def evidence(self, weights: np.ndarray, image: Images, threads: int) -> np.ndarray:
        (size,) = image.sizes
        if not self.blocks.pyramid and self.blocks.norm is None:
            return self._looked_up(weights, self.encode(image, threads)[0])
        # Normalised or pooled counts are no sum over pixels, so each block shares its part evenly.
        features, count = self.transform(image, threads), self.blocks.n_histograms(size)
        parts = features.data * weights[features.indices]
        contributions = np.bincount((features.indices >> self.bits) % count, parts, count)
        shares = np.zeros(size)
        for level in self.blocks.pyramid or [None]:
            down, across = (self._cover(axis, size[axis], level) for axis in (0, 1))
            grid = len(down.starts), len(across.starts)
            cells, contributions = np.split(contributions, [math.prod(grid)])
            shares += spread(cells.reshape(grid), (down, across), size)
        return shares

    def _cover(self, axis: int, length: int, level: int | None) -> Windows:
        """Return how much of each pixel the blocks, or the cells of a pyramid's level, cover."""
        if level is None:
            starts, ends = self.blocks.spans(axis, length).T
        else:
            edges = np.linspace(0, length, level + 1)
            starts, ends = edges[:-1], edges[1:]
        side = min(math.ceil((ends - starts).max()) + 1, length)
        firsts = np.minimum(starts.astype(np.intp), length - side)
        pixels = firsts[:, None] + np.arange(side)
        covered = np.minimum(ends[:, None], pixels + 1) - np.maximum(starts[:, None], pixels)
        return Windows(firsts, covered.clip(0))

    def _looked_up(self, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the sum of the weights that each pixel's codes look up."""
        rows, columns = (self.blocks.spans(axis, codes.shape[1 + axis]) for axis in (0, 1))
        tables = weights.reshape(len(codes), len(rows), len(columns), -1)
        maps, shares = np.arange(len(codes))[:, None, None], np.zeros(codes.shape[1:])
        for i, j in np.ndindex(len(rows), len(columns)):
            block = np.s_[..., slice(*rows[i]), slice(*columns[j])]
            found = tables[maps, i, j, codes[block]].sum(axis=0, dtype=np.float64)
            shares[block] += found if self.blocks.size else found / found.size
        return shares
