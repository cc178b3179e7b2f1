"""Turning whatever names or holds images into a catalog."""

import glob
import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from shallowfast._data.images import check_images
from shallowfast.io._arrays import array_file, read_arrays
from shallowfast.io._catalog import NO_LABELS, Catalog, as_column
from shallowfast.io._folders import SYSTEM_NAMES, Notes, is_image_name, read_folder
from shallowfast.io._tables import TableOptions, read_table

_TABLES, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods")
_OWN_TABLES = ("metadata.csv", "_classes.csv")  # as Hugging Face and Roboflow export a folder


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


def list_images(
    source: Any,
    *,
    images: str | os.PathLike[str] | None = None,
    path_column: str | int | None = None,
    label_column: str | int | None = None,
    warn: bool = True,
) -> Catalog:
    """Find images and their labels, without reading them. The result is itself a source.

    Parameters
    ----------
    source : path, list of paths, or images
        Folders of class folders, flat folders, image files, tables, ``.npy`` or ``.npz``.
    images : path, optional
        The folder in which a table's files are looked up. The default is the table's own.
    path_column, label_column : str or int, optional
        A table's columns, by name or by number from 1.
    warn : bool, default=True
        Warn of skipped classes, masks and files that may be images. ``notes`` has these anyway.
    """
    options = TableOptions(os.fsdecode(images) if images else None, path_column, label_column)
    if isinstance(source, Catalog):
        return source
    if isinstance(source, ImageSet):
        found = _in_memory("", source.images, source.labels, source.groups)
        return replace(found, paths=source.paths, is_decoded=True)
    if isinstance(source, str | os.PathLike | Image.Image):
        source = [source]
    elif getattr(source, "ndim", 1) == 1:  # also a generator, or a column of a data frame
        source = list(source)
    are_paths = isinstance(source, list) and {isinstance(x, str | os.PathLike) for x in source}
    if are_paths in (False, {False}):
        return _in_memory("", source)
    if are_paths == {True, False}:
        raise ValueError("The input mixes paths with other values. Pass paths, or images.")
    paths = [str(os.fsdecode(path)) for path in source]  # NumPy's strings are a subclass
    if len(paths) == 1 and not array_file(paths[0]):
        os.stat(paths[0])  # A lone, missing path is a slip rather than a damaged file.
    notes: Notes = {}
    parts = [part for part in _read(paths, options, notes) if len(part)]
    if not parts:
        names = ", ".join(paths[:3]) or "the input"
        raise ValueError(" ".join([f"There are no images in {names}.", *notes]))
    for note in (note for note, is_serious in notes.items() if is_serious and warn):
        warnings.warn(note, stacklevel=2)
    found = parts[0] if len(parts) == 1 else _joined(parts)
    problem = found.label_problem or (None if array_file(paths[0]) else _spelling_problem(found))
    return replace(found, notes=tuple(notes), label_problem=problem)


def _read(paths: list[str], options: TableOptions, notes: Notes) -> Iterator[Catalog]:
    def is_one_file(path: str) -> bool:
        return is_image_name(path) and not os.path.isdir(path)

    has_table = False
    for are_files, run in itertools.groupby(paths, is_one_file):
        if are_files:
            yield Catalog(files := list(run), files)
            continue
        for path in run:
            if os.path.basename(path).lower() in SYSTEM_NAMES:  # A shell's * takes these in.
                continue
            if os.path.isdir(path):
                found = read_folder(path, notes, may_unwrap=len(paths) == 1)
                has_classes = found.labels is not None and (found.labels != found.labels[0]).any()
                if not has_classes and (tables := sorted(glob.glob("*.[ct]sv", root_dir=path))):
                    found, has_table = _with_table(found, path, tables, options), True
                yield found
            elif array_file(path):
                yield _in_memory(path, *read_arrays(path))
            elif path.lower().endswith(_WORKBOOKS):
                raise ValueError(f'{path} is a workbook. Save it as "CSV UTF-8".')
            elif path.lower().endswith(_TABLES):
                has_table = True
                yield read_table(path, options, notes)
            else:
                yield Catalog([path], [path])
    if any(x is not None for x in options) and not has_table:
        raise ValueError("The folder of images and the columns are options of a table. Pass one.")


def _with_table(found: Catalog, folder: str, tables: list[str], options: TableOptions) -> Catalog:
    """Label a folder's images from the table that it was exported with, or point to another."""
    name = next((name for name in tables if name in _OWN_TABLES), tables[0])
    path = os.path.join(folder, name)
    if name not in _OWN_TABLES:
        advice = f"{NO_LABELS} If {path} has them, pass that file."
        is_due = found.labels is None and not found.label_problem
        return replace(found, label_problem=advice) if is_due else found
    try:
        table = read_table(path, options, {})
    except ValueError as error:
        return replace(found, labels=None, label_problem=str(error))
    # Images that the table lacks stay, without a label.
    listed = set(map(os.path.abspath, table.paths))
    rest = [x for x in found.paths if os.path.abspath(x) not in listed]
    return _joined([table, Catalog(rest, rest)])


def _joined(parts: list[Catalog]) -> Catalog:
    def column(name: str) -> np.ndarray | None:
        columns = ((getattr(part, name), len(part)) for part in parts)
        return as_column([y for x, n in columns for y in ([None] * n if x is None else x.tolist())])

    items, paths = [x for y in parts for x in y.items], [x for y in parts for x in y.paths]
    problem = next((part.label_problem for part in parts if part.label_problem), None)
    return Catalog(items, paths, column("labels"), column("groups"), label_problem=problem)


def _spelling_problem(found: Catalog) -> str | None:
    """Find two labels that differ as typing varies. Letters may: a and A are two classes."""
    labels = [] if found.labels is None else found.labels.tolist()
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if not isinstance(label, str) or (len(label) == 1 and label.isalpha()):
            continue
        loose = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        loose = re.sub(r"\.0*$", "", loose)  # Oak. is oak, and 1.0 is 1.
        if (first := spellings.setdefault(loose, label)) != label:
            return (
                f"{found.paths[labels.index(label)]} has the label {label}, and an earlier image "
                f"has {first}. Spell one class one way, and give two classes more distinct names."
            )
    return None


def _in_memory(name: str, images: Any, labels: Any = None, groups: Any = None) -> Catalog:
    if isinstance(images, list):
        for image in images:  # Now, as two threads must not load one image.
            getattr(image, "load", bool)()
        items: Any = [
            x if isinstance(x, Image.Image) else _batch(name, np.asarray(x)[None], False)[0]
            for x in images
        ]
    else:
        items = _batch(name, images, may_be_one=labels is None)
    paths = [f"{name}[{row}]" for row in range(len(items))]
    return Catalog(items, paths).labelled(labels, groups)


def _batch(name: str, images: Any, may_be_one: bool) -> Any:
    """Return an array of shape (n, height, width, channels)."""
    shape = np.shape(images)
    # Grey images that are at most 4 pixels wide and far higher are rarer than a single frame.
    if may_be_one and len(shape) == 3 and shape[2] in (1, 3, 4) and shape[1] > 2 * shape[2]:
        if shape[2] == 3:
            return _batch(name, images[None], False)
        advice = "For one image pass X[None], and for several narrow ones X[..., None]."
    elif len(shape) in (3, 4):
        return check_images(images if len(shape) == 4 else images[..., None]).groups[0].pixels
    else:
        advice = "For one grey image pass X[None]."
    raise ValueError(
        f"{name or 'The input'} has shape {shape}, but images must be (n, height, width) or "
        f"(n, height, width, channels). {advice}"
    )
