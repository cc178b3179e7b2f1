"""Saving and loading, and the versions of the format."""

import contextlib
import functools
import importlib.metadata
import json
import os
import reprlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from sklearn.base import BaseEstimator

from shallowfast._support.atomic import atomic_write
from shallowfast.saving import _container
from shallowfast.saving._container import Header, ModelFileError
from shallowfast.saving._decoding import decode_model
from shallowfast.saving._encoding import Encoder

FORMAT_VERSION = 2


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write an estimator, fitted or not, to a safetensors file. ``n_jobs`` is not stored.

    The file is replaced in one step: if saving fails or is killed, what was there stays.

    Raises
    ------
    TypeError
        If the model holds something that the format cannot.
    ValueError
        If `load` would refuse the file.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes an estimator and then a path, not a {type(model).__name__}.")
    encoder = Encoder()
    try:
        text = json.dumps(encoder.encode(model, "model"), separators=(",", ":"))
        decode_model(json.loads(text), encoder.tensors, FORMAT_VERSION)
        metadata = {"format_version": str(FORMAT_VERSION), "release": _release()}
        header = _container.make_header(metadata | {"model": text}, encoder.tensors)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Cannot save this {type(model).__name__}: {error}") from error
    with atomic_write(path) as file:
        _container.write(file, header, encoder.tensors)


def load(path: str | os.PathLike[str]) -> BaseEstimator:
    """Return the estimator that `save` wrote. Nothing in the file is run.

    Raises
    ------
    ModelFileError
        If the file is truncated, altered, not a model, or from a newer release.
    """
    with _opened(path) as (file, header):
        version = _version(header)
        tensors = _container.read_tensors(file, header)
        description = _description(header)
        try:
            return decode_model(description, tensors, version)
        except ValueError as error:
            raise ModelFileError(str(error)) from error


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what a file's header says, without reading the tensors or verifying the checksum.

    The keys are ``format_version``, ``release`` (that saved it), ``class``, ``model`` (the
    description) and ``tensors`` (the ``dtype``, ``shape`` and ``data_offsets`` of each).
    """
    with _opened(path) as (_, header):
        return {
            "format_version": _version(header),
            "release": header.metadata.get("release"),
            "class": (description := _description(header))["class"],
            "model": description,
            "tensors": header.entries,
        }


@functools.cache
def _release() -> str:
    return importlib.metadata.version("shallowfast")


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, Header]]:
    with open(os.fspath(path), "rb") as file:
        try:
            yield file, _container.read_header(file)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot open {os.fspath(path)}: {error}") from error.__cause__


def _version(header: Header) -> int:
    text = header.metadata.get("format_version", "")
    if not (text.isdecimal() and len(text) < 9 and int(text) > 0):
        raise ModelFileError("its format version is damaged.")
    if int(text) > FORMAT_VERSION:
        raise ModelFileError(
            f"it has format version {text}, from release "
            f"{reprlib.repr(header.metadata.get('release'))}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade shallowfast."
        )
    return int(text)


def _description(header: Header) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(header.metadata.get("model", "")):
            case {"class": str()} as description:
                return dict(description)
    raise ModelFileError("its description is damaged.")
