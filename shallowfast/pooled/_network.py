"""The pooled network: layers of coded patches under a pyramid. Learners plug into it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from shallowfast._checks import (
    check_choice,
    check_filter_sizes,
    check_integer,
    check_number,
    check_pair,
    is_sequence,
    make_rng,
)
from shallowfast._images import Group, Images
from shallowfast._network import ImageNetwork
from shallowfast._progress import progress
from shallowfast._runtime import require_memory, serial_blas, thread_count
from shallowfast._sampling import sample_patches
from shallowfast.ops._filtering import allocate
from shallowfast.ops._pooling import POOLINGS, check_center_bias, check_levels, grid_level
from shallowfast.pooled._layer import Coding, Layer, covariance, fold_whitening, normalize, whiten
from shallowfast.pooled._scale import measure_scale, require_scale

MAX_PATCH_VALUES = 2048
MAX_FEATURES = 2**16
_BATCH_BYTES = 2**25
# The pixels that are run through earlier layers to learn a PCA, a later layer, and the features'
# means and deviations.
_PCA_AREA, _LAYER_AREA, _STANDARD_AREA = 2**18, 2**21, 2**20
_FEWEST_STANDARD_IMAGES = 128
# Added to each feature's variance, as a share of their mean, so that rare features stay small.
_VARIANCE_FLOOR = 0.01

PARAMETERS = """n_features : int or tuple of int
        The number of filters. A tuple stacks layers, one an entry.
    filter_size : int or tuple
        An int, or one entry a layer, each an int or ``(h, w)``. Images are not padded.
    stride : int or (rows, columns), default=1
        The step between the first layer's patches.
    pyramid : tuple of int or of (rows, columns)
        The levels that the last layer is pooled into.
    pooling : {"mean", "max", "gaussian"}
        As in `ops.pyramid_pool`.
    center_bias : float or None
        Weigh cells by a centred Gaussian of this deviation, as a share of the image's side.
    sqrt : bool
        Take the signed square root after each pooling.
    norm : {"l2", "standard", None}
        Scale each image's features to unit length, or each feature to zero mean and unit variance.
    normalize_patches : bool
        Remove each patch's mean and divide by its deviation.
    whitening : float or None
        The ridge of the patches' ZCA whitening, as a share of their mean variance. None is off.
    subsample : int, default=2
        Between layers, Gaussian pooling shrinks the maps by this factor,
    n_components : int or None, default=64
        and a PCA keeps at most this many of them.
    n_patches : int
        The most patches that a layer learns from.
    image_shape : tuple, optional
        The shape of each row of a 2-D ``X``; ``(1, -1)`` for signals.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        Threads. The default is the cores that the process may use.
    verbose : bool, default=False
        Show progress bars."""

ATTRIBUTES = """dictionaries_ : list of float32 arrays
        One ``(filters, channels, h, w)`` a layer, in the space of whitened patches.
    filters_, biases_ : lists of float32 arrays
        The same with the whitening folded in, as they are applied to normalised patches.
    whitenings_, projections_ : lists of float32 arrays
        Each layer's whitening, and each PCA between layers. The last column is the offset.
    pixel_scale_ : array of shape (3,)
        The least and greatest pixel at fit, and the median of the images' peaks."""


@dataclass(frozen=True)
class Shape:
    """The checked parameters that say how large each layer's maps are."""

    counts: list[int]
    sizes: list[tuple[int, int]]
    strides: list[tuple[int, int]]
    subsample: int
    grids: list[tuple[int, int]]

    def map_size(self, depth: int, size: tuple[int, ...]) -> tuple[int, int]:
        """Return the size of a layer's maps from that of its input."""
        (h, w), (down, across) = self.sizes[depth], self.strides[depth]
        return (size[0] - h) // down + 1, (size[1] - w) // across + 1

    def shrunk(self, size: tuple[int, int]) -> tuple[int, int]:
        return -(-size[0] // self.subsample), -(-size[1] // self.subsample)

    def smallest_image(self) -> tuple[int, int]:
        size = np.max(self.grids, axis=0).astype(object)
        for depth in reversed(range(len(self.counts))):
            size = (size - 1) * self.strides[depth] + self.sizes[depth]
            if depth:
                size = (size - 1) * self.subsample + 1
        return size[0], size[1]


class PooledNetwork(ImageNetwork):
    """The base of all pooled networks. A subclass writes `_coding` and `_learn`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{parameters}", PARAMETERS)
            cls.__doc__ = cls.__doc__.replace("{attributes}", ATTRIBUTES)

    def __init__(
        self,
        n_features: Any = 1600,
        filter_size: Any = 6,
        *,
        stride: Any = 1,
        pyramid: Any = (3,),
        pooling: str = "mean",
        center_bias: float | None = None,
        sqrt: bool = False,
        norm: str | None = "standard",
        normalize_patches: bool = True,
        whitening: float | None = 0.1,
        subsample: int = 2,
        n_components: int | None = 64,
        n_patches: int = 100_000,
        image_shape: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_features = n_features
        self.filter_size = filter_size
        self.stride = stride
        self.pyramid = pyramid
        self.pooling = pooling
        self.center_bias = center_bias
        self.sqrt = sqrt
        self.norm = norm
        self.normalize_patches = normalize_patches
        self.whitening = whitening
        self.subsample = subsample
        self.n_components = n_components
        self.n_patches = n_patches
        self.image_shape = image_shape
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _coding(self) -> Coding:
        """Check the subclass's own parameters, and return how it codes a patch."""
        raise NotImplementedError

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``count`` atoms and their biases from whitened patches, one a row."""
        raise NotImplementedError

    def _sample(
        self, images: Images, size: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        """Return float32 ``(patches, h, w, channels)`` for the first layer."""
        return sample_patches(images, size, self.n_patches, rng)

    def _takes_any_size(self) -> bool:
        return True

    def _check_parameters(self) -> Shape:
        given = self.n_features
        given = given if is_sequence(given) and len(given) else [given]
        counts = [check_integer("n_features", count, maximum=MAX_FEATURES) for count in given]
        check_choice("pooling", self.pooling, POOLINGS)
        check_center_bias(self.center_bias)
        check_choice("sqrt", self.sqrt, (False, True))
        check_choice("norm", self.norm, ("l2", "standard", None))
        check_choice("normalize_patches", self.normalize_patches, (False, True))
        if self.whitening is not None and check_number("whitening", self.whitening) < 1e-8:
            raise ValueError(f"whitening must be None or at least 1e-8, not {self.whitening!r}.")
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        check_integer("n_patches", self.n_patches)
        return Shape(
            counts,
            check_filter_sizes(self.filter_size, len(counts)),
            [check_pair("stride", self.stride)] + [(1, 1)] * (len(counts) - 1),
            check_integer("subsample", self.subsample),
            check_levels("pyramid", self.pyramid),
        )

    def _check_layers(self, images: Images, shape: Shape, coding: Coding) -> None:
        """Refuse, before anything is learned, what a later step could not do."""
        _require_size(images, shape)
        channels = images.channels
        for depth, (count, (h, w)) in enumerate(zip(shape.counts, shape.sizes, strict=True)):
            if channels * h * w > MAX_PATCH_VALUES:
                raise ValueError(
                    f"A filter may have {MAX_PATCH_VALUES} values, and a {h}×{w} patch of "
                    f"{channels} channel(s) has more. Use a smaller filter_size or "
                    f"{'n_components' if depth else 'fewer channels'}."
                )
            n_bytes = 12 * min(self.n_patches, images.area) * channels * h * w
            require_memory(n_bytes, "The patches", "Lower n_patches.")
            channels = count * coding.maps_a_filter
            if self.n_components is not None and depth + 1 < len(shape.counts):
                require_memory(32 * channels**2, "The PCA between layers", "Lower n_features.")
                channels = min(channels, self.n_components)

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None:
        shape, coding = self._check_parameters(), self._coding()
        rng = make_rng(self.random_state)
        everything = images if unlabeled is None else images + unlabeled
        self._check_layers(everything, shape, coding)
        if unlabeled is not None:
            require_scale(unlabeled, measure_scale(images), "X_unlabeled", "X")
        self.pixel_scale_ = measure_scale(everything)
        self.dictionaries_: list[np.ndarray] = []
        self.filters_: list[np.ndarray] = []
        self.biases_: list[np.ndarray] = []
        self.whitenings_: list[np.ndarray] = []
        self.projections_: list[np.ndarray] = []
        self.contrast_floors_ = np.zeros(len(shape.counts))

        self._fit_layer(self._sample(everything, shape.sizes[0], rng), shape.counts[0], rng)
        for depth in range(1, len(shape.counts)):
            if self.n_components is not None:
                maps = self._inputs(_draw(everything, _PCA_AREA, rng), shape, depth)
                cells = sample_patches(maps, (1, 1), self.n_patches, rng)[:, 0, 0]
                self.projections_.append(_principal_axes(cells, self.n_components))
            maps = self._inputs(_draw(everything, _LAYER_AREA, rng), shape, depth)
            patches = sample_patches(maps, shape.sizes[depth], self.n_patches, rng)
            self._fit_layer(patches, shape.counts[depth], rng)
        if self.norm == "standard":
            area = max(_STANDARD_AREA, _FEWEST_STANDARD_IMAGES * images.area / len(images))
            features = self._features(_draw(everything, area, rng), shape, None)
            self.feature_means_ = features.mean(axis=0, dtype=np.float64).astype(np.float32)
            features -= self.feature_means_
            variances = np.einsum("nf,nf->f", features, features, dtype=np.float64) / len(features)
            variances += _VARIANCE_FLOOR * variances.mean() or 1
            self.feature_scales_ = np.sqrt(variances).astype(np.float32)

    def _fit_layer(self, patches: np.ndarray, count: int, rng: np.random.Generator) -> None:
        patches = np.ascontiguousarray(patches.transpose(0, 3, 1, 2))
        rows, bank_shape = patches.reshape(len(patches), -1), (count, *patches.shape[1:])
        if self.normalize_patches:
            self.contrast_floors_[len(self.filters_)] = normalize(rows)
        whitening = whiten(rows, self.whitening)
        atoms, biases = self._learn(rows, count, rng)
        filters, biases = fold_whitening(atoms, biases, whitening, self._coding())
        self.dictionaries_.append(atoms.astype(np.float32).reshape(bank_shape))
        self.filters_.append(filters.reshape(bank_shape))
        self.biases_.append(biases)
        self.whitenings_.append(whitening)

    def _layer(self, depth: int, shape: Shape) -> Layer:
        return Layer(
            self.filters_[depth],
            self.biases_[depth],
            self.dictionaries_[depth],
            self.whitenings_[depth],
            float(self.contrast_floors_[depth]),
            shape.strides[depth],
            self._coding(),
        )

    def _batch_area(self, images: Images, shape: Shape, depth: int, width: int = 0) -> float:
        """Return the pixels a batch, for the inputs of some layer and ``width`` features."""
        values_a_pixel = 1 + width * len(images) / images.area
        for earlier in range(depth):
            shrinking = math.prod(shape.strides[0]) * shape.subsample ** (2 * earlier + 2)
            values_a_pixel += self._layer(earlier, shape).n_maps / shrinking
        return _BATCH_BYTES / (4 * values_a_pixel)

    def _input(self, pixels: np.ndarray, shape: Shape, depth: int) -> np.ndarray:
        """Return what the layer at some depth sees of a batch, with the channels last."""
        for earlier in range(depth):
            layer, size = self._layer(earlier, shape), shape.map_size(earlier, pixels.shape[1:])
            grid = shape.shrunk(size)
            maps = allocate((len(pixels), layer.n_maps, math.prod(grid)), np.float32, "The maps")
            levels = [grid_level(size, grid, "gaussian")]
            layer.pooled(pixels, levels, "gaussian", maps, thread_count(self.n_jobs))
            if self.sqrt:
                _signed_sqrt(maps)
            if earlier < len(self.projections_):
                projection = self.projections_[earlier]
                with serial_blas():
                    maps = projection[:, :-1] @ maps + projection[:, -1:]
            pixels = maps.reshape(len(maps), -1, *grid).transpose(0, 2, 3, 1)
        return pixels

    def _inputs(self, images: Images, shape: Shape, depth: int) -> Images:
        batches = images.batches(self._batch_area(images, shape, depth))
        return Images(tuple(Group(rows, self._input(x, shape, depth)) for rows, x in batches))

    def _features(self, images: Images, shape: Shape, norm: str | None) -> np.ndarray:
        last = len(self.filters_) - 1
        layer = self._layer(last, shape)
        width = layer.n_maps * sum(map(math.prod, shape.grids))
        features = allocate((len(images), width), np.float32, "The features")
        with progress("Pooling", len(images), self.verbose) as advance:
            for rows, pixels in images.batches(self._batch_area(images, shape, last, width)):
                is_run = rows[-1] - rows[0] == len(rows) - 1
                batch = features[rows[0] : rows[-1] + 1] if is_run else features[rows]
                pixels = self._input(pixels, shape, last)
                size = shape.map_size(last, pixels.shape[1:])
                levels = [grid_level(size, x, self.pooling, self.center_bias) for x in shape.grids]
                layer.pooled(pixels, levels, self.pooling, batch, thread_count(self.n_jobs))
                self._rescale(batch, norm)
                if not is_run:
                    features[rows] = batch
                advance(len(rows))
        return features

    def _rescale(self, features: np.ndarray, norm: str | None) -> None:
        if self.sqrt:
            _signed_sqrt(features)
        if norm == "l2":
            lengths = np.sqrt(np.einsum("nf,nf->n", features, features))
            features /= np.maximum(lengths, 1e-30)[:, None]
        elif norm == "standard":
            features -= self.feature_means_
            features /= self.feature_scales_

    def _check_images(self, X: Any) -> Images:
        images = super()._check_images(X)
        require_scale(images, self.pixel_scale_, "these images", "the images at fit")
        return images

    def _transform(self, images: Images) -> np.ndarray:
        shape = self._check_parameters()
        _require_size(images, shape)
        return self._features(images, shape, self.norm)


def _require_size(images: Images, shape: Shape) -> None:
    images.require_size(shape.sizes[0], "a filter", "a smaller filter_size")
    images.require_size(
        shape.smallest_image(),
        "what the filters and the pyramid need, an area",
        "a coarser pyramid, smaller filters or a smaller stride",
    )


def _draw(images: Images, area: float, rng: np.random.Generator) -> Images:
    """Return images of about ``area`` pixels in all, at random."""
    count = math.ceil(len(images) * area / images.area)
    if count >= len(images):
        return images
    return images.take(np.sort(rng.choice(len(images), count, replace=False)))


def _principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the projection on at most ``count`` axes. The last column is the offset."""
    mean, scatter = covariance(rows)
    axes = linalg.eigh(scatter, subset_by_index=(max(len(mean) - count, 0), len(mean) - 1))[1]
    axes = axes.T[::-1]
    axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return np.column_stack([axes, -axes @ mean]).astype(np.float32)


def _signed_sqrt(values: np.ndarray) -> None:
    for row in values.reshape(len(values), -1):  # a row at a time stays in the cache
        np.copysign(np.sqrt(np.abs(row)), row, out=row)
