"""Rank-one filters, (channel mix) ⊗ (column) ⊗ (row), that maximise a learner's criterion.

Truncating a learned filter to rank one would lose its zero sum and much of its energy.
"""

import functools

import numpy as np
from scipy import linalg

from shallowfast._linalg.eigen import symmetric_eigen
from shallowfast.features.hashing._learners import Directions
from shallowfast.features.hashing._stage import PatchSpace

Factors = list[np.ndarray]  # mix, column, row

_MAX_ROUNDS = 30
# Filters with the same mix and row run faster, so this share of the criterion is given up for it.
_SHARING_LOSS = 0.1


def separable_filters(directions: Directions, space: PatchSpace, count: int) -> np.ndarray:
    """Return up to ``count`` filters, each the best once the earlier ones are projected out."""
    # The criterion of a filter w is ‖root @ w‖².
    root = np.sqrt(directions.strengths)[:, None] * (directions.vectors @ space.basis)
    # A product sums to zero if one of its factors does.
    axes = {"channel": (1, 2), "patch": (0, 1, 2), None: ()}[space.remove_mean]
    zero_sum_axes: list[int | None] = [axis for axis in axes if space.shape[axis] > 1]
    found: list[Factors] = []
    span = np.empty((0, root.shape[1]))
    for _ in range(min(count, len(root))):
        strongest = root[np.argmax(np.einsum("ij,ij->i", root, root))].reshape(space.shape)
        tensor = root.reshape(-1, *space.shape)
        start = _leading_factors(strongest)
        value, best = max(
            (_refine(tensor, start, axis) for axis in zero_sum_axes or [None]), key=_value
        )
        shared = [_reuse_row(tensor, earlier, space) for earlier in found[-16:]]
        shared_value, shared_best = max(shared, key=_value, default=(0.0, best))
        found.append(shared_best if shared_value >= (1 - _SHARING_LOSS) * value else best)

        new = _product(found[-1]).ravel()
        new -= span.T @ (span @ new)
        if (length := np.linalg.norm(new)) < 1e-6:
            found.pop()
            break
        span = np.vstack([span, new / length])
        root = root - np.outer(root @ span[-1], span[-1])
    return np.array([_product(factors) for factors in found]).reshape(-1, *space.shape)


def _value(candidate: tuple[float, Factors]) -> float:
    return candidate[0]


def _product(factors: Factors) -> np.ndarray:
    return functools.reduce(np.multiply.outer, factors)


def _leading_factors(tensor: np.ndarray) -> Factors:
    unfoldings = (np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1) for axis in range(3))
    return [np.linalg.svd(unfolding, full_matrices=False)[0][:, 0] for unfolding in unfoldings]


@functools.cache
def _basis(size: int, zero_sum: bool) -> np.ndarray:
    return linalg.helmert(size) if zero_sum else np.eye(size)


def _best_factor(
    tensor: np.ndarray, factors: Factors, axis: int, zero_sum: bool
) -> tuple[float, Factors]:
    """Maximise the criterion over one factor, with the others held."""
    first, second = (factors[other] for other in range(3) if other != axis)
    basis = _basis(len(factors[axis]), zero_sum)
    reduced = np.moveaxis(tensor, 1 + axis, 1) @ second @ first @ basis.T
    values, vectors = symmetric_eigen(reduced.T @ reduced)
    return values[0], [*factors[:axis], vectors[:, 0] @ basis, *factors[axis + 1 :]]


def _refine(
    tensor: np.ndarray, factors: Factors, zero_sum_axis: int | None
) -> tuple[float, Factors]:
    axes = [axis for axis in range(3) if len(factors[axis]) > 1] or [0]
    axes.sort(key=lambda axis: axis != zero_sum_axis)
    value = 0.0
    for _ in range(_MAX_ROUNDS):
        before = value
        for axis in axes:
            value, factors = _best_factor(tensor, factors, axis, axis == zero_sum_axis)
        if value - before <= 1e-4 * value:
            break
    return value, factors


def _reuse_row(tensor: np.ndarray, factors: Factors, space: PatchSpace) -> tuple[float, Factors]:
    mix, column, row = factors
    rest_sums_to_zero = abs(row.sum()) < 1e-9 or (
        space.remove_mean == "patch" and abs(mix.sum()) < 1e-9
    )
    zero_sum = space.remove_mean is not None and not rest_sums_to_zero
    if zero_sum and len(column) == 1:
        return 0.0, factors
    return _best_factor(tensor, factors, 1, zero_sum)
