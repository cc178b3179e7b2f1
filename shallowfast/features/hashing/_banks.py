"""From a learner's directions to a stage's banks of filters."""

import math
import warnings

import numpy as np

from shallowfast._linalg.eigen import signs
from shallowfast.features.hashing._learners import Directions
from shallowfast.features.hashing._separable import separable_filters
from shallowfast.features.hashing._stage import Stage

# Directions for one bank, those of each map's bank, or finished banks.
Learned = Directions | list[Directions] | np.ndarray


def make_banks(learned: Learned, stage: Stage, owner: str) -> np.ndarray:
    """Return a stage's ``(banks, filters, channels, h, w)``."""
    if isinstance(learned, np.ndarray):
        return learned
    learned = learned if isinstance(learned, list) else [learned]
    space, count = stage.space, stage.n_filters
    banks = np.zeros((len(learned), count, math.prod(space.shape)))
    rank = count
    for bank, directions in zip(banks, learned, strict=True):
        if stage.separable:
            filters = separable_filters(directions, space, count).reshape(-1, bank.shape[1])
        else:
            filters = directions.vectors[:count] @ space.basis
        bank[: len(filters)] = filters * signs(filters)
        rank = min(rank, len(filters))
    if rank < count:
        warnings.warn(
            f"Stage {len(stage.earlier) + 1} of {owner} asks for {count} filters, but the rank of "
            f"its patches allows {rank}. The others are zero. Use fewer filters, or more varied "
            "images.",
            stacklevel=5,
        )
    return banks.reshape(len(banks), count, *space.shape)


def stacked_filters(finished: Stage) -> list[np.ndarray]:
    """Return each stage's banks one after another, as ``torch.nn.Conv2d`` has its groups."""
    return [banks.reshape(-1, *banks.shape[2:]) for banks in finished.earlier]
