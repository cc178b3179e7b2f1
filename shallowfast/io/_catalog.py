"""A list of images with their labels, before any is decoded."""

import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shallowfast._data.images import Images, require_channels_last
from shallowfast._support.checks import is_missing
from shallowfast.io._arrays import read_array

NO_LABELS = "The images have no labels."
_MAX_NAMED = 5


class ImageFileError(ValueError):
    """Some images cannot be used. ``causes`` maps the path of each to the reason."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__(causes)
        self.causes = causes

    def __str__(self) -> str:
        named = [f"{path} ({cause})" for path, cause in self.causes.items()]
        more = f", and {len(named) - _MAX_NAMED:,} more" if len(named) > _MAX_NAMED else ""
        return f"{len(named):,} image(s) cannot be used: {', '.join(named[:_MAX_NAMED])}{more}."


@dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    """The images that `list_images` found. A slice or an array of indices selects some.

    Attributes
    ----------
    paths : list of str
    labels, groups : array of shape (n,), or None
        An image that has none has None.
    notes : tuple of str
        What was skipped, and what was assumed.
    """

    items: Any  # a list of paths, arrays and Pillow images, or one (n, H, W, channels) array
    paths: list[str]
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    label_problem: str | None = None  # raised only when labels are needed, so not by predict
    is_decoded: bool = False  # The arrays came from load_images, so they are in RGB order.
    working_folder: str = field(default_factory=os.getcwd)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        def pick(values: Any) -> Any:
            if isinstance(values, list) and not isinstance(rows, slice):
                return [values[row] for row in rows]
            return None if values is None else values[rows]

        columns = ("items", "paths", "labels", "groups")
        return replace(self, **{name: pick(getattr(self, name)) for name in columns})

    def sample(self, count: int) -> Self:
        """Return up to ``count`` rows from all over the catalog, the first among them."""
        return self[np.linspace(0, len(self) - 1, min(count, len(self)), dtype=int)]

    def without(self, rows: Iterable[int]) -> Self:
        dropped = list(rows)
        return self[np.delete(np.arange(len(self)), dropped)] if dropped else self

    def labelled(self, labels: Any = None, groups: Any = None) -> Self:
        """Replace the labels or the groups, with values or with those of a ``.npy`` file."""
        if labels is not None:
            self = replace(self, labels=self._column(labels, "labels"), label_problem=None)
        return self if groups is None else replace(self, groups=self._column(groups, "groups"))

    def _column(self, values: Any, name: str) -> np.ndarray:
        if isinstance(values, str | os.PathLike):
            values = read_array(os.fsdecode(values))
        column = np.asarray(values)
        if column.dtype.kind == "U" and any(x != x for x in values if isinstance(x, float)):
            column = np.asarray(values, object)  # NumPy spelled a missing value as "nan".
        if column.shape not in ((len(self),), (len(self), 1)):
            hint = " An (H, W, 3) array is one image; for narrow grey ones pass X[..., None]."
            raise ValueError(
                f"There are {len(self):,} images, but {name} of shape {column.shape}."
                + hint * (len(self) == 1 and isinstance(self.items, np.ndarray))
            )
        return column.ravel().astype(str) if column.dtype.kind == "S" else column.ravel()

    @property
    def complete_labels(self) -> np.ndarray | None:
        """The labels, if every image has one."""
        if self.labels is None or self.labels.dtype.kind not in "fO":
            return self.labels
        return None if any(map(is_missing, self.labels)) else self.labels

    def require_labels(self) -> np.ndarray:
        """Return a label for every image, or say why there is none."""
        if self.label_problem or self.labels is None:
            raise ValueError(
                self.label_problem
                or f"{NO_LABELS} Put them in one folder per class, list them in a "
                "CSV file with the columns path and label, or pass the labels."
            )
        if self.complete_labels is None:
            missing = [x for x, y in zip(self.paths, self.labels, strict=True) if is_missing(y)]
            raise ValueError(
                f"{len(missing):,} image(s) have no label, such as {missing[0]}. Give each a class "
                "folder or a label, or leave it out."
            )
        return self.labels

    def require_channels_last(self) -> None:
        if isinstance(self.items[0], np.ndarray):
            require_channels_last(Images.of(self.items[0][None]))

    def stamps(self) -> list[str]:
        """Return for each row a text that changes when its image does; "" for a missing file."""
        return [self._stamp(item) for item in self.items]

    def _stamp(self, item: Any) -> str:
        if not isinstance(item, str):
            return f"{zlib.crc32(np.ascontiguousarray(item).data):x}"
        try:
            status = os.stat(os.path.join(self.working_folder, item))
        except (OSError, ValueError):
            return ""
        return f"{status.st_size}-{status.st_mtime_ns}"

    def error(self, causes: dict[int, str]) -> ImageFileError:
        return ImageFileError({self.paths[row]: cause for row, cause in causes.items()})


def as_column(values: list[Any]) -> np.ndarray | None:
    """Return labels or groups as an array, or None if no row has one."""
    return None if all(value is None for value in values) else np.array(values)
