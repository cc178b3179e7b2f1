"""How well a model will do on images that it has not seen."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from shallowfast._data.groups import find_groups
from shallowfast._data.images import check_images
from shallowfast.io import Pixels
from shallowfast.pipeline._pipeline import ImagePipeline, TrainingSet


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    method: str  # "cross-validation" or "hold-out"
    n_images: int


def estimate_accuracy(fitted: ImagePipeline, data: TrainingSet, share: float) -> Estimate | None:
    """Return the model's own estimate, or else that of a clone fitted without some images."""
    assert data.labels is not None
    if (own := getattr(fitted.estimator_, "estimated_accuracy_", None)) is not None:
        held = getattr(fitted.estimator_, "n_held_out_", len(data.labels))
        return None if math.isnan(own) else Estimate(own, "cross-validation", held)
    if not share:
        return None
    groups = find_groups(check_images(data.images), data.groups).groups
    is_held = hold_out(data.labels, groups, share)
    if not is_held.any() or len(np.unique(data.labels[~is_held])) < 2:
        return None
    rest = replace(
        data,
        images=_take(data.images, ~is_held),
        labels=data.labels[~is_held],
        paths=list(itertools.compress(data.paths, ~is_held)),
        groups=None if data.groups is None else data.groups[~is_held],
    )
    trial = clone(fitted)._fit_prepared(rest)
    accuracy = trial.score(_take(data.images, is_held), data.labels[is_held])
    return Estimate(accuracy, "hold-out", int(is_held.sum()))


def hold_out(labels: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """Mark about a share of each class, in whole groups, and never a class's only group."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    rng, is_held = np.random.default_rng(0), np.zeros(len(firsts), bool)
    classes = np.unique(labels[firsts], return_inverse=True)[1]
    for own in np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1]):
        count = min(max(round(share * len(own)), 1), len(own) - 1)
        is_held[rng.permutation(own)[:count]] = True
    return is_held[group_of]


def _take(images: Pixels, mask: np.ndarray) -> Pixels:
    return [images[i] for i in np.flatnonzero(mask)] if isinstance(images, list) else images[mask]
