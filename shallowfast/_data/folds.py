"""Splits for validation that spread each class evenly and keep groups of samples together.

A class's only group is never held out, since nothing else could teach that class.
"""

import numpy as np

NEVER_HELD = -1
_MIN_SAMPLED_PER_CLASS = 4


def assign_folds(
    labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each sample's fold, or `NEVER_HELD`. Labels and groups count from 0."""
    order, _ = _shuffled_groups(labels, groups, rng)
    folds = np.full(groups.max() + 1, NEVER_HELD)
    folds[order] = np.arange(len(order)) % count
    return folds[groups]


def hold_out(
    labels: np.ndarray, groups: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark about ``share`` of each class's groups: at least one, and never all."""
    labels, groups = (np.unique(x, return_inverse=True)[1] for x in (labels, groups))
    order, classes = _shuffled_groups(labels, groups, rng)
    sizes = np.bincount(classes)[classes]
    quotas = np.minimum(np.maximum(np.rint(share * sizes), 1), sizes - 1)
    return np.isin(groups, order[ranks_within(classes) < quotas])


def sample_evenly(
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
        np.argsort(-np.bincount(labels).clip(0, _MIN_SAMPLED_PER_CLASS)[classes], kind="stable")
    ]
    if len(labels) > count:
        order = order[np.isin(labels[order], classes[: count // _MIN_SAMPLED_PER_CLASS])]
    return np.sort(order[np.argsort(ranks_within(labels[order]), kind="stable")[:count]])


def is_alone(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the samples whose class has only one group."""
    some_group = np.empty(labels.max() + 1, groups.dtype)
    some_group[labels] = groups
    return np.bincount(labels, groups != some_group[labels])[labels] == 0


def ranks_within(keys: np.ndarray) -> np.ndarray:
    """Return, for each entry, how many earlier entries equal it."""
    order, ranks = np.argsort(keys, kind="stable"), np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _shuffled_groups(
    labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups that may be held out, shuffled within each class, and their classes.

    A group with several classes counts for the rarest of them.
    """
    rare_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    classes = labels[rare_first[np.unique(groups[rare_first], return_index=True)[1]]]
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    order = order[~np.isin(order, groups[is_alone(labels, groups)])]
    return order, classes[order]
