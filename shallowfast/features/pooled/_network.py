"""The pooled network: layers of coded patches under a pyramid. Learners plug into it."""

import math
from typing import Any

import numpy as np

from shallowfast._base.network import ImageNetwork
from shallowfast._data.images import Group, Images
from shallowfast._data.sampling import sample_patches
from shallowfast._data.windows import POOLINGS, Level, check_center_bias, grid_level, resample
from shallowfast._linalg.matrices import ByteMatrix, Matrix, StoredMatrix
from shallowfast._support.checks import check_choice, check_integer, check_number, is_int8, make_rng
from shallowfast._support.progress import progress
from shallowfast._support.runtime import allocate, require_memory, thread_count
from shallowfast.features.pooled._layer import (
    Coding,
    Layer,
    Rows,
    fold_whitening,
    normalize,
    paired_components,
    principal_axes,
    whiten,
    whitening_of,
)
from shallowfast.features.pooled._scale import measure_scale, require_scale
from shallowfast.features.pooled._shape import Shape, Size
from shallowfast.models import SYMMETRIES

MAX_PATCH_VALUES = 2048
_BATCH_BYTES = 2**25
# The pixels that are run through earlier layers to learn a PCA, a later layer, and the features'
# means and deviations.
_PCA_AREA, _LAYER_AREA, _STANDARD_AREA = 2**18, 2**21, 2**20
_FEWEST_STANDARD_IMAGES = 128
# With resampling, all learning is from a sample of so many pixels for each patch that is asked for.
_AREA_A_PATCH = 16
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
    contrast_floor : float, default=0.0025
        Added to a patch's variance before that, as a share of the variance of all pixels.
    whitening : float or None
        The ridge of the patches' ZCA whitening, as a share of their mean variance. None is off.
    subsample : int, default=2
        Between layers, Gaussian pooling shrinks the maps by this factor,
    n_components : int or None, default=64
        and a PCA keeps at most this many of them.
    second_order : int, optional
        Reduce the last maps as between layers, take this many components of their 2×2 patches, and
        pool the products of all pairs of those.
    resolution : int, optional
        First resample each image to about this many pixels squared, keeping its aspect ratio.
    symmetry : {None, "mirror", "flips", "square"}, default=None
        Average the features over an image and its mirror image, over the four flips, or over all
        eight flips and quarter turns.
    precision : {"float32", "int8"}, default="float32"
        With ``"int8"``, a classifier keeps the features as bytes, in a quarter of the memory.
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


class PooledNetwork(ImageNetwork):
    """The base of all pooled networks. A subclass writes `_coding` and `_learn`."""

    _learns_from_patches = True  # or only from their size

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
        contrast_floor: float = 0.0025,
        whitening: float | None = 0.1,
        subsample: int = 2,
        n_components: int | None = 64,
        second_order: int | None = None,
        resolution: int | None = None,
        symmetry: str | None = None,
        precision: str = "float32",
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
        self.contrast_floor = contrast_floor
        self.whitening = whitening
        self.subsample = subsample
        self.n_components = n_components
        self.second_order = second_order
        self.resolution = resolution
        self.symmetry = symmetry
        self.precision = precision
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
        return self._at_random(images, size, rng)

    def _at_random(self, images: Images, size: Size, rng: np.random.Generator) -> np.ndarray:
        return sample_patches(images, size, self.n_patches, rng, threads=thread_count(self.n_jobs))

    def _takes_any_size(self) -> bool:
        return True

    def _check_parameters(self) -> Shape:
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
        check_number("contrast_floor", self.contrast_floor, positive=True)
        check_choice("symmetry", self.symmetry, SYMMETRIES)
        is_int8(self.precision)
        if self.second_order is not None and self.pooling == "max":
            raise ValueError('second_order needs pooling="mean" or "gaussian", not "max".')
        return Shape.of(self)

    def _coding_at(self, depth: int, shape: Shape) -> Coding:
        return Coding("linear") if shape.is_linear(depth) else self._coding()

    def _check_layers(self, images: Images, shape: Shape) -> None:
        """Refuse, before anything is learned, what a later step could not do."""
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
            channels = count * self._coding_at(depth, shape).maps_a_filter
            if self.n_components is not None and depth < shape.last:
                require_memory(32 * channels**2, "The PCA between layers", "Lower n_features.")
                channels = min(channels, self.n_components)
        self._require_size(images, shape)

    def _require_size(self, images: Images, shape: Shape) -> None:
        if shape.resolution is not None:
            return
        images.require_size(shape.sizes[0], "a filter", "a smaller filter_size")
        least = shape.smallest_image()
        images.require_size(
            (max(least),) * 2 if self.symmetry == "square" else least,
            "what the filters and the pyramid need, an area",
            "a coarser pyramid, smaller filters or a smaller stride",
        )

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> None:
        shape, rng = self._check_parameters(), make_rng(self.random_state)
        everything = images if unlabeled is None else images + unlabeled
        self._check_layers(everything, shape)
        if unlabeled is not None:
            require_scale(unlabeled, measure_scale(images), "X_unlabeled", "X")
        self.pixel_scale_ = measure_scale(everything)
        self.dictionaries_: list[np.ndarray] = []
        self.filters_: list[np.ndarray] = []
        self.biases_: list[np.ndarray] = []
        self.whitenings_: list[np.ndarray] = []
        self.projections_: list[np.ndarray] = []
        self.contrast_floors_ = np.zeros(len(shape.counts))

        def draw(depth: int, area: float, fewest: int = 1) -> Images:
            """Return a layer's inputs from random images of about ``area`` pixels in all."""
            each = shape.resolution**2 if shape.resolution else everything.area / len(everything)
            rows = np.arange(len(everything))
            if (count := max(math.ceil(area / each), fewest)) < len(rows):
                rows = np.sort(rng.choice(len(rows), count, replace=False))
            return self._inputs(everything, rows, shape, depth)

        most = _AREA_A_PATCH * self.n_patches if shape.resolution else math.inf
        first = draw(0, most) if shape.resolution else everything
        self._fit_layer(self._sample(first, shape.sizes[0], rng), shape, rng)
        for depth in range(1, len(shape.counts)):
            if self.n_components is not None:
                maps = draw(depth, min(_PCA_AREA, most))
                cells = self._at_random(maps, (1, 1), rng)[:, 0, 0]
                self.projections_.append(
                    principal_axes(cells, self.n_components, thread_count(self.n_jobs))[0]
                )
            maps = draw(depth, min(_LAYER_AREA, most))
            self._fit_layer(self._at_random(maps, shape.sizes[depth], rng), shape, rng)
        if self.norm == "standard":
            features = self._features(draw(0, _STANDARD_AREA, _FEWEST_STANDARD_IMAGES), None).values
            self.feature_means_ = features.mean(axis=0, dtype=np.float64).astype(np.float32)
            features -= self.feature_means_
            variances = np.einsum("nf,nf->f", features, features, dtype=np.float64) / len(features)
            variances += _VARIANCE_FLOOR * variances.mean() or 1
            self.feature_scales_ = np.sqrt(variances).astype(np.float32)

    def _fit_layer(self, patches: np.ndarray, shape: Shape, rng: np.random.Generator) -> None:
        depth, threads = len(self.filters_), thread_count(self.n_jobs)
        count, is_linear = shape.counts[depth], shape.is_linear(depth)
        patches = np.ascontiguousarray(patches.transpose(0, 3, 1, 2))
        rows, bank_shape = patches.reshape(len(patches), -1), (count, *patches.shape[1:])
        if self.normalize_patches and not is_linear:
            self.contrast_floors_[depth] = normalize(rows, self.contrast_floor)
        whitening = whitening_of(rows, None if is_linear else self.whitening, threads)
        if is_linear or self._learns_from_patches:
            whiten(rows, whitening, threads)
        atoms, biases = (
            paired_components(rows, count, threads) if is_linear else self._learn(rows, count, rng)
        )
        filters, biases = fold_whitening(atoms, biases, whitening, self._coding_at(depth, shape))
        self.dictionaries_.append(atoms.astype(np.float32).reshape(bank_shape))
        self.filters_.append(filters.reshape(bank_shape))
        self.biases_.append(biases)
        self.whitenings_.append(whitening)

    def _layers(self, shape: Shape) -> list[Layer]:
        """Return the layers that have been fitted."""
        return [
            Layer(
                self.filters_[depth],
                self.biases_[depth],
                self.dictionaries_[depth],
                self.whitenings_[depth],
                float(self.contrast_floors_[depth]),
                shape.strides[depth],
                self._coding_at(depth, shape),
                bool(self.sqrt),
                self.projections_[depth] if depth < len(self.projections_) else None,
            )
            for depth in range(len(self.filters_))
        ]

    def _batch_area(self, images: Images, shape: Shape, layers: list[Layer], views: int) -> float:
        """Return the pixels a batch that goes through some layers."""
        values_a_pixel, share = float(images.channels), 1 / math.prod(shape.strides[0])
        for depth, layer in enumerate(layers):
            if layer.coding.name == "sparse":
                values_a_pixel += 2 * views * share * layer.n_maps
            share /= shape.subsample**2
            if depth < shape.last:
                values_a_pixel += views * share * layer.cell_width
        area = _BATCH_BYTES * thread_count(self.n_jobs) / (8 * values_a_pixel)
        if shape.resolution is None:
            return area
        return min(area * min(map(math.prod, images.sizes)) / shape.resolution**2, _BATCH_BYTES)

    def _resampled(self, pixels: np.ndarray, shape: Shape) -> np.ndarray:
        return resample(pixels, shape.input_size(pixels.shape[1:]), thread_count(self.n_jobs))

    def _through(self, pixels: np.ndarray, shape: Shape, layers: list[Layer]) -> np.ndarray:
        """Return what the layer after these sees of a resampled batch, with the channels last."""
        for depth, layer in enumerate(layers):
            size = shape.map_size(depth, pixels.shape[1:])
            grid = shape.shrunk(size)
            maps = allocate((len(pixels), layer.cell_width, *grid), np.float32, "The maps")
            views = [(pixels, [grid_level(size, grid, "gaussian")])]
            layer.pool(views, False, Rows(maps), thread_count(self.n_jobs))
            pixels = maps.transpose(0, 2, 3, 1)
        return pixels

    def _inputs(self, images: Images, rows: np.ndarray, shape: Shape, depth: int) -> Images:
        layers = self._layers(shape)[:depth]
        groups = []
        for own, pixels in images.batches(self._batch_area(images, shape, layers, 1), rows):
            maps = self._through(self._resampled(pixels, shape), shape, layers)
            groups.append(Group(np.searchsorted(rows, own), maps))
        return Images(tuple(groups))

    def _levels(self, shape: Shape, size: Size) -> list[Level]:
        """Return the windows over the last layer's maps of some size."""
        trimmed = shape.second_order and self.pooling == "gaussian"
        pooling = "trimmed" if trimmed else self.pooling
        return [grid_level(size, grid, pooling, self.center_bias) for grid in shape.grids]

    def _features(
        self, images: Images, norm: str | None, as_bytes: bool = False, verbose: bool = False
    ) -> Rows:
        shape, views = self._check_parameters(), SYMMETRIES[self.symmetry]
        self._require_size(images, shape)
        *earlier, last = layers = self._layers(shape)
        width, dtype = last.cell_width * shape.cells, np.int8 if as_bytes else np.float32
        values = allocate((len(images), width), dtype, "The features")
        steps = np.empty(len(images), np.float32)
        standard = (self.feature_means_, self.feature_scales_) if norm == "standard" else None
        with progress("Pooling", len(images), verbose or self.verbose) as advance:
            for rows, pixels in images.batches(self._batch_area(images, shape, layers, len(views))):
                is_run = rows[-1] - rows[0] == len(rows) - 1
                at = slice(rows[0], rows[-1] + 1) if is_run else rows
                out = Rows(values[at], steps[at] if as_bytes else None, norm == "l2", standard)
                pixels = self._resampled(pixels, shape)
                inputs = [self._through(view.of(pixels), shape, earlier) for view in views]
                windows = [
                    self._levels(shape, shape.map_size(shape.last, x.shape[1:])) for x in inputs
                ]
                last.pool(
                    list(zip(inputs, windows, strict=True)),
                    self.pooling == "max",
                    out,
                    thread_count(self.n_jobs),
                )
                if not is_run:
                    values[at], steps[at] = out.values, 1 if out.steps is None else out.steps
                advance(len(rows))
        return Rows(values, steps if as_bytes else None)

    def _check_images(self, X: Any) -> Images:
        images = super()._check_images(X)
        require_scale(images, self.pixel_scale_, "these images", "the images at fit")
        return images

    def _transform(self, images: Images) -> np.ndarray:
        return self._features(images, self.norm).values

    def _matrix(self, images: Images, verbose: bool = False) -> Matrix:
        rows = self._features(images, self.norm, is_int8(self.precision), verbose)
        if rows.steps is None:
            return StoredMatrix(rows.values, thread_count(self.n_jobs))
        return ByteMatrix(rows.values, rows.steps, thread_count(self.n_jobs))
