"""Reading images from NumPy's files."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_ARRAY_FILE = re.compile(r"(?is)(.*\.npy)|(.*\.npz)(?::(\w+))?")
_IMAGE_KEYS = ("X", "x", "images", "data", "arr_0")
_LABEL_KEYS = ("y", "Y", "labels", "target", "arr_1")


def array_file(source: str) -> str | None:
    """Return the file that ``a.npy``, ``a.npz`` or ``a.npz:train`` names, and None for others."""
    match = _ARRAY_FILE.fullmatch(source)
    return None if match is None or os.path.isdir(source) else match[1] or match[2]


def read_array(path: str) -> np.ndarray:
    with _named_errors(path):
        return np.lib.format.open_memmap(path, mode="r")


def read_arrays(source: str) -> tuple[np.ndarray, Any, Any]:
    """Return the images, and the labels and the groups where the file has them."""
    path = array_file(source) or source
    if path.lower().endswith(".npy"):
        return read_array(path), None, None
    suffix = source[len(path) :].replace(":", "_")
    with _named_errors(path), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        keys = archive.files
        images, labels, groups = (
            next((archive[name + suffix] for name in names if name + suffix in keys), None)
            for names in (_IMAGE_KEYS, _LABEL_KEYS, ("groups",))
        )
        if images is None and len(keys) == 1 and not suffix:
            images = archive[keys[0]]
    if images is None:
        parts = [key.partition("_") for key in keys]
        choices = [f"{path}:{part}" for name, _, part in parts if name in _IMAGE_KEYS and part]
        advice = f"Choose {' or '.join(choices)}" if choices else "Name the images X, the labels y"
        raise ValueError(f"{path} holds the arrays {', '.join(keys)}. {advice}.")
    return images, labels, groups


@contextmanager
def _named_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as NumPy data: {error}") from None
