"""Fitting a pooled network, layer by layer. A subclass supplies the coding and the learner."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, Literal

import numpy as np

from shallowfast._base.network import ImageNetwork
from shallowfast._data.folds import sample_evenly
from shallowfast._data.images import Batch, Images
from shallowfast._data.labels import check_labels
from shallowfast._data.sampling import sample_patches
from shallowfast._data.windows import POOLINGS, check_center_bias, check_levels
from shallowfast._support.checks import (
    check_choice,
    check_filter_sizes,
    check_integer,
    check_number,
    check_pair,
    is_int8,
    is_sequence,
    make_rng,
)
from shallowfast._support.errors import ImageError
from shallowfast._support.memory import require_memory
from shallowfast._support.threads import thread_count
from shallowfast._support.types import FilterSizes, ImagesLike, Pair, Precision, Seed, Size
from shallowfast.features.pooled._statistics import (
    fold_whitening,
    normalize,
    paired_components,
    projection_of,
    standardization,
    whitening_of,
)
from shallowfast.models import (
    SYMMETRIES,
    Coding,
    FeatureMaps,
    Geometry,
    Layer,
    PixelScale,
    PooledModel,
    Symmetry,
    batch_area,
    feature_maps,
    forward,
    prepare,
    whiten,
)

Pooling = Literal["mean", "max", "gaussian"]
Norm = Literal["l2", "standard"] | None

_MAX_FILTERS, _MAX_SECOND_ORDER = 2**16, 512
_SECOND_ORDER_PATCH = (2, 2)
# The pixels that are run through earlier layers to learn a PCA, a later layer, and the features'
# means and deviations.
_PCA_AREA, _LAYER_AREA, _STANDARD_AREA = 2**18, 2**21, 2**20
_MIN_STANDARD_IMAGES = 128
# With a resolution, all learning is from a sample of images, whose size follows n_patches.
_PIXELS_PER_PATCH = 16
# An image is wild if its peak is this many times that of nine images in ten.
_WILD_PEAK = 8


class PooledNetwork(ImageNetwork[np.ndarray]):
    """The base of all pooled networks. A subclass writes `__init__`, `_coding` and `_learn`."""

    model_: PooledModel
    n_features: int | Sequence[int]
    filter_size: FilterSizes
    stride: Pair
    pyramid: Sequence[Pair]
    pooling: Pooling
    center_bias: float | None
    sqrt: bool
    norm: Norm
    normalize_patches: bool
    contrast_floor: float
    whitening: float | None
    subsample: int
    n_components: int | None
    second_order: int | None
    resolution: int | None
    symmetry: Symmetry
    precision: Precision
    n_patches: int
    random_state: Seed
    normalize_exposure: bool = False
    matrix_log: bool = False
    stratify: bool = False
    _learns_from_patches = True  # or only from their size

    def _coding(self) -> Coding:
        """Check the subclass's own parameters, and return how it codes a patch."""
        raise NotImplementedError

    def _learn(
        self, patches: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``count`` atoms and their biases from whitened patches, one per row."""
        raise NotImplementedError

    def _sample(self, images: Images, size: Size, rng: np.random.Generator) -> np.ndarray:
        """Return float32 ``(patches, h, w, channels)`` for the first layer."""
        return self._random_patches(images, size, rng)

    def _random_patches(self, images: Images, size: Size, rng: np.random.Generator) -> np.ndarray:
        return sample_patches(images, size, self.n_patches, rng, threads=thread_count(self.n_jobs))

    @property
    def dictionaries_(self) -> tuple[np.ndarray, ...]:
        """Each layer's ``(filters, channels, h, w)``, in the space of whitened patches."""
        return tuple(layer.atoms for layer in self.model_.layers)

    @property
    def filters_(self) -> tuple[np.ndarray, ...]:
        """The dictionaries with the whitening folded in, as they apply to normalised patches."""
        return tuple(layer.filters for layer in self.model_.layers)

    @property
    def biases_(self) -> tuple[np.ndarray, ...]:
        """What each layer adds to the responses to ``filters_``."""
        return tuple(layer.biases for layer in self.model_.layers)

    @property
    def whitenings_(self) -> tuple[np.ndarray, ...]:
        """Each layer's whitening of patches. The last column is the offset."""
        return tuple(layer.whitening for layer in self.model_.layers)

    @property
    def projections_(self) -> tuple[np.ndarray, ...]:
        """Each PCA between layers. The last column is the offset."""
        return tuple(x.projection for x in self.model_.layers if x.projection is not None)

    @property
    def contrast_floors_(self) -> np.ndarray:
        """What each layer adds to a patch's variance to normalise it, or 0 if it does not."""
        return np.array([layer.contrast_floor for layer in self.model_.layers])

    @property
    def pixel_scale_(self) -> np.ndarray:
        """The lowest and highest pixel at fit, and the median of the images' peaks."""
        return np.array(astuple(self.model_.input.scale)[:3])  # type: ignore[arg-type]

    def feature_maps(self, X: ImagesLike, cell_size: int = 1) -> FeatureMaps:
        """Return the last layer's features at each position of images of one size.

        With ``cell_size``, they are pooled in squares of so many positions. ``symmetry`` and
        ``norm`` belong to the pyramid, and do not apply.
        """
        pixels = self._read(X).single_array("feature_maps")
        cell_size = check_integer("cell_size", cell_size)
        return feature_maps(self.model_, pixels, cell_size, thread_count(self.n_jobs))

    def _check_parameters(self) -> tuple[list[tuple[int, Coding]], Geometry]:
        """Return each layer's number of filters and coding, and the geometry."""
        check_choice("normalize_exposure", self.normalize_exposure, (False, True))
        if check_choice("matrix_log", self.matrix_log, (False, True)) and self.second_order is None:
            raise ValueError("matrix_log=True needs a second_order.")
        check_choice("sqrt", self.sqrt, (False, True))
        check_choice("norm", self.norm, ("l2", "standard", None))
        check_choice("normalize_patches", self.normalize_patches, (False, True))
        if self.whitening is not None and check_number("whitening", self.whitening) < 1e-8:
            raise ValueError(f"whitening must be None or at least 1e-8, not {self.whitening!r}.")
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        check_integer("n_patches", self.n_patches)
        check_number("contrast_floor", self.contrast_floor, positive=True)
        is_int8(self.precision)
        given: Any = self.n_features
        given = given if is_sequence(given) and len(given) else [given]
        banks = [(check_integer("n_features", x, 1, _MAX_FILTERS), self._coding()) for x in given]
        sizes = check_filter_sizes(self.filter_size, len(banks))
        if self.second_order is not None:
            order = check_integer("second_order", self.second_order, 2, _MAX_SECOND_ORDER)
            if self.pooling == "max":
                raise ValueError('second_order needs pooling="mean" or "gaussian", not "max".')
            banks.append((order, Coding("linear")))
            sizes.append(_SECOND_ORDER_PATCH)
        resolution = self.resolution
        if resolution is not None:
            resolution = check_integer("resolution", resolution, 1, PooledModel.MAX_RESOLUTION)
        return banks, Geometry(
            filter_sizes=tuple(sizes),
            strides=(check_pair("stride", self.stride), *[(1, 1)] * (len(banks) - 1)),
            subsample=check_integer("subsample", self.subsample),
            grids=tuple(check_levels("pyramid", self.pyramid)),
            pooling=check_choice("pooling", self.pooling, POOLINGS),
            center_bias=check_center_bias(self.center_bias),
            resolution=resolution,
            symmetry=check_choice("symmetry", self.symmetry, SYMMETRIES),
        )

    def _require_feasible(
        self, images: Images, banks: list[tuple[int, Coding]], geometry: Geometry
    ) -> None:
        """Refuse, before anything is learned, what a later step could not do."""
        channels = images.channels
        for depth, ((count, coding), (h, w)) in enumerate(
            zip(banks, geometry.filter_sizes, strict=True)
        ):
            if channels * h * w > Layer.MAX_PATCH_VALUES:
                raise ValueError(
                    f"A filter may have {Layer.MAX_PATCH_VALUES} values, and a {h}×{w} patch of "
                    f"{channels} channel(s) has more. Use a smaller filter_size or "
                    f"{'n_components' if depth else 'fewer channels'}."
                )
            n_bytes = 12 * min(self.n_patches, images.area) * channels * h * w
            require_memory(n_bytes, "The patches", "Lower n_patches.")
            channels = count * coding.maps_per_filter
            if self.n_components is not None and depth + 1 < len(banks):
                require_memory(32 * channels**2, "The PCA between layers", "Lower n_features.")
                channels = min(channels, self.n_components)
        geometry.require_size(images)

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> PooledModel:
        banks, geometry = self._check_parameters()
        rng, threads = make_rng(self.random_state), thread_count(self.n_jobs)
        everything = images if unlabeled is None else images + unlabeled
        self._require_feasible(everything, banks, geometry)
        if unlabeled is not None:
            try:
                PixelScale.of(images).require(unlabeled, "X, unlike X_unlabeled,")
            except ImageError as error:
                raise error.among(np.arange(images.count, everything.count)) from None
        scale = PixelScale.of(everything)
        if check_choice("stratify", self.stratify, (False, True)):
            classes, labels = check_labels(y, images.count, type(self).__name__)
            count = 4 * min(max(len(classes), 6), 12)
            everything = images.take(sample_evenly(labels, np.arange(len(labels)), count, rng))
        everything = _without_wild_images(everything)
        layers: list[Layer] = []

        def draw(earlier: list[Layer], area: float, min_images: int = 1) -> Images:
            """Run random images, of about ``area`` pixels in all, through some layers."""
            side, rows = geometry.resolution, np.arange(everything.count)
            each = side**2 if side else everything.area / everything.count
            count = max(math.ceil(area / each), min_images)
            if count < len(rows) and not self.stratify:
                rows = np.sort(rng.choice(len(rows), count, replace=False))
            batches = []
            for own, x in everything.batches(batch_area(geometry, earlier, images, threads), rows):
                x = prepare(geometry, x, self.normalize_exposure, threads)
                ((maps, _),) = forward(geometry, earlier, x, SYMMETRIES[None], threads)
                batches.append(Batch(np.searchsorted(rows, own), maps))
            return Images(tuple(batches))

        is_prepared = geometry.resolution or self.normalize_exposure
        max_area = _PIXELS_PER_PATCH * self.n_patches if is_prepared else math.inf
        for (count, coding), size, stride in zip(
            banks, geometry.filter_sizes, geometry.strides, strict=True
        ):
            if not layers:
                inputs = draw([], max_area) if is_prepared else everything
                patches = self._sample(inputs, size, rng)
            else:
                if self.n_components is not None:
                    cells = self._random_patches(
                        draw(layers, min(_PCA_AREA, max_area)), (1, 1), rng
                    )
                    projection = projection_of(cells[:, 0, 0], self.n_components, threads)
                    layers[-1] = replace(layers[-1], projection=projection)
                patches = self._random_patches(draw(layers, min(_LAYER_AREA, max_area)), size, rng)
            layers.append(self._fit_layer(patches, count, coding, stride, rng))
        model = PooledModel(
            input=self._input_like(images, True, scale),
            layers=tuple(layers),
            subsample=geometry.subsample,
            grids=geometry.grids,
            pooling=self.pooling,
            center_bias=geometry.center_bias,
            resolution=geometry.resolution,
            symmetry=geometry.symmetry,
            precision=self.precision,
            unit_length=self.norm == "l2",
            normalize_exposure=bool(self.normalize_exposure),
        )
        if self.norm != "standard":
            return model
        features = model.transform(draw([], _STANDARD_AREA, _MIN_STANDARD_IMAGES), threads)
        return replace(model, standard=standardization(features))

    def _fit_layer(
        self,
        patches: np.ndarray,
        count: int,
        coding: Coding,
        stride: Size,
        rng: np.random.Generator,
    ) -> Layer:
        threads, second_order = thread_count(self.n_jobs), coding.name == "linear"
        patches = np.ascontiguousarray(patches.transpose(0, 3, 1, 2))
        rows, bank_shape = patches.reshape(len(patches), -1), (count, *patches.shape[1:])
        is_normalized = self.normalize_patches and not second_order
        contrast_floor = normalize(rows, self.contrast_floor) if is_normalized else 0.0
        whitening = whitening_of(rows, None if second_order else self.whitening, threads)
        if second_order or self._learns_from_patches:
            whiten(rows, whitening, threads)
        if second_order:
            atoms, biases = paired_components(rows, count, threads)
        else:
            atoms, biases = self._learn(rows, count, rng)
        filters, biases = fold_whitening(atoms, biases, whitening, coding)
        return Layer(
            filters=filters.reshape(bank_shape),
            biases=biases,
            atoms=atoms.astype(np.float32).reshape(bank_shape),
            whitening=whitening,
            contrast_floor=contrast_floor,
            stride=stride,
            coding=coding,
            second_order=second_order,
            takes_root=bool(self.sqrt),
            matrix_log=second_order and bool(self.matrix_log),
        )


def _without_wild_images(images: Images) -> Images:
    """Drop images with a pixel so large that it alone would decide the whitening."""
    peaks = np.abs(images.extremes).max(axis=1)
    limit = _WILD_PEAK * np.quantile(peaks, 0.9, method="lower")
    return images.take(np.flatnonzero(peaks <= limit)) if 0 < limit < peaks.max() else images
