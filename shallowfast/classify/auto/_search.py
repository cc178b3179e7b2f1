"""Choosing the networks, on a sample of the training images.

One narrow network for each preset and resolution gives the features of all grids and symmetries at
once, and each candidate's Gram matrix then serves every fold.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from shallowfast._data.folds import sample_evenly
from shallowfast._data.images import Batch, Images
from shallowfast._data.windows import resample
from shallowfast._support.progress import Advance
from shallowfast._support.tasks import map_tasks
from shallowfast.classify.auto._efforts import (
    DETAIL,
    MIN_ORDER,
    PATCH_PRESETS,
    RAW,
    Candidate,
    Effort,
)
from shallowfast.classify.auto._ridge import HeldOutScores, LeaveGroupOutRidge, unit_gram
from shallowfast.features.pooled import KMeansNet
from shallowfast.models import SYMMETRIES, Symmetry, View

_PATCHES, _DETAIL_PATCHES = 8000, 20_000
_FINALIST_ORDER = 48
# Each doubling of the time to predict must lower the loss by this share.
_PRICE_OF_TIME = 0.003
# On a small set, so must each doubling of the grid. Fine grids flatter the narrow networks
# of the search, and leave less time for a high order.
_PRICE_OF_GRID = 0.08
# There, a network joins unless it raises the loss by this share, since the loss is noisy
# and averaging seldom hurts.
_MAX_HARM = 0.02
# And the search leaves a mix of scales and presets only to lower the loss by this share.
_PRICE_OF_CHOOSING = 0.05
# The loss is multiplied by these, so that only a clear gain is worth failing when the exposure
# changes, or predicting many times as slowly.
_PRICE_OF_BRIGHTNESS, _PRICE_OF_DETAIL = 1.15, 1.1
# Small details are sought if the best model makes at least this share of a guesser's errors.
_MIN_ERROR_FOR_DETAIL = 0.1
_HOPELESS_LOSS = 0.7  # a hinge loss above this says that nothing has been seen yet


Ensemble = tuple[Candidate, ...]


@dataclass(frozen=True)
class Choice:
    """The outcome of the search."""

    networks: list[KMeansNet]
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
    side = math.sqrt(np.median(areas))
    n_classes = labels.max() + 1
    effort = effort.for_set(side, len(images), n_classes)
    resolutions = effort.resolutions(side, len(images))
    presets = list(PATCH_PRESETS)[: effort.n_presets]
    rows, ridge = sample_for_search(labels, groups, effort, rng)

    def networks(candidates: Ensemble) -> list[KMeansNet]:
        order = effort.final_order(list(candidates), len(images), n_classes)
        return [
            x.network(
                order, images.channels, random_state=int(rng.integers(2**31)), **effort.settings(x)
            )
            for x in candidates
        ]

    if not len(ridge.rows):
        defaults = tuple(Candidate(preset, resolutions[0], None, 2) for preset in presets[:2])
        return Choice(networks(defaults[: effort.max_networks]), 0, (0.0, 0.0))

    search = _Search(ridge, effort, rng, threads, advance)
    small = shrunk(images, rows, resolutions[0], threads)
    grids = {x: effort.grids(x, len(images), n_classes) for x in resolutions}
    for resolution in resolutions:
        plain = Candidate(presets[0], resolution)
        symmetries = [
            x
            for x in SYMMETRIES
            if not x or effort.cost(replace(plain, symmetry=x)) <= effort.max_network_cost
        ]
        search.compare(small, plain, symmetries, grids[resolution])
    finalists = search.ranking()
    if effort.is_for_small_set:
        # Logarithms change which resolution is best, so the finalists meet again with them.
        search.grams.clear()
        for finalist in finalists:
            for preset in presets[: min(effort.max_networks, 2)]:
                search.try_whole(small, replace(finalist, preset=preset))
    leader = search.ranking()[0]
    near = [x for x in grids[leader.resolution] if leader.grid / 2 <= x <= 2 * leader.grid]
    rivals = [replace(leader, preset=preset) for preset in presets]
    for rival in [*rivals, replace(leader, preset=RAW, sees_brightness=True)]:
        if rival in search.grams:
            continue
        if effort.is_for_small_set:
            search.try_whole(small, rival)
        else:
            search.compare(small, rival, [leader.symmetry], near)
    ensemble = search.assemble()
    if effort.is_for_small_set and effort.max_networks > 1:
        ensemble = search.unless_clearly_better(ensemble, _default_mix(finalists, effort))
    if details := effort.detail_resolutions(side, len(images)):
        ensemble = search.try_details(images, rows, ensemble, details, effort.max_networks)
    optimism = ridge.optimism(list(search.scores.values()), rng) * len(rows) / len(images)
    return Choice(networks(ensemble), len(search.scores), tuple(optimism.tolist()))


def _default_mix(finalists: list[Candidate], effort: Effort) -> Ensemble:
    """Return networks of several scales and both main presets, as far as the budget lasts.

    The finest sees texture, and the coarsest can afford the most symmetry.
    """
    by_scale = sorted(finalists, key=lambda x: -x.resolution)
    finest, coarsest = by_scale[0], by_scale[-1]
    second = by_scale[1] if len(by_scale) > 3 else finest
    raw = [replace(x, preset=RAW) for x in (finest, coarsest)]
    # Of two close scales, the coarser adds less than another preset does.
    wanted = [*raw, second] if len(by_scale) > 2 else [finest, *raw]
    mix: Ensemble = ()
    for candidate in dict.fromkeys([*wanted, *by_scale]):
        if not mix or sum(map(effort.cost, (*mix, candidate))) <= effort.max_cost:
            mix += (candidate,)
    return mix[: effort.max_networks]


def sample_for_search(
    labels: np.ndarray, groups: np.ndarray, effort: Effort, rng: np.random.Generator
) -> tuple[np.ndarray, LeaveGroupOutRidge]:
    """Return the rows that candidates are compared on, and their validation."""
    rows = sample_evenly(labels, groups, effort.max_search_images, rng)
    numbered = (np.unique(x[rows], return_inverse=True)[1] for x in (labels, groups))
    return rows, LeaveGroupOutRidge(*numbered)


class _Search:
    """The Gram matrices and held-out scores of the candidates so far."""

    def __init__(
        self,
        ridge: LeaveGroupOutRidge,
        effort: Effort,
        rng: np.random.Generator,
        threads: int,
        advance: Advance,
    ) -> None:
        self.ridge, self.effort, self.threads, self.advance = ridge, effort, threads, advance
        self.seed = int(rng.integers(2**31))
        self.grams: dict[Candidate, np.ndarray] = {}
        self.scores: dict[Ensemble, HeldOutScores] = {}

    def compare(
        self, images: Images, plain: Candidate, symmetries: list[Symmetry], grids: list[int]
    ) -> None:
        """Score each symmetry, from the smallest, with each grid."""
        net = plain.network(
            MIN_ORDER,
            images.channels,
            symmetry=None,
            pyramid=grids,
            norm=None,
            n_patches=_DETAIL_PATCHES if plain.preset == DETAIL else _PATCHES,
            random_state=self.seed,
            n_jobs=self.threads,
            **self.effort.settings(plain) | {"matrix_log": False},  # Views must add up.
        ).fit(images, self.ridge.labels)
        features, views, best = net.transform(images), 1, math.inf
        edges = np.cumsum([0, *np.square(grids)])
        edges *= features.shape[1] // edges[-1]
        levels = [features[:, start:end] for start, end in itertools.pairwise(edges)]
        for symmetry in symmetries:
            for view in SYMMETRIES[symmetry][views:]:
                features += net.transform(_apply_view(images, view))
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

    def try_whole(self, images: Images, candidate: Candidate) -> None:
        """Score one candidate as it would be trained, but for its order."""
        net = candidate.network(
            _FINALIST_ORDER,
            images.channels,
            n_patches=_PATCHES,
            random_state=self.seed,
            n_jobs=self.threads,
            **self.effort.settings(candidate),
        )
        self.grams[candidate] = unit_gram(net.fit_transform(images))
        self._score([(candidate,)])

    def ranking(self) -> list[Candidate]:
        """Return the best candidate of each preset and resolution, best first."""
        best: dict[Candidate, Candidate] = {}
        for candidate in sorted(self.grams, key=lambda x: self._loss((x,))):
            best.setdefault(replace(candidate, symmetry=None, grid=1), candidate)
        return list(best.values())

    def assemble(self) -> Ensemble:
        """Add to the best candidate whichever helps most, for as long as one does."""
        effort, (leader, *others) = self.effort, self.ranking()
        tolerance = 1 + _MAX_HARM * effort.is_for_small_set
        ensemble: Ensemble = (leader,)
        while len(ensemble) < effort.max_networks:
            spare = effort.max_cost - sum(map(effort.cost, ensemble))
            allowed = [x for x in others if x not in ensemble and effort.cost(x) <= spare]
            if not (ensembles := [(*ensemble, x) for x in allowed]):
                break
            self._score(ensembles)
            if self._loss(larger := min(ensembles, key=self._loss)) >= tolerance * self._loss(
                ensemble
            ):
                break
            ensemble = larger
        return ensemble

    def unless_clearly_better(self, chosen: Ensemble, default: Ensemble) -> Ensemble:
        """Return the default, unless the chosen ensemble is clearly better."""
        self._score([default])
        is_better = self._loss(chosen) * (1 + _PRICE_OF_CHOOSING) < self._loss(default)
        return chosen if is_better else default

    def try_details(
        self,
        images: Images,
        rows: np.ndarray,
        best: Ensemble,
        resolutions: list[int],
        max_size: int,
    ) -> Ensemble:
        """Return the best ensemble, after looking for small details at ever higher resolutions.

        Each step costs four times the last, so the search ends as soon as one is not promising.
        """

        def loss(ensemble: Ensemble) -> float:
            price = _PRICE_OF_DETAIL ** sum(x.preset == DETAIL for x in ensemble)
            return self.ridge.hinge_loss(self.scores[ensemble]) * price

        if self.ridge.relative_error(self.scores[best]) < _MIN_ERROR_FOR_DETAIL:
            return best
        # The first step may lose by this factor, as losses from few images are mostly luck.
        tolerance = 1 + 6 * np.linalg.norm(self.ridge.weights)
        for step, resolution in enumerate(resolutions):
            self.compare(images.take(rows), detail := Candidate(DETAIL, resolution), [None], [1])
            options = [best, (detail,)]
            # Among several classes, some may differ in small details and others as a whole.
            if len(best) < max_size and (best[0].preset == DETAIL or self.ridge.labels.max() > 1):
                options.append((*best, detail))
                self._score(options[-1:])
            is_close = step == 0 and loss((detail,)) < tolerance * loss(best)
            best = min(options, key=loss)
            if not (detail in best or is_close or loss(best) > _HOPELESS_LOSS):
                break
        return best

    def _score(self, ensembles: list[Ensemble]) -> None:
        def score(ensemble: Ensemble) -> HeldOutScores:
            return self.ridge.score(np.mean([self.grams[x] for x in ensemble], axis=0))

        self.scores.update(zip(ensembles, map_tasks(score, ensembles, self.threads), strict=True))
        self.advance(len(ensembles))

    def _loss(self, ensemble: Ensemble) -> float:
        price = (1 + _PRICE_OF_TIME) ** math.log2(sum(map(self.effort.cost, ensemble)))
        price *= _PRICE_OF_BRIGHTNESS ** any(x.sees_brightness for x in ensemble)
        if self.effort.is_for_small_set:
            price *= (1 + _PRICE_OF_GRID) ** np.mean(
                [max(math.log2(x.grid / 2), -0.5) for x in ensemble]
            )
        return self.ridge.loss(self.scores[ensemble]) * price


def shrunk(images: Images, rows: np.ndarray, resolution: int, threads: int) -> Images:
    """Return some images, the larger ones at about that resolution."""
    groups = []
    for own, pixels in images.batches(2**22, rows):
        factor = min(resolution / math.sqrt(pixels.shape[1] * pixels.shape[2]), 1)
        height, width = (max(round(factor * side), 1) for side in pixels.shape[1:3])
        groups.append(Batch(np.searchsorted(rows, own), resample(pixels, (height, width), threads)))
    return Images(tuple(groups))


def _apply_view(images: Images, view: View) -> Images:
    return Images(tuple(Batch(rows, view.of(pixels)) for rows, pixels in images.groups))
