"""PLS filters for each set of clustered patches."""

from collections.abc import Iterator

import numpy as np

from shallowfast._linalg.kmeans import lloyd_kmeans, nearest_centroids
from shallowfast.features.hashing._banks import make_banks
from shallowfast.features.hashing._learners import Directions, pls_directions
from shallowfast.features.hashing._matching import match_centroids
from shallowfast.features.hashing._stage import PatchMoments, Stage
from shallowfast.features.hashing._supervised import pls_banks
from shallowfast.ops import Moments

# k-means sees this many of a class's patches per cluster. The rest join the nearest centroid.
_PATCHES_PER_CLUSTER = 400


def branches(
    stage: Stage, n_clusters: tuple[int, ...], n_patches: int, owner: str
) -> Iterator[Stage]:
    """Yield a finished cascade for each choice of one set of clusters in every stage."""
    if stage.is_past_the_last:
        yield stage
        return
    clusters = n_clusters[len(stage.earlier)]
    sets = [pls_banks(stage)] if clusters == 1 else _cluster_banks(stage, clusters, n_patches)
    for learned in sets:
        yield from branches(
            stage.followed_by(make_banks(learned, stage, owner)), n_clusters, n_patches, owner
        )


def _cluster_banks(stage: Stage, clusters: int, n_patches: int) -> list[list[Directions]]:
    """Return, for each set, the directions of each map's bank."""
    classes = stage.classes()
    samples = [stage.sample(-(-n_patches // len(classes)), rows) for rows in classes]
    banks = []
    for index in range(stage.n_maps):
        patches = [sample[index] for sample in samples]
        centroids, owners = zip(*(_k_means(x, clusters, stage.rng) for x in patches), strict=True)
        sets = (
            [x[own == c] for x, own, c in zip(patches, owners, chosen, strict=True)]
            for chosen in match_centroids(np.array(centroids))
        )
        banks.append([_set_directions(members, stage.n_filters) for members in sets])
    return [list(own) for own in zip(*banks, strict=True)]


def _k_means(
    patches: np.ndarray, clusters: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    fitted, repeats = np.unique(
        patches[: _PATCHES_PER_CLUSTER * clusters], axis=0, return_counts=True
    )
    if len(fitted) < clusters:
        raise ValueError(
            f"n_clusters asks for {clusters} clusters, but a class has only {len(fitted)} distinct "
            "patch(es). Use fewer clusters, or more varied images."
        )
    # Standardised patches keep their digits in float32, whatever the pixels' scale and offset.
    mean = fitted.mean(axis=0, dtype=np.float64)
    spread = np.sqrt(np.square(fitted - mean).mean())
    fitted, patches = (((x - mean) / spread).astype(np.float32, "C") for x in (fitted, patches))
    centroids = lloyd_kmeans(fitted, repeats, clusters, rng)
    return centroids * spread + mean, nearest_centroids(patches, centroids)


def _set_directions(patches: list[np.ndarray], count: int) -> Directions:
    """Return the PLS directions of a set, given each class's patches in it."""
    sums = np.array([own.sum(axis=0, dtype=np.float64) for own in patches])
    counts = np.array([len(own) for own in patches])
    stacked = np.concatenate(patches, dtype=np.float64)
    moments = Moments(len(stacked), sums.sum(axis=0), stacked.T @ stacked)
    return pls_directions(PatchMoments.of(moments, np.eye(sums.shape[1])), sums, counts, count)
