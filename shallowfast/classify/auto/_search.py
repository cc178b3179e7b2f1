"""Choosing the networks, on a sample of the training images.

One narrow network for each look and resolution gives the features of all grids and symmetries at
once, and each candidate's Gram matrix then serves every fold.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from shallowfast._data.images import Group, Images
from shallowfast._data.windows import resample
from shallowfast._support.progress import Advance
from shallowfast._support.tasks import map_tasks
from shallowfast.classify.auto._efforts import LEAST_ORDER, LOOKS, Candidate, Effort
from shallowfast.classify.auto._jury import Judgement, Jury, unit_gram
from shallowfast.features.pooled import MAX_PATCH_VALUES
from shallowfast.models import SYMMETRIES, View

_PATCHES = 8000
_IMAGES_A_CLASS = 4
# Each doubling of the time to predict must lower the loss by this share.
_PRICE_OF_TIME = 0.003


@dataclass(frozen=True)
class Choice:
    candidates: list[Candidate]
    n_compared: int
    optimism: float  # of their accuracy on all the images, from having been picked on some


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
    looks = [
        name
        for name, look in list(LOOKS.items())[: effort.looks]
        if images.channels * look["filter_size"] ** 2 <= MAX_PATCH_VALUES
        or name == next(iter(LOOKS))
    ]
    rows = _sample(labels, groups, effort.searched, rng)
    jury = Jury(*(np.unique(x[rows], return_inverse=True)[1] for x in (labels, groups)))
    if not len(jury.rows):
        return Choice(
            [Candidate(look, resolutions[0], None, 2) for look in looks[: effort.networks]], 0, 0.0
        )

    search = _Search(_shrunk(images, rows, resolutions[0], threads), jury, rng, threads, advance)
    grids = {x: effort.grids(x, len(images), labels.max() + 1) for x in resolutions}
    for resolution in resolutions:
        views = max(effort.pixels // resolution**2, 1)
        symmetries = [name for name, own in SYMMETRIES.items() if len(own) <= views]
        search.compare(looks[0], resolution, symmetries, grids[resolution])
    leader = search.ranking()[0]
    near = [x for x in grids[leader.resolution] if leader.grid / 2 <= x <= 2 * leader.grid]
    for look in looks[1:]:
        search.compare(look, leader.resolution, [leader.symmetry], near)
    team = search.assemble(effort)
    optimism = jury.optimism(list(search.judgements.values()), rng) * len(rows) / len(images)
    return Choice(team, len(search.judgements), optimism)


class _Search:
    def __init__(
        self, images: Images, jury: Jury, rng: np.random.Generator, threads: int, advance: Advance
    ) -> None:
        self.images, self.jury, self.threads, self.advance = images, jury, threads, advance
        self.seed = int(rng.integers(2**31))
        self.grams: dict[Candidate, np.ndarray] = {}
        self.judgements: dict[tuple[Candidate, ...], Judgement] = {}

    def compare(
        self, look: str, resolution: int, symmetries: list[str | None], grids: list[int]
    ) -> None:
        """Judge each symmetry, from the smallest, with each grid."""
        plain = Candidate(look, resolution, None, 1)
        net = plain.network(
            LEAST_ORDER,
            pyramid=grids,
            norm=None,
            n_patches=_PATCHES,
            random_state=self.seed,
            n_jobs=self.threads,
        ).fit(self.images)
        features, views, best = net._transform(self.images), 1, math.inf
        edges = np.cumsum([0, *np.square(grids)])
        edges *= features.shape[1] // edges[-1]
        levels = [features[:, start:end] for start, end in itertools.pairwise(edges)]
        for symmetry in symmetries:
            for view in SYMMETRIES[symmetry][views:]:
                features += net._transform(_seen(self.images, view))
            views = len(SYMMETRIES[symmetry])
            candidates = [replace(plain, symmetry=symmetry, grid=grid) for grid in grids]
            self.grams.update(
                zip(candidates, map_tasks(unit_gram, levels[::-1], self.threads)[::-1], strict=True)
            )
            self._judge([(candidate,) for candidate in candidates])
            # Once a symmetry has hurt, a larger one would too.
            if (loss := min(self._loss((x,)) for x in candidates)) > 1.03 * best:
                break
            best = min(best, loss)

    def ranking(self) -> list[Candidate]:
        """Return the best candidate of each look and resolution, best first."""
        best: dict[tuple[str, int], Candidate] = {}
        for candidate in sorted(self.grams, key=lambda x: self._loss((x,))):
            best.setdefault((candidate.look, candidate.resolution), candidate)
        return list(best.values())

    def assemble(self, effort: Effort) -> list[Candidate]:
        """Add to the best candidate whichever helps most, for as long as one does."""
        leader, *others = self.ranking()
        team: tuple[Candidate, ...] = (leader,)
        while len(team) < effort.networks:
            spare = effort.pixels - sum(x.pixels for x in team)
            if not (teams := [(*team, x) for x in others if x not in team and x.pixels <= spare]):
                break
            self._judge(teams)
            if self._loss(larger := min(teams, key=self._loss)) >= self._loss(team):
                break
            team = larger
        return list(team)

    def _judge(self, teams: list[tuple[Candidate, ...]]) -> None:
        def judge(team: tuple[Candidate, ...]) -> Judgement:
            return self.jury.judge(np.mean([self.grams[x] for x in team], axis=0))

        self.judgements.update(zip(teams, map_tasks(judge, teams, self.threads), strict=True))
        self.advance(len(teams))

    def _loss(self, team: tuple[Candidate, ...]) -> float:
        price = (1 + _PRICE_OF_TIME) ** math.log2(sum(x.pixels for x in team))
        return self.jury.loss(self.judgements[team]) * price


def _sample(
    labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw rows as evenly from the classes as they allow, and within each from its groups."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(_ranks((groups * (labels.max() + 1) + labels)[order]), kind="stable")]
    # Of very many classes only some take part, those that can be validated first.
    classes = rng.permutation(labels.max() + 1)
    classes = classes[
        np.argsort(-np.bincount(labels).clip(0, _IMAGES_A_CLASS)[classes], kind="stable")
    ]
    if len(labels) > count:
        order = order[np.isin(labels[order], classes[: count // _IMAGES_A_CLASS])]
    return np.sort(order[np.argsort(_ranks(labels[order]), kind="stable")[:count]])


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Return how many earlier entries equal each one."""
    order, ranks = np.argsort(keys, kind="stable"), np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _shrunk(images: Images, rows: np.ndarray, resolution: int, threads: int) -> Images:
    """Return some images, the larger ones at about that resolution."""
    groups = []
    for own, pixels in images.batches(2**22, rows):
        factor = min(resolution / math.sqrt(pixels.shape[1] * pixels.shape[2]), 1)
        height, width = (max(round(factor * side), 1) for side in pixels.shape[1:3])
        groups.append(Group(np.searchsorted(rows, own), resample(pixels, (height, width), threads)))
    return Images(tuple(groups))


def _seen(images: Images, view: View) -> Images:
    return Images(tuple(Group(rows, view.of(pixels)) for rows, pixels in images.groups))
