"""Choosing the networks, on a sample of the training images.

One narrow network for each preset and resolution gives the features of all grids and symmetries at
once, and each candidate's Gram matrix then serves every fold.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from shallowfast._data.folds import ranks_within
from shallowfast._data.images import Batch, Images
from shallowfast._data.windows import resample
from shallowfast._support.progress import Advance
from shallowfast._support.tasks import map_tasks
from shallowfast.classify.auto._efforts import MIN_ORDER, PATCH_PRESETS, Candidate, Effort
from shallowfast.classify.auto._ridge import HeldOutScores, LeaveGroupOutRidge, unit_gram
from shallowfast.models import SYMMETRIES, Layer, View

_PATCHES = 8000
_IMAGES_PER_CLASS = 4
# Each doubling of the time to predict must lower the loss by this share.
_PRICE_OF_TIME = 0.003


@dataclass(frozen=True)
class Choice:
    """The outcome of the search."""

    candidates: list[Candidate]
    n_compared: int
    optimism: tuple[float, float]  # what choosing added to the accuracy and the balanced accuracy


def choose(
    images: Images,
    labels: np.ndarray,
    groups: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
    threads: int,
    advance: Advance,
) -> Choice:
    areas = np.concatenate([np.full(len(r), x.shape[1] * x.shape[2]) for r, x in images.groups])
    resolutions = effort.resolutions(math.sqrt(np.median(areas)), len(images))
    presets = [
        name
        for name, preset in list(PATCH_PRESETS.items())[: effort.n_presets]
        if images.channels * preset["filter_size"] ** 2 <= Layer.MAX_PATCH_VALUES
        or name == next(iter(PATCH_PRESETS))
    ]
    rows = _sample(labels, groups, effort.max_search_images, rng)
    ridge = LeaveGroupOutRidge(
        *(np.unique(x[rows], return_inverse=True)[1] for x in (labels, groups))
    )
    if not len(ridge.rows):
        return Choice(
            [
                Candidate(preset, resolutions[0], None, 2)
                for preset in presets[: effort.max_networks]
            ],
            0,
            (0.0, 0.0),
        )

    search = _Search(_shrunk(images, rows, resolutions[0], threads), ridge, rng, threads, advance)
    grids = {x: effort.grids(x, len(images), labels.max() + 1) for x in resolutions}
    for resolution in resolutions:
        views = max(effort.max_pixels_per_image // resolution**2, 1)
        symmetries = [name for name, own in SYMMETRIES.items() if len(own) <= views]
        search.compare(presets[0], resolution, symmetries, grids[resolution])
    leader = search.ranking()[0]
    near = [x for x in grids[leader.resolution] if leader.grid / 2 <= x <= 2 * leader.grid]
    for preset in presets[1:]:
        search.compare(preset, leader.resolution, [leader.symmetry], near)
    ensemble = search.assemble(effort)
    optimism = ridge.optimism(list(search.scores.values()), rng) * len(rows) / len(images)
    return Choice(ensemble, len(search.scores), tuple(optimism.tolist()))


class _Search:
    def __init__(
        self,
        images: Images,
        ridge: LeaveGroupOutRidge,
        rng: np.random.Generator,
        threads: int,
        advance: Advance,
    ) -> None:
        self.images, self.ridge, self.threads, self.advance = images, ridge, threads, advance
        self.seed = int(rng.integers(2**31))
        self.grams: dict[Candidate, np.ndarray] = {}
        self.scores: dict[tuple[Candidate, ...], HeldOutScores] = {}

    def compare(
        self, preset: str, resolution: int, symmetries: list[str | None], grids: list[int]
    ) -> None:
        """Score each symmetry, from the smallest, with each grid."""
        plain = Candidate(preset, resolution, None, 1)
        net = plain.network(
            MIN_ORDER,
            pyramid=grids,
            norm=None,
            n_patches=_PATCHES,
            random_state=self.seed,
            n_jobs=self.threads,
        ).fit(self.images)
        features, views, best = net.transform(self.images), 1, math.inf
        edges = np.cumsum([0, *np.square(grids)])
        edges *= features.shape[1] // edges[-1]
        levels = [features[:, start:end] for start, end in itertools.pairwise(edges)]
        for symmetry in symmetries:
            for view in SYMMETRIES[symmetry][views:]:
                features += net.transform(_apply_view(self.images, view))
            views = len(SYMMETRIES[symmetry])
            candidates = [replace(plain, symmetry=symmetry, grid=grid) for grid in grids]
            self.grams.update(
                zip(candidates, map_tasks(unit_gram, levels[::-1], self.threads)[::-1], strict=True)
            )
            self._score([(candidate,) for candidate in candidates])
            # Once a symmetry has hurt, a larger one would too.
            if (loss := min(self._loss((x,)) for x in candidates)) > 1.03 * best:
                break
            best = min(best, loss)

    def ranking(self) -> list[Candidate]:
        """Return the best candidate of each preset and resolution, best first."""
        best: dict[tuple[str, int], Candidate] = {}
        for candidate in sorted(self.grams, key=lambda x: self._loss((x,))):
            best.setdefault((candidate.preset, candidate.resolution), candidate)
        return list(best.values())

    def assemble(self, effort: Effort) -> list[Candidate]:
        """Add to the best candidate whichever helps most, for as long as one does."""
        leader, *others = self.ranking()
        ensemble: tuple[Candidate, ...] = (leader,)
        while len(ensemble) < effort.max_networks:
            spare = effort.max_pixels_per_image - sum(x.pixels for x in ensemble)
            if not (
                ensembles := [
                    (*ensemble, x) for x in others if x not in ensemble and x.pixels <= spare
                ]
            ):
                break
            self._score(ensembles)
            if self._loss(larger := min(ensembles, key=self._loss)) >= self._loss(ensemble):
                break
            ensemble = larger
        return list(ensemble)

    def _score(self, ensembles: list[tuple[Candidate, ...]]) -> None:
        def score(ensemble: tuple[Candidate, ...]) -> HeldOutScores:
            return self.ridge.score(np.mean([self.grams[x] for x in ensemble], axis=0))

        self.scores.update(zip(ensembles, map_tasks(score, ensembles, self.threads), strict=True))
        self.advance(len(ensembles))

    def _loss(self, ensemble: tuple[Candidate, ...]) -> float:
        price = (1 + _PRICE_OF_TIME) ** math.log2(sum(x.pixels for x in ensemble))
        return self.ridge.loss(self.scores[ensemble]) * price


def _sample(
    labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw rows as evenly from the classes as they allow, and within each from its groups."""
    order = rng.permutation(len(labels))
    # One image of every group and class comes before a second image of any.
    repeats = ranks_within(groups[order] * (labels.max() + 1) + labels[order])
    order = order[np.argsort(repeats, kind="stable")]
    # Of very many classes only some take part, those that can be validated first.
    classes = rng.permutation(labels.max() + 1)
    classes = classes[
        np.argsort(-np.bincount(labels).clip(0, _IMAGES_PER_CLASS)[classes], kind="stable")
    ]
    if len(labels) > count:
        order = order[np.isin(labels[order], classes[: count // _IMAGES_PER_CLASS])]
    return np.sort(order[np.argsort(ranks_within(labels[order]), kind="stable")[:count]])


def _shrunk(images: Images, rows: np.ndarray, resolution: int, threads: int) -> Images:
    """Return some images, the larger ones at about that resolution."""
    groups = []
    for own, pixels in images.batches(2**22, rows):
        factor = min(resolution / math.sqrt(pixels.shape[1] * pixels.shape[2]), 1)
        height, width = (max(round(factor * side), 1) for side in pixels.shape[1:3])
        groups.append(Batch(np.searchsorted(rows, own), resample(pixels, (height, width), threads)))
    return Images(tuple(groups))


def _apply_view(images: Images, view: View) -> Images:
    return Images(tuple(Batch(rows, view.of(pixels)) for rows, pixels in images.groups))
