"""Fitting a hash network, stage by stage. A subclass supplies the learner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags

from shallowfast._base.network import ImageNetwork
from shallowfast._data.dask_arrays import blockwise
from shallowfast._data.filters import code_dtype, finite_floats
from shallowfast._data.images import Images
from shallowfast._data.labels import check_labels
from shallowfast._linalg.histograms import BlockNorm, Blocks
from shallowfast._support.checks import (
    check_choice,
    check_filter_sizes,
    check_integer,
    is_int8,
    is_sequence,
    make_rng,
)
from shallowfast._support.progress import progress
from shallowfast._support.threads import thread_count
from shallowfast._support.types import FilterSizes, ImagesLike, Pair, Precision, Seed
from shallowfast.features.hashing._banks import Learned, make_banks, stacked_filters
from shallowfast.features.hashing._stage import MEAN_REMOVALS, PatchSpace, Stage
from shallowfast.models import Flow, HashModel

MeanRemoval = Literal["channel", "patch"] | None

# Pixels have a black level if their range is under this multiple of their distance from zero. A
# few images rule that out for most sets, which saves a pass over all.
_MIN_CONTRAST, _PROBED_IMAGES = 2, 8


class HashNetwork(ImageNetwork[sparse.csr_matrix]):
    """The base of all hash networks. A subclass writes `_learn`. `PCANet` lists the parameters."""

    model_: HashModel
    _is_supervised = False

    def __init__(
        self,
        n_filters: int | Sequence[int] = (8, 8),
        filter_size: FilterSizes = 5,
        block_size: Pair | None = None,
        block_overlap: float = 0.5,
        *,
        grid: Pair | None = None,
        pyramid: Sequence[int] | None = None,
        norm: BlockNorm = None,
        remove_mean: MeanRemoval = "channel",
        separable: bool = False,
        precision: Precision = "float32",
        image_shape: Sequence[int] | None = None,
        random_state: Seed = 0,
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

    def _learn_flows(self, images: Images, y: Any, unlabeled: Images | None) -> list[Flow]:
        labels = None
        if self._is_supervised:
            labels = check_labels(y, images.count, type(self).__name__)[1]
        elif unlabeled is not None:
            images = images + unlabeled
        return [self._learn_flow("", self._first_stage(images, labels), self._learn)]

    def _fit(self, images: Images, y: Any, unlabeled: Images | None) -> HashModel:
        make_model, level = self._model_maker(images), black_level(images)
        unlabeled = None if unlabeled is None else unlabeled.minus(level)
        return make_model(self._learn_flows(images.minus(level), y, unlabeled), level)

    def _model_maker(self, images: Images) -> Callable[[list[Flow], float], HashModel]:
        """Check the parameters of the last steps, and return what adds those to learned filters."""
        blocks = Blocks.parse(
            self.block_size, self.block_overlap, self.grid, self.pyramid, self.norm
        )
        if len(images.sizes) > 1 and blocks.size and not blocks.pyramid:
            raise ValueError(
                "The images differ in size, so block_size would give them different numbers of "
                "features. Resize them, or use grid= or pyramid=."
            )
        images.refuse_sizes(blocks.misfit)
        is_int8(self.precision)
        return lambda flows, level: HashModel(
            input=self._input_like(images, self.grid is not None or bool(blocks.pyramid)),
            flows=tuple(flows),
            n_filters=self._check_counts(),
            blocks=blocks,
            separable=bool(self.separable),
            precision=self.precision,
            black_level=level,
        )

    def _check_counts(self) -> tuple[int, ...]:
        given: Any = self.n_filters
        given = given if is_sequence(given) and len(given) else [given]
        counts = tuple(check_integer("Each entry of n_filters", count) for count in given)
        code_dtype(counts[-1])
        return counts

    def _first_stage(self, images: Images, labels: np.ndarray | None) -> Stage:
        counts, spaces = self._check_counts(), list[PatchSpace]()
        separable = bool(check_choice("separable", self.separable, (False, True)))
        remove_mean = check_choice("remove_mean", self.remove_mean, MEAN_REMOVALS)
        sizes = check_filter_sizes(self.filter_size, len(counts))
        for count, size in zip(counts, sizes, strict=True):
            space = PatchSpace((1 if spaces else images.channels, *size), remove_mean)
            patch = f"a {size[0]}×{size[1]} patch of {space.shape[0]} channel(s)"
            if math.prod(space.shape) > Flow.MAX_PATCH_VALUES:
                raise ValueError(
                    f"A filter may have {Flow.MAX_PATCH_VALUES} values, and {patch} has more. Use "
                    "a smaller filter_size or fewer channels."
                )
            if count > space.dimensions:
                raise ValueError(
                    f"Stage {len(spaces) + 1} asks for {count} filters, but {patch} has only "
                    f"{space.dimensions} dimensions with remove_mean={remove_mean!r}. Lower "
                    "n_filters or raise filter_size."
                )
            spaces.append(space)
        threads, rng = thread_count(self.n_jobs), make_rng(self.random_state)
        return Stage(counts, spaces, images, labels, separable, threads, rng)

    def _learn_flow(self, name: str, stage: Stage, learn: Callable[[Stage], Learned]) -> Flow:
        with progress("Learning filters", len(stage.counts), self.verbose) as advance:
            while not stage.is_past_the_last:
                stage = stage.followed_by(make_banks(learn(stage), stage, type(self).__name__))
                advance(1)
        return Flow(name, tuple(stacked_filters(stage)))

    @blockwise
    def encode(self, X: ImagesLike) -> np.ndarray:
        """Return the codes, as uint8 or uint16 of shape ``(n, maps, H, W)``."""
        images = self._read(X)
        images.require_one_size("encode")
        return self.model_.encode(images, thread_count(self.n_jobs), self.verbose)

    @property
    def filters_(self) -> list[np.ndarray]:
        """Each stage's read-only ``(filters, channels, h, w)``. Assign to use your own."""
        if len(flows := self.model_.flows) > 1:
            raise AttributeError("A network of two flows has filters_ in each of its flows_.")
        return _AssignableFilters(self, flows[0].filters_)

    @filters_.setter
    def filters_(self, filters: Sequence[ArrayLike]) -> None:
        (flow,) = self.model_.flows
        flow = replace(flow, filters_=tuple(finite_floats("filters_", x).copy() for x in filters))
        self.model_ = replace(self.model_, flows=(flow,))

    def _needs_one_size(self) -> bool:
        return self.block_size is not None and not self.pyramid

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._is_supervised
        return tags


class _AssignableFilters(list[np.ndarray]):
    """Makes ``net.filters_[stage] = bank`` give the network a new model."""

    def __init__(self, network: HashNetwork, filters: Sequence[np.ndarray]) -> None:
        super().__init__(filters)
        self._network = network

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self._network.filters_ = self


def black_level(images: Images) -> float:
    """Return the darkest pixel, if the pixels lie far from zero for their contrast, and else 0.

    Such an offset would decide the sign of every response that sees it: all of them under filters
    that keep the mean, and under other filters those that reach the zero padding.
    """
    for some in images.take(np.arange(min(_PROBED_IMAGES, images.count))), images:
        low, high = float(some.extremes.min()), float(some.extremes.max())
        if high - low >= _MIN_CONTRAST * max(low, -high):
            return 0.0
    return low if high > low else 0.0
