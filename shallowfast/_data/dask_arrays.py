"""Dask arrays whose rows are samples: summed on the workers, fetched in part, or mapped lazily.

Dask is imported only once one of its arrays has been seen. Every task is a pure function of its
block, so the scheduler can run it again when a worker is lost.
"""

import copy
import functools
import math
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from shallowfast._data.stacking import is_sparse, stack
from shallowfast._support.memory import require_memory

Method = TypeVar("Method", bound=Callable[..., Any])

_FAN_IN = 8


def is_dask(X: Any) -> bool:
    module = sys.modules.get("dask.array.core")
    return module is not None and isinstance(X, getattr(module, "Array", ()))


def in_row_blocks(X: Any) -> Any:
    """Return the array with whole samples in each block, and no block empty."""
    if any(map(math.isnan, X.shape)):
        raise ValueError("The Dask array's shape is unknown. Call X.compute_chunk_sizes() first.")
    if X.ndim < 2 or X.size == 0:
        raise ValueError(f"X has shape {X.shape}, but must have rows of values, one per sample.")
    whole = dict.fromkeys(range(1, X.ndim), -1)
    if max(X.numblocks[1:]) > 1:
        X = X.rechunk({0: "auto", **whole})
    if not all(X.chunks[0]):
        X = X.blocks[np.flatnonzero(X.chunks[0]).tolist()]
    return X


def total(parts: Iterable[Any]) -> Any:
    """Add up, in order, the parts that are not None. Without any, return None."""
    result = None
    for part in parts:
        if part is not None:
            result = part if result is None else result + part
    return result


def add_up(
    X: Any, function: Callable[[Any, np.ndarray], Any], row_sets: Sequence[np.ndarray]
) -> list[Any]:
    """Return, for each set of ascending rows, the sum of ``function(block, its rows in it)``.

    Each block is read once for all sets. The sums form a fixed tree, so their rounding does not
    depend on the workers.
    """
    from dask import delayed

    edges = _edges(X)
    cuts = [np.searchsorted(rows, edges) for rows in row_sets]
    parts = []
    for index, (block, start) in enumerate(zip(_blocks(X), edges, strict=False)):
        sets = [x[at[index] : at[index + 1]] - start for x, at in zip(row_sets, cuts, strict=True)]
        if any(map(len, sets)):
            parts.append(delayed(_sum_each)(block, Parcel(function), Parcel(sets)))
    while len(parts) > 1:
        parts = [delayed(_add_each)(*parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
    return parts[0].compute() if parts else [None] * len(row_sets)


def map_rows(X: Any, function: Callable[..., Any], rows: np.ndarray, *beside: np.ndarray) -> Any:
    """Return ``function(block, rows in it, *their entries of beside)`` for each block with any.

    The rows must ascend. Other blocks are not read.
    """
    from dask import compute, delayed

    cuts, tasks = np.searchsorted(rows, _edges(X)), []
    for block, start, first, end in zip(_blocks(X), _edges(X), cuts, cuts[1:], strict=False):
        if first < end:
            arguments = rows[first:end] - start, *(array[first:end] for array in beside)
            tasks.append(delayed(_call)(block, Parcel(function), Parcel(arguments)))
    return compute(*tasks)


def fetch(X: Any, rows: np.ndarray | None = None) -> Any:
    """Bring a Dask array, or some ascending rows of it, into this process, if there is room.

    Anything else is returned as it is.
    """
    if not is_dask(X):
        return X
    X = in_row_blocks(X)
    rows = np.arange(len(X)) if rows is None else rows
    row_bytes = X.nbytes / len(X)
    if is_sparse(X._meta):
        (some,) = map_rows(X, _rows_of, rows[:1])
        row_bytes = some.nnz * (X.dtype.itemsize + 4)
    require_memory(
        2 * row_bytes * len(rows),  # the parts, and their concatenation
        f"Fetching {len(rows):,} samples of the Dask array, which this step cannot split,",
        "Pass fewer samples.",
    )
    parts = map_rows(X, _rows_of, rows)
    return stack(parts)


def blockwise(method: Method) -> Method:
    """Make an estimator's method, which treats each row of X by itself, lazy on a Dask array.

    An estimator that codes jointly gets the array itself, and must `fetch` it.
    """

    @functools.wraps(method)
    def dispatch(self: Any, X: Any) -> Any:
        if not is_dask(X) or self._codes_jointly():
            return method(self, X)
        return _lazily(self, dispatch, in_row_blocks(X))

    return dispatch  # type: ignore[return-value]


def _lazily(estimator: Any, method: Callable[[Any, Any], Any], X: Any) -> Any:
    import dask.array
    from scipy import sparse

    # The copy keeps a later `fit` from changing this result. Dask runs one block per core.
    estimator = copy.copy(estimator)
    estimator.n_jobs, estimator.verbose = getattr(estimator, "n_jobs", None) or 1, False
    # One blank sample tells the shape and type of the result, and shows mistakes at once.
    blank = sparse.csr_matrix if is_sparse(X._meta) else np.zeros
    sample = method(estimator, blank((1, *X.shape[1:]), dtype=X.dtype))
    inputs, outputs = range(X.ndim), range(X.ndim, X.ndim + sample.ndim - 1)
    # Pickle finds a decorated method only through the class that defines it.
    path, _, name = method.__qualname__.rpartition(".")
    owner = next(cls for cls in type(estimator).__mro__ if cls.__qualname__ == path)
    return dask.array.blockwise(
        functools.partial(_apply, owner, name),
        (0, *outputs),
        *(X, tuple(inputs), dask.delayed(Parcel(estimator), traverse=False), None),
        new_axes=dict(zip(outputs, sample.shape[1:], strict=True)),
        meta=sample[:0],
        token=name,
    )


class Parcel:
    """A value on its way to a worker, which Dask neither searches for tasks nor hashes.

    It is unpickled only on first use, and only by the releases that pickled it: others could take
    its estimators for their own and give wrong answers.
    """

    releases: str
    pickled: bytes

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        if "pickled" in vars(self):
            return {"releases": self.releases, "pickled": self.pickled}
        return {"releases": _releases(), "pickled": cloudpickle.dumps(self.value)}

    @functools.cached_property
    def value(self) -> Any:
        if self.releases != _releases():
            raise ImportError(
                f"A Dask worker has {_releases()}, but the client has {self.releases}. Install the "
                "same releases on both."
            )
        return pickle.loads(self.pickled)


@functools.cache
def _releases() -> str:
    from importlib.metadata import version

    return " and ".join(f"{name} {version(name)}" for name in ("shallowfast", "scikit-learn"))


def _edges(X: Any) -> np.ndarray:
    return np.cumsum([0, *X.chunks[0]])


def _blocks(X: Any) -> np.ndarray:
    return X.to_delayed().ravel()


def _rows_of(block: Any, rows: np.ndarray) -> Any:
    block = block.tocsr() if is_sparse(block) else block
    return block if len(rows) == block.shape[0] and (np.diff(rows) == 1).all() else block[rows]


def _call(block: Any, function: Parcel, arguments: Parcel) -> Any:
    return function.value(block, *arguments.value)


def _sum_each(block: Any, function: Parcel, row_sets: Parcel) -> list[Any]:
    return [function.value(block, rows) if len(rows) else None for rows in row_sets.value]


def _add_each(*parts: list[Any]) -> list[Any]:
    return [total(own) for own in zip(*parts, strict=True)]


def _apply(owner: type, name: str, block: Any, estimator: Parcel) -> Any:
    while isinstance(block, list):  # one level for each axis that the method does away with
        (block,) = block
    return getattr(owner, name)(estimator.value, block)
