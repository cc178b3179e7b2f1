"""Folds for validation that keep groups of samples together."""

import numpy as np

NEVER_HELD = -1


def assign_folds(
    labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each sample's fold, with each class spread evenly. Both arrays count from 0.

    A class's only group is never held out, since nothing else could teach that class.
    """
    firsts = np.unique(groups, return_index=True)[1]
    order = rng.permutation(len(firsts))
    order = order[np.argsort(labels[firsts[order]], kind="stable")]
    order = order[~np.isin(order, groups[is_alone(labels, groups)])]
    folds = np.full(len(firsts), NEVER_HELD)
    folds[order] = np.arange(len(order)) % count
    return folds[groups]


def is_alone(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the samples whose class has only one group."""
    some_group = np.empty(labels.max() + 1, groups.dtype)
    some_group[labels] = groups
    return np.bincount(labels, groups != some_group[labels])[labels] == 0
