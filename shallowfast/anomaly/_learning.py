"""Fitting a detector's model, and scoring each training image as if it had not been seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shallowfast._data.images import Images
from shallowfast._support.progress import progress
from shallowfast._support.tasks import map_tasks
from shallowfast.anomaly._efforts import Effort
from shallowfast.anomaly._references import (
    learn_gaussians,
    learn_projection,
    learn_prototypes,
    learn_tolerance,
)
from shallowfast.anomaly._threshold import find_suspects
from shallowfast.anomaly._viewer import MAX_PLACES, learn_viewer
from shallowfast.models import ImageInput, PixelScale
from shallowfast.models.anomaly import (
    DetectorModel,
    Gaussians,
    LevelModel,
    Prototypes,
    distance_map,
    map_images,
)

_MAX_ALIGNED_IMAGES = 24
# With fewer groups than this, there are more folds, so that each still has images to learn from.
_MIN_GROUPS_TO_HALVE, _MAX_FOLDS = 16, 4
# A level has up to so many times the finest levels' prototypes, if it has so many fewer cells.
_MAX_PROTOTYPE_FACTOR, _FINE_CELLS = 8, 8192
# Levels of fewer cells count for less: they have few examples, and see little that others miss.
_FULL_WEIGHT_CELLS = 2000
# This share of a usual peak is added to pixels, since the root would magnify the noise near black.
_PEDESTAL = 0.01
# Brightness and contrast may go this factor beyond their range in training.
_SUMMARY_MARGIN = 2.0


class Learned(NamedTuple):
    model: DetectorModel  # with a threshold of 1
    scores: np.ndarray  # held out; for a single image, those of its quarters
    is_suspect: np.ndarray


class _Grid:
    """The descriptors of all images at one level, and their held-out distances."""

    def __init__(
        self, descriptors: list[np.ndarray], n_prototypes: int, by_place: bool, seed: int
    ) -> None:
        self.descriptors, self.seed = descriptors, seed
        n_cells = np.median([x.shape[0] * x.shape[1] for x in descriptors])
        factor = np.clip(_FINE_CELLS / n_cells, 1, _MAX_PROTOTYPE_FACTOR)
        self.n_prototypes = 16 * round(n_prototypes * factor / 16)
        self.has_gaussians = by_place and (n_cells <= MAX_PLACES or not n_prototypes)
        self.weight = min(float(n_cells) / _FULL_WEIGHT_CELLS, 1) ** 0.25
        self.distances: dict[int, list[np.ndarray]] = {}

    def references(self, rows: np.ndarray) -> tuple[Prototypes | Gaussians, ...]:
        descriptors, rng = [self.descriptors[i] for i in rows], np.random.default_rng(self.seed)
        references: list[Prototypes | Gaussians] = []
        if self.n_prototypes:
            references.append(learn_prototypes(descriptors, self.n_prototypes, rng))
        if self.has_gaussians:
            references.append(learn_gaussians(descriptors, rng))
        return tuple(references)

    def hold_out(self, is_held: np.ndarray) -> None:
        references = self.references(np.flatnonzero(~is_held))
        for i in np.flatnonzero(is_held).tolist():
            self.distances[i] = [distance_map(x, self.descriptors[i]) for x in references]

    def tolerances(self, rows: np.ndarray, by_place: bool) -> tuple:
        maps = zip(*(self.distances[i] for i in rows), strict=True)
        return tuple(learn_tolerance(x, by_place, self.weight) for x in maps)


def learn_model(
    images: Images,
    groups: np.ndarray,
    image_input: ImageInput,
    effort: Effort,
    rng: np.random.Generator,
    threads: int,
    verbose: bool,
) -> Learned:
    """Learn from images whose groups are counted from 0. One group must be one image."""
    firsts = np.sort(rng.permutation(np.unique(groups, return_index=True)[1])[:_MAX_ALIGNED_IMAGES])
    pixel_scale = PixelScale.of(images)
    black = min(pixel_scale.low, 0.0) - _PEDESTAL * pixel_scale.median_peak
    viewer, arrangement = learn_viewer(images.take(firsts), black, effort, threads, verbose)
    seen = map_images(viewer.observe, images, threads, "Describing", verbose)
    by_place, n_levels = images.count > 1, len(viewer.levels)
    seeds = rng.integers(2**31, size=len(viewer.strides)).tolist()
    projections = map_tasks(
        lambda k: learn_projection([x.cells[k] for x in seen], np.random.default_rng(seeds[k])),
        range(len(seeds)),
        threads,
    )

    def describe(i: int) -> list[np.ndarray]:
        cells = seen[i].cells  # They are dropped one by one, which halves the memory.
        return [cells.pop(0).describe(*projection) for projection in projections]

    described = map_tasks(describe, range(images.count), threads)
    if not by_place:
        described, groups, seen = _quarters(described[0]), np.arange(4), seen * 4
    # Where parts move, places mean something only in the aligned image.
    grids = [
        _Grid(list(x), effort.n_prototypes, by_place and viewer.alignment is None, seeds[k])
        if k < n_levels
        else _Grid(list(x), 0, True, seeds[k])
        for k, x in enumerate(zip(*described, strict=True))
    ]
    n_groups = int(groups.max()) + 1
    n_folds = 2 if n_groups >= _MIN_GROUPS_TO_HALVE else min(n_groups, _MAX_FOLDS)
    folds = rng.permutation(n_groups)[groups] % n_folds
    scores = np.empty(len(groups))

    def score_fold(fold: int) -> None:
        tolerances = [x.tolerances(np.flatnonzero(folds != fold), by_place) for x in grids]
        for i in np.flatnonzero(folds == fold).tolist():
            excesses = [
                [x.excess(y) for x, y in zip(own, grid.distances[i], strict=True)]
                for grid, own in zip(grids, tolerances, strict=True)
            ]
            scores[i] = viewer.combine(excesses, seen[i].to_aligned).max()

    with progress("Learning", n_folds + 2, verbose) as advance:
        for fold in range(n_folds):
            map_tasks(lambda grid: grid.hold_out(folds == fold), grids, threads)  # noqa: B023
            advance(1)
        map_tasks(score_fold, range(n_folds), threads)
        advance(1)
        summaries = np.array([x.summary for x in seen])
        is_suspect = find_suspects(scores)
        kept = np.flatnonzero(~is_suspect)
        parts = map_tasks(
            lambda x: (x.references(kept), x.tolerances(kept, by_place)), grids, threads
        )
        advance(1)
    level_models = tuple(LevelModel(*x, *y) for x, y in zip(projections, parts, strict=True))
    model = DetectorModel(
        input=image_input,
        pixel_type=images.groups[0].pixels.dtype.name,
        pixel_scale=pixel_scale,
        arrangement=arrangement,
        viewer=viewer,
        level_models=level_models,
        limits=_limits(summaries[kept]),
        threshold=1.0,
    )
    return Learned(model, scores, is_suspect)


def _quarters(descriptors: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Cut one image's descriptors in four, which then stand in for four images."""

    def half(which: int, length: int) -> slice:
        return slice(length // 2, None) if which else slice(-(-length // 2))

    return [
        [np.ascontiguousarray(x[half(i, x.shape[0]), half(j, x.shape[1])]) for x in descriptors]
        for i, j in np.ndindex(2, 2)
    ]


def _limits(summaries: np.ndarray) -> np.ndarray:
    # The most extreme 2% do not count, since they may be blank frames.
    lows = np.quantile(summaries, 0.02, axis=0, method="nearest")
    highs = np.quantile(summaries, 0.98, axis=0, method="nearest")
    return np.array([lows - np.log(_SUMMARY_MARGIN), highs + np.log(_SUMMARY_MARGIN)])
