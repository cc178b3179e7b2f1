"""Holding the values in a file to the annotations of the fields that they fill."""

import functools
import reprlib
import types
import typing
from typing import Any, Literal, TypeVar, Union

import numpy as np

from shallowfast._support.expect import expect
from shallowfast._support.model import Model

M = TypeVar("M", bound=Model)

_SCALARS = {int: (int, np.integer), float: (float, np.floating), bool: (bool, np.bool_)}
_hints: Any = functools.cache(typing.get_type_hints)


def build(cls: type[M], **fields: Any) -> M:
    """Return a model from untrusted fields. It checks their values, once they have their types."""
    require_types(fields, _hints(cls))
    return cls(**fields)


def require_types(values: dict[str, Any], hints: dict[str, Any]) -> None:
    for name, value in values.items():
        expect(name in hints, f"the field {reprlib.repr(name)} is unknown")
        if not _matches(value, hints[name]):
            raise ValueError(f"{name} cannot be this {type(value).__name__}.")


def _matches(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        return hint is Any or isinstance(value, _SCALARS.get(hint, hint))
    if origin in (Union, types.UnionType):
        return any(_matches(value, x) for x in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if not isinstance(value, origin):
        return False
    if origin is tuple and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_matches, value, arguments))
    return origin not in (list, tuple) or all(_matches(x, arguments[0]) for x in value)
