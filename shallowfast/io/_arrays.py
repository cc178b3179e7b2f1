"""Reading images from NumPy's files."""

import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_ARRAY_FILE = re.compile(r"(?is)(.*\.npy)|(.*\.npz)(?::(\w+))?")
_KEYS = (
    ("X", "x", "images", "imgs", "data", "arr_0"),
    ("y", "Y", "labels", "target", "targets", "arr_1"),
    ("groups",),
)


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
    part = source[len(path) + 1 :]
    with _named_errors(path), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
        keys = {_split_key(key): key for key in archive.files}
        images, labels, groups = (
            next((archive[keys[name, part]] for name in names if (name, part) in keys), None)
            for names in _KEYS
        )
        if images is None and len(keys) == 1 and not part:
            images = archive[archive.files[0]]
    if images is None:
        choices = [f"{path}:{part}" for name, part in keys if name in _KEYS[0] and part]
        advice = f"Choose {' or '.join(choices)}" if choices else "Name the images X, the labels y"
        raise ValueError(f"{path} holds the arrays {', '.join(keys.values())}. {advice}.")
    return images, labels, groups


def _split_key(key: str) -> tuple[str, str]:
    """Return what an array holds and its part: X_train and train_X both give ("X", "train")."""
    for name in itertools.chain(*_KEYS):
        if match := re.fullmatch(f"{name}(?:_(.+))?|(.+)_{name}", key):
            return name, match[1] or match[2] or ""
    return key, ""


@contextmanager
def _named_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} cannot be read as NumPy data: {error}") from None
