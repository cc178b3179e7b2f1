"""From a model to its description, which is JSON, and its tensors."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from shallowfast._support.model import Model
from shallowfast.saving._container import DTYPES, Tensors
from shallowfast.saving._foreign import FOREIGN_KINDS
from shallowfast.saving._registry import LOCAL_PARAMETERS, Kind, own_kind


class Encoder:
    """``place`` is where a value is in the model. It names tensors, and the culprit in errors."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}
        # Each value is kept beside what refers to it, so that no other can take its id.
        self._seen: dict[int, tuple[Any, Any]] = {}

    def encode(self, value: Any, place: str) -> Any:
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if isinstance(value, Model | BaseEstimator) and (node := self._object(value, place)):
            self._seen[id(value)] = value, {"same_as": place}
            return node
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, np.generic) and value.dtype in DTYPES.values():
            return {"scalar": self.encode(value.item(), place), "dtype": value.dtype.name}
        if type(value) is list:
            return self._each(value, place)
        if type(value) is tuple:
            return {"tuple": self._each(value, place)}
        if isinstance(value, dict):
            return {"dict": self._each(map(list, value.items()), place)}
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if sparse.issparse(value) and value.format == "csr":
            return self._sparse(value, place)
        if type(value) is np.random.RandomState:
            state: Any = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                parts = *map(state["state"].get, ("key", "pos")), state["has_gauss"], state["gauss"]
                return {"mt19937": self._each(parts, place)}
        raise TypeError(
            f"{place} is a {type(value).__qualname__}, which a model file cannot hold. It holds "
            "shallowfast's estimators (not subclasses of them), Pipeline, FrozenEstimator, "
            "KNeighborsClassifier, LinearSVC and plain data."
        )

    def _each(self, values: Any, place: str) -> list[Any]:
        return [self.encode(value, f"{place}.{index}") for index, value in enumerate(values)]

    def _fields(self, fields: dict[str, Any], place: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{place}.{name}") for name, value in fields.items()}

    def _object(self, value: Any, place: str) -> dict[str, Any] | None:
        """Return None for a class that the format does not know."""
        name = type(value).__name__
        if Model.kinds.get(name) is type(value):
            fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
            return {"model": name, "fields": self._fields(fields, place)}
        kind = FOREIGN_KINDS.get(name) or own_kind(name)
        if kind is None or kind.cls is not type(value):
            return None
        node: dict[str, Any] = {"class": name}
        if state := _state(value, kind, place):
            node["state"] = self._fields(state, place)
        parameters = {field: getattr(value, field) for field in kind.parameters}
        return node | {"parameters": self._fields(parameters, place)}

    def _array(self, array: np.ndarray, place: str) -> Any:
        if array.ndim == 1 and array.dtype.kind == "U":
            return {"strings": array.tolist()}
        if array.ndim == 1 and array.dtype.kind == "O":
            return {"objects": self._each(array, place)}
        dtype = array.dtype.newbyteorder("<") if array.dtype.kind in "biuf" else array.dtype
        if dtype not in DTYPES.values():
            raise TypeError(f"{place} has dtype {array.dtype}, which a model file cannot hold.")
        # BLAS rounds differently in the other order, so column-major arrays stay so.
        by_columns = array.ndim > 1 and array.flags.f_contiguous > array.flags.c_contiguous
        self.tensors[place] = np.asarray(array.T if by_columns else array, dtype)
        self._seen[id(array)] = array, {"transposed" if by_columns else "tensor": place}
        return self._seen[id(array)][1]

    def _sparse(self, matrix: Any, place: str) -> dict[str, Any]:
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        parts = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
        return {"csr": self._fields(parts, place), "columns": int(matrix.shape[1])}


def _state(estimator: BaseEstimator, kind: Kind, place: str) -> dict[str, Any]:
    """Return the fitted attributes, having made sure that nothing else would be lost."""
    own, declared = vars(estimator), kind.defaults
    lost = [
        name
        for name in own.keys() & declared.keys() - {*kind.parameters, *LOCAL_PARAMETERS}
        if own[name] is not declared[name]
    ]
    if own.get("_sklearn_output_config", {}).get("transform", "default") != "default":
        lost.append("set_output")
    if kind.take:
        state = kind.take(estimator)
    else:
        state = {name: own[name] for name in kind.attributes if name in own}
        lost += [name for name in own.keys() - state.keys() - declared.keys() if name[0] != "_"]
    if lost:
        raise TypeError(f"{place} has {', '.join(sorted(lost))}, which a model file cannot hold.")
    return state
