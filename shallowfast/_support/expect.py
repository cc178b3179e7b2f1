"""Checks of the fields of a model that was read from a file."""

import reprlib
from typing import Any

import numpy as np

from shallowfast._support.checks import check_integer

FLOATS = (np.float32, np.float64)
INDICES = (np.int32, np.int64)


def expect(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what}.")


def expect_type(name: str, value: Any, *types: type) -> None:
    wanted = " or ".join(kind.__name__ for kind in types)
    expect(isinstance(value, types), f"{name} must be {wanted}, not {type(value).__name__}")


def expect_list(name: str, value: Any, length: int | None = None) -> None:
    """Without a length, any but 0 will do."""
    expect_type(name, value, list, tuple)
    expect(len(value) == length or (length is None and value), f"{name} has {len(value)} entries")


def expect_array(
    name: str, value: Any, dtypes: Any, *shape: int | None, or_sparse: bool = False
) -> tuple[int, ...]:
    """Return the array's shape. A side of None is any but 0."""
    if or_sparse and not isinstance(value, np.ndarray):
        from scipy.sparse import csr_array

        expect_type(name, value, np.ndarray, csr_array)
    else:
        expect_type(name, value, np.ndarray)
    allowed = dtypes if isinstance(dtypes, tuple) else (dtypes,)
    expect(dtypes is None or value.dtype in allowed, f"{name} cannot have dtype {value.dtype}")
    expect(
        value.ndim == len(shape)
        and all(
            got > 0 if side is None else got == side
            for got, side in zip(value.shape, shape, strict=True)
        ),
        f"{name} has shape {value.shape}, not {reprlib.repr(shape).replace('None', 'any')}",
    )
    return value.shape


def expect_indices(name: str, value: Any, length: int, count: int) -> None:
    """Each of ``count`` things must be named at least once."""
    expect_array(name, value, INDICES, length)
    expect(np.array_equal(np.unique(value), np.arange(count)), f"{name} must span {count} classes")


def expect_classes(model: Any) -> int:
    """Return the number of classes."""
    (count,) = expect_array("classes_", model.classes_, None, None)
    expect(len(set(model.classes_.tolist())) == count > 1, "classes_ must be two or more, distinct")
    return count


def expect_inputs(model: Any) -> int | None:
    """Check what scikit-learn notes of a 2-D input, and return its width."""
    state = vars(model)
    if "n_features_in_" in state:
        check_integer("n_features_in_", state["n_features_in_"], maximum=2**62)
    width = state.get("n_features_in_")
    if "feature_names_in_" in state:
        expect_array("feature_names_in_", state["feature_names_in_"], object, width or 0)
    return width
