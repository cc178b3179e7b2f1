"""The parts that a detector is trained on: which are bad, and how many fit in memory."""

import numpy as np

from shallowfast.io import Catalog, Preparation, decode

_GOOD_NAMES = ("good", "ok", "normal", "pass")
_MAX_TRAINING_BYTES, _MIN_IMAGES = 2 * 10**9, 8


def find_bad_parts(labels: np.ndarray, good: object = None) -> np.ndarray:
    """Return a mask of the labels other than ``good``.

    By default that is a usual name for good parts, or 1 if the others are -1.
    """
    names = np.array([str(x).removesuffix(".0") for x in labels.tolist()])
    known = sorted(set(names.tolist()))
    if good is not None:
        if str(good) not in known:
            raise ValueError(f"No image has the label {good}. There are: {', '.join(known[:10])}.")
        return names != str(good)
    if set(known) <= {"1", "-1"}:
        return names == "-1"
    if usual := [x for x in known if x.lower() in _GOOD_NAMES]:
        return ~np.isin(names, usual)
    raise ValueError(
        f"It is unclear which of the labels {', '.join(known[:10])} marks the good parts. Call it "
        "good, or use 1 for good parts and -1 for bad ones."
    )


def training_parts(catalog: Catalog, preparation: Preparation) -> Catalog:
    """Return the bad parts labelled -1, and a sample of the good ones that fits in memory."""
    if preparation.crop:
        raise ValueError("A detector would miss the defects in the edges that crop cuts off.")
    is_bad = np.zeros(len(catalog), bool)
    if catalog.labels is not None or catalog.label_problem:
        labels = catalog.require_labels()
        if len(set(labels.tolist())) > 1:
            is_bad = find_bad_parts(labels)
    n_bytes = max((x.nbytes for x in decode(catalog.sample(3), preparation).images), default=1)
    good = np.random.default_rng(0).permutation(np.flatnonzero(~is_bad))
    left_out = good[max(_MAX_TRAINING_BYTES // n_bytes, _MIN_IMAGES) :]
    return catalog.labelled(np.where(is_bad, -1, 1)).without(left_out.tolist())
