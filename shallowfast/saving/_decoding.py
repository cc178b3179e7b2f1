"""From a description and tensors, both untrusted, to a model that has been checked."""

import reprlib
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from shallowfast._support.checks import check_integer
from shallowfast._support.expect import INDICES, expect, expect_array, expect_inputs, expect_type
from shallowfast._support.model import Model
from shallowfast.saving import _format_1
from shallowfast.saving._container import DTYPES, Tensors
from shallowfast.saving._foreign import FOREIGN_KINDS
from shallowfast.saving._registry import own_kind
from shallowfast.saving._typed import build, require_types

MAX_DEPTH = 64
# A tensor may be named many times, and strings are padded to the longest. The bytes that come of
# both are limited, so that a small file cannot make much work.
_USES_PER_TENSOR, _SPARE_TENSOR_BYTES, _STRING_BYTES = 16, 2**22, 2**28
_SCALARS = {dtype.name: dtype.type for dtype in DTYPES.values()}
_NEWER = "A newer release of shallowfast may have saved it"


def decode_model(description: Any, tensors: Tensors, version: int) -> BaseEstimator:
    """Raise ValueError, naming the place, for anything that `Encoder` could not have made."""
    for name, tensor in tensors.items():
        # NaN stands for a figure that could not be measured.
        if tensor.dtype.kind == "f" and tensor.size and not name.endswith(".recall_"):
            expect(np.isfinite([tensor.min(), tensor.max()]).all(), f"{name} has NaN or infinity")
    with np.errstate(all="ignore"):
        model = _Decoder(tensors, version).decode(description, "model", 0)
    expect_type("The model", model, BaseEstimator)
    return model


class _Misplaced(ValueError):
    """An error that already names its place."""


class _Decoder:
    def __init__(self, tensors: Tensors, version: int) -> None:
        self.tensors, self.version = tensors, version
        self.objects: dict[str, Any] = {}  # the models and estimators so far, by their places
        allowed = _SPARE_TENSOR_BYTES + _USES_PER_TENSOR * sum(x.nbytes for x in tensors.values())
        self.budgets = {"tensors": allowed, "strings": _STRING_BYTES}

    def decode(self, node: Any, place: str, depth: int) -> Any:
        try:
            expect(depth <= MAX_DEPTH, "the model is nested too deeply")
            return self._value(node, place, depth + 1)
        except _Misplaced:
            raise
        except (ValueError, TypeError, OverflowError, AttributeError, LookupError) as error:
            cause = f"it lacks {error}." if isinstance(error, KeyError) else str(error)
            raise _Misplaced(f"in {place}, {cause[:500]}") from error

    def _value(self, node: Any, place: str, depth: int) -> Any:
        def each(nodes: list[Any]) -> list[Any]:
            return [self.decode(x, f"{place}.{index}", depth) for index, x in enumerate(nodes)]

        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return each(node)
            case {"class": str(name), "parameters": dict(parameters)}:
                state = node.get("state", {})
                self.objects[place] = self._estimator(name, parameters, state, place, depth)
                return self.objects[place]
            case {"model": str(name), "fields": dict(fields)}:
                expect(name in Model.kinds, f"the model {reprlib.repr(name)} is unknown. {_NEWER}")
                self.objects[place] = build(Model.kinds[name], **self._fields(fields, place, depth))
                return self.objects[place]
            case {"same_as": str(earlier)} if earlier in self.objects:
                return self.objects[earlier]
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"scalar": value, "dtype": str(dtype)} if dtype in _SCALARS:
                expect_type("A scalar", value := self.decode(value, place, depth), int, float)
                return _SCALARS[dtype](value)
            case {"tuple": list(items)}:
                return tuple(each(items))
            case {"dict": list(pairs)}:
                return dict(each(pairs))
            case {"tensor": str(name)}:
                return self._tensor(name)
            case {"transposed": str(name)}:
                return self._tensor(name).T
            case {"strings": list(items)} if all(type(item) is str for item in items):
                self._spend("strings", 4 * len(items) * max(map(len, items), default=0))
                return np.array(items, str)
            case {"objects": list(items)}:
                for item in (items := each(items)):
                    expect_type("A label", item, str, int, float, np.generic)
                return np.array(items, object)
            case {"csr": {"data": data, "indices": indices, "indptr": starts}, "columns": columns}:
                data, indices, starts = each([data, indices, starts])
                return _sparse(data, indices, starts, columns)
            case {"mt19937": [_, _, _, _] as parts}:
                return _random_state(*each(list(parts)))
        raise ValueError(f"{reprlib.repr(node)} is no value of this format.")

    def _spend(self, kind: str, n_bytes: int) -> None:
        self.budgets[kind] -= n_bytes
        expect(self.budgets[kind] >= 0, f"the {kind} stand for far more data than the file has")

    def _tensor(self, name: str) -> np.ndarray:
        expect(name in self.tensors, f"the tensor {name} is missing")
        self._spend("tensors", self.tensors[name].nbytes)
        return self.tensors[name]

    def _fields(self, nodes: dict[str, Any], place: str, depth: int) -> dict[str, Any]:
        return {name: self.decode(node, f"{place}.{name}", depth) for name, node in nodes.items()}

    def _estimator(
        self, name: str, parameters: dict[str, Any], state: Any, place: str, depth: int
    ) -> Any:
        is_format_1 = self.version == 1
        if is_format_1 and name in _format_1.PARTS:
            return _format_1.PARTS[name](**self._fields(parameters, place, depth))
        today = _format_1.RENAMED.get(name, name) if is_format_1 else name
        if (kind := FOREIGN_KINDS.get(today) or own_kind(today)) is None:
            raise ValueError(f"the class {reprlib.repr(name)} is unknown. {_NEWER}.")
        state = self._fields(state, place, depth)
        parameters = self._fields(parameters, place, depth)
        if is_format_1:
            _format_1.migrate(name, parameters, state)
        unknown = (parameters.keys() - kind.parameters) | (state.keys() - kind.attributes.keys())
        expect(not unknown, f"{name} has no field {reprlib.repr(sorted(unknown))}. {_NEWER}")
        estimator = (kind.make or kind.cls)(**parameters)
        if state:
            missing = [field for field in kind.required if field not in state]
            expect(not missing, f"{name} is only partly fitted: it lacks {', '.join(missing)}")
            require_types(state, kind.attributes)
            vars(estimator).update(state)
            expect_inputs(estimator)
            if kind.check:
                kind.check(estimator)
        return estimator


def _sparse(data: Any, indices: Any, starts: Any, columns: Any) -> sparse.csr_array:
    """SciPy's compiled routines trust all of this."""
    (edges,) = expect_array("indptr", starts, INDICES, None)
    expect(starts[0] == 0 and (starts[1:] >= starts[:-1]).all(), "indptr must ascend from 0")
    expect_array("indices", indices, INDICES, int(starts[-1]))
    expect_array("data", data, None, len(indices))
    expect(data.dtype.kind in "biuf" and data.dtype != np.float16, "data must be numbers")
    columns = check_integer("columns", columns, maximum=2**62)
    expect(indices.min(initial=0) >= 0, "a column index is negative")
    expect(int(indices.max(initial=0)) < columns, "a column index is out of range")
    matrix = sparse.csr_array((data, indices, starts), shape=(edges - 1, columns))
    expect(matrix.has_canonical_format, "each row's column indices must ascend")
    return matrix


def _random_state(key: Any, position: Any, has_gauss: Any, gauss: Any) -> np.random.RandomState:
    expect_array("The generator's key", key, np.uint32, 624)
    # Such a generator gives only zeros, and NumPy would wait for ever for a normal number.
    expect(key[1:].any(), "the generator's key is zero")
    position = check_integer("The generator's position", position, 0, 624)
    expect_type("The generator's spare number", gauss, float)
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, int(has_gauss == 1), gauss))
    return generator
