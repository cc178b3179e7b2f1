"""Choosing the unlabelled images whose labels would teach a model the most.

An image counts as covered as far as it resembles one that has a label. Each choice is the image
that adds the most cover, where images weigh more the less sure the model is of them. So the choices
are typical of what the model lacks, and unlike each other. This is the greedy method for facility
location, with weights.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from shallowfast.io import Catalog
from shallowfast.pipeline._pipeline import ImagePipeline

MAX_CANDIDATES = 2000
_SKETCH_WIDTH = 4096
_IMAGES_FOR_MEAN = 32
_FULL_COVER = 0.9999  # The image is the same as one that is labelled or chosen.


def suggest(model: ImagePipeline, labelled: Catalog, unlabeled: Catalog, count: int) -> np.ndarray:
    """Return up to ``count`` rows of ``unlabeled``, best first. Bad files are passed over."""
    rows = np.sort(np.random.default_rng(0).permutation(len(unlabeled))[:MAX_CANDIDATES])
    if not (batches := list(_sketches(model, unlabeled[rows]))):
        return rows[:0]
    usable, candidates = map(np.concatenate, zip(*batches, strict=True))
    sample = (x for _, x in _sketches(model, labelled.sample(_IMAGES_FOR_MEAN)))
    rows, mean = rows[usable], np.concatenate([candidates, *sample]).mean(axis=0)

    def directions(features: np.ndarray) -> np.ndarray:
        centred = features - mean
        return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)

    candidates, cover = directions(candidates), np.full(len(rows), -1, np.float32)
    for _, features in _sketches(model, labelled):
        cover = np.maximum(cover, (directions(features) @ candidates.T).max(axis=0))
    weights = np.ones(len(rows), np.float32)
    if hasattr(model, "predict_proba"):
        runner_up, best = np.sort(model.predict_proba(unlabeled[rows]))[:, -2:].T
        weights -= best - runner_up
    similarities, chosen = candidates @ candidates.T, list[int]()
    while len(chosen) < count and (is_new := cover < _FULL_COVER).any():
        gains = np.maximum(similarities - cover, 0) @ weights
        chosen.append(int(np.where(is_new, gains, -1).argmax()))
        cover = np.maximum(cover, similarities[chosen[-1]])
        cover[chosen[-1]] = 1
    return rows[chosen]


def _sketches(model: ImagePipeline, catalog: Catalog) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the usable rows of each batch, and their features shortened to a fixed width."""
    projection = functools.cache(_count_sketch)
    for batch, (features, errors, _) in model._stream("transform", catalog):
        if features is not None:
            short = features @ projection(features.shape[1])
            dense = short.toarray() if sparse.issparse(short) else short
            yield np.delete(batch, list(errors)), dense.astype(np.float32)


def _count_sketch(width: int) -> sparse.csr_array:
    """Return a matrix that adds up columns with random signs, which nearly keeps dot products."""
    rng = np.random.default_rng(0)
    signs, columns = rng.choice([-1, 1], width), rng.permutation(width) % _SKETCH_WIDTH
    return sparse.csr_array((signs, columns, np.arange(width + 1)), dtype=np.float32)
