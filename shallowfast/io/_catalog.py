"""A list of images, wherever they are, that is read a few rows at a time."""

import bisect
import hashlib
import itertools
import marshal
import os
import statistics
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from PIL import Image

from shallowfast._data.images import check_images
from shallowfast.io._arrays import array_file, read_array, read_arrays
from shallowfast.io._decoding import Items, from_pillow
from shallowfast.io._folders import extension, walk
from shallowfast.io._tables import TABLE_EXTENSIONS, read_table

Row = tuple[str, Any, Any]  # path, label, group

_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images in memory, as `load_images` returns them.

    Attributes
    ----------
    images : array of shape (n, H, W) or (n, H, W, channels), or a list if the sizes differ
    labels : array of shape (n,), or None
    paths : list of str
        For an image of an array, the file's path and the index, as in ``digits.npy[7]``.
    groups : array of shape (n,), or None
    """

    images: Any
    labels: np.ndarray | None
    paths: list[str]
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        classes = "no labels" if self.labels is None else f"{len(set(self.labels))} classes"
        return f"<ImageSet of {len(self):,} images, {classes}>"


class _Files:
    """A block of files. Compressed, a row takes a few bytes, so that millions can be listed."""

    def __init__(self, rows: list[Row]) -> None:
        self.count, self.folder = len(rows), os.path.join(os.getcwd(), "")
        self.packed = zlib.compress(marshal.dumps(rows), 1)

    def rows(self, span: slice) -> list[Row]:
        return marshal.loads(zlib.decompress(self.packed))[span]

    def items(self, span: slice) -> Items:
        return [x if os.path.isabs(x) else self.folder + x for x, _, _ in self.rows(span)]

    def stamp(self) -> Any:
        return self.rows(slice(None)), [_stamp(str(x)) for x in self.items(slice(None))]


class _Array:
    """Images that are in memory, or mapped into it."""

    def __init__(
        self, name: str, images: Any, labels: Any = None, groups: Any = None, paths: Any = None
    ) -> None:
        self.name, self.images, self.paths = name, _checked(name, images), paths
        self.count = len(self.images)
        self.labels = _column(labels, self.count, "labels")
        self.groups = _column(groups, self.count, "groups")

    def rows(self, span: slice) -> list[Row]:
        numbers = range(self.count)[span]
        paths = self.paths[span] if self.paths else [f"{self.name}[{i}]" for i in numbers]
        labels, groups = (
            [None] * len(numbers) if x is None else x[span].tolist()
            for x in (self.labels, self.groups)
        )
        return list(zip(paths, labels, groups, strict=True))

    def items(self, span: slice) -> Items:
        return self.images[span]

    def stamp(self) -> Any:
        file = array_file(self.name)
        return self.name, _stamp(file) if file else joblib.hash((self.images, self.labels))


class Catalog:
    """The images that a source names. Making one decodes nothing."""

    def __init__(self, source: Any) -> None:
        self.skipped: Counter[str] = Counter()  # files that are not images, by extension
        self._parts = list(self._find(source))
        self._starts = [0, *itertools.accumulate(part.count for part in self._parts)]
        self.n_files = sum(part.count for part in self._parts if isinstance(part, _Files))
        if not len(self):
            sources = source if isinstance(source, list | tuple) else [source]
            names = ", ".join(map(str, sources[:3])) or "the input"
            others = f" ({self.describe_skipped()})" if self.skipped else ""
            raise ValueError(f"There are no images in {names}{others}.")

    @classmethod
    def of(cls, source: Any) -> "Catalog":
        return source if isinstance(source, Catalog) else cls(source)

    def __len__(self) -> int:
        return self._starts[-1]

    def rows(self, span: range) -> list[Row]:
        return [row for part, own in self._cut(span) for row in part.rows(own)]

    def items(self, span: range) -> Items:
        pieces = [part.items(own) for part, own in self._cut(span)]
        return pieces[0] if len(pieces) == 1 else [item for piece in pieces for item in piece]

    def spread(self, count: int) -> list[range]:
        """Return up to ``count`` single rows from all over the catalog, the first among them."""
        rows = np.unique(np.linspace(0, len(self) - 1, count, dtype=int)).tolist()
        return [range(row, row + 1) for row in rows]

    def sample(self, count: int) -> Items:
        return [self.items(row)[0] for row in self.spread(count)]

    def typical_file_bytes(self) -> float:
        stamps = [_stamp(x) for x in self.sample(5) if isinstance(x, str)] if self.n_files else []
        return statistics.median([stamp[0] for stamp in stamps if stamp] or [0])

    def fingerprint(self) -> str:
        """Return a digest of the rows, and of each file's size and time of change."""
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(ascii(part.stamp()).encode())
        return digest.hexdigest()

    def describe_skipped(self) -> str:
        kinds = ", ".join(kind or "no extension" for kind, _ in self.skipped.most_common(5))
        return f"skipped {self.skipped.total():,} file(s) of other types: {kinds}"

    def _cut(self, span: range) -> Iterator[tuple[_Files | _Array, slice]]:
        first = bisect.bisect_right(self._starts, span.start) - 1
        for index in range(first, bisect.bisect_left(self._starts, span.stop)):
            start = self._starts[index]
            yield self._parts[index], slice(max(span.start - start, 0), span.stop - start)

    def _find(self, source: Any) -> Iterator[_Files | _Array]:
        if isinstance(source, ImageSet):
            yield _Array("", source.images, source.labels, source.groups, source.paths)
            return
        if _is_path(source):
            source = [source]
        elif getattr(source, "ndim", 1) == 1:  # also a generator, or a column of a data frame
            source = list(source)
        if not isinstance(source, list) or (source and not any(map(_is_path, source))):
            yield _Array("", source)
            return
        if not all(map(_is_path, source)):
            raise ValueError("The input mixes paths with other values. Pass paths, or images.")
        paths = [str(os.fsdecode(path)) for path in source]  # NumPy's strings are a subclass
        if len(paths) == 1 and not array_file(paths[0]):
            os.stat(paths[0])  # A lone, missing path is a slip rather than a damaged file.
        for are_arrays, run in itertools.groupby(paths, lambda path: bool(array_file(path))):
            if are_arrays:
                yield from (_Array(path, *read_arrays(path)) for path in run)
            else:
                rows = (row for path in run for row in self._files(path))
                while block := list(itertools.islice(rows, _BLOCK_ROWS)):
                    yield _Files(block)

    def _files(self, path: str) -> Iterable[Row]:
        if os.path.isdir(path):
            return walk(path, self.skipped)
        if extension(path) in (".xlsx", ".xls", ".ods"):
            raise ValueError(f'{path} is a workbook. Save it as "CSV UTF-8".')
        return read_table(path) if extension(path) in TABLE_EXTENSIONS else [(path, None, None)]


def given_column(values: Any, count: int, name: str) -> np.ndarray | None:
    """Check labels or groups that come apart from the images, as values or as a ``.npy`` file."""
    return _column(read_array(os.fsdecode(values)) if _is_path(values) else values, count, name)


def _column(values: Any, count: int, name: str) -> np.ndarray | None:
    if values is None:
        return None
    column = np.asarray(values)
    if column.shape not in ((count,), (count, 1)):
        raise ValueError(f"There are {count:,} images, but {name} of shape {column.shape}.")
    return column.ravel().astype(str) if column.dtype.kind == "S" else column.ravel()


def _checked(name: str, images: Any) -> Any:
    """Return an array or a list of images, each with an axis of channels."""
    if isinstance(images, list):
        arrays = (from_pillow(x) if isinstance(x, Image.Image) else np.asarray(x) for x in images)
        return [_checked(name, image[None])[0] for image in arrays]
    if np.ndim(images) not in (3, 4):
        raise ValueError(
            f"{name or 'The input'} has shape {np.shape(images)}, but images must be "
            "(n, height, width) or (n, height, width, channels)."
        )
    return check_images(images).groups[0].pixels


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None
