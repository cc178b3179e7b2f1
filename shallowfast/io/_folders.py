"""Finding the images in a folder, and their classes."""

import os
import re
import stat
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np

from shallowfast.io._catalog import Catalog, as_column
from shallowfast.io._decoding import decode
from shallowfast.io._formats import is_heic
from shallowfast.io._preparation import Preparation

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "@eadir"}
SYSTEM_NAMES |= {".git", ".ipynb_checkpoints", ".thumbnails"}
_DOCUMENTS = {".csv", ".json", ".md", ".safetensors", ".tsv", ".txt", ".xml", ".yaml"}
_PART = re.compile(
    r"(?<![a-z])(?:(train)|(test)|(val(?:id(?:ation)?)?|eval(?:uation)?|holdout))"
    r"(?:ing)?(?:set|data)?(?![a-z])"
)
_MASK_WORDS = ("mask", "gt", "truth", "groundtruth", "seg", "segmentation", "label", "annotation")
_MASK = re.compile(rf"(?i)(?<![a-z])(?:{'|'.join(_MASK_WORDS)})s?(?![a-z])")
_MAX_NAMED = 20

Notes = dict[str, bool]  # For each remark, whether it may have cost images and so needs a warning.
Tree = dict[tuple[str, ...], list[str]]  # the images' names, by the folders that lead to them


def is_image_name(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def composed(text: str) -> str:
    """Join letters and their accents, which macOS keeps apart in the names of files."""
    return unicodedata.normalize("NFC", text)


def read_folder(folder: str, notes: Notes, may_unwrap: bool) -> Catalog:
    """List a folder's images by name, each labelled by its topmost folder."""
    tree = find_images(folder, notes)
    depth = 0
    if may_unwrap and len(tree) > 1:
        levels = takewhile(lambda names: len(set(names)) == 1, zip(*tree, strict=False))
        shared = tuple(names[0] for names in levels)
        if depth := 0 if shared in tree else len(shared):
            notes[f"The classes are the folders in {os.path.join(folder, *shared)}."] = False
    paths: list[str] = []
    labels: list[str | None] = []
    children = defaultdict(set)
    for parts, names in tree.items():
        prefix = os.path.join(folder, *parts, "")
        paths += [prefix + name for name in names]
        labels += [composed(parts[depth]) if parts else None] * len(names)
        for level in range(depth, len(parts)):
            children[parts[:level]].add(parts[level])
    for parts in children:
        if splits := _splits({x: children.get((*parts, x), set()) for x in children[parts]}):
            where = f"{', '.join(sorted(splits))} in {os.path.join(folder, *parts)}"
            found = f"The folders {where} look like parts of a data set"
            if len(parts) == depth:
                return Catalog(paths, paths, label_problem=f"{found}, not classes. Pass one part.")
            notes[f"{found}, and are read together."] = True
            break
    return Catalog(paths, paths, as_column(labels))


def part_named(name: str) -> int | None:
    """Return 1, 2 or 3 if a name has a word for training, testing or validation."""
    match = _PART.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return match.lastindex if match else None


def _splits(subfolders: dict[str, set[str]]) -> list[str]:
    """Return the folders such as seg_train and seg_test, but not bullet_train and test_tube."""
    kinds = {name: kind for name in subfolders if (kind := part_named(name))}
    rests = {re.sub(r"[\W\d_]", "", _PART.sub("", name.lower())) for name in kinds}
    if len(set(kinds.values())) > 1 and (len(rests) < len(kinds) or len(kinds) == len(subfolders)):
        return list(kinds)
    for name, kind in kinds.items():  # The classes in a part are also beside it, or in another.
        others = subfolders.keys() - {name}
        again = others.union(*(subfolders[x] for x in others if kind == 1))
        if subfolders[name] & again:
            return list(kinds)
    return []


def find_images(folder: str, notes: Notes) -> Tree:
    """Walk a folder, and note all that is left out."""
    skipped: Counter[str] = Counter()
    tree = dict(_walk(folder, (), (), skipped, notes))
    if skipped:
        kinds = ", ".join(kind or "no extension" for kind, _ in skipped.most_common(5))
        note = f"In {folder}, skipped {skipped.total():,} file(s) of other types: {kinds}."
        notes[note] = not skipped.keys() <= _DOCUMENTS
    _note_renamed_heic(folder, tree, notes)
    masks = _masks(folder, tree, notes)
    tree = {p: [x for x in tree[p] if x not in masks[p]] if p in masks else tree[p] for p in tree}
    filled = {parts[:n] for parts, names in tree.items() if names for n in range(len(parts) + 1)}
    # An empty folder beside filled ones is most likely a class.
    empty = [
        x for x in tree if x[:-1] in filled and not (x in filled or x in masks or tree[x[:-1]])
    ]
    if empty:
        listed = ", ".join(os.path.join(*parts) for parts in empty[:_MAX_NAMED])
        notes[f"In {folder}, skipped {len(empty):,} folder(s) without images: {listed}."] = True
    return {parts: names for parts, names in tree.items() if names}


def _note_renamed_heic(folder: str, tree: Tree, notes: Notes) -> None:
    """Some transfers from phones convert photographs, and keep their names."""
    named = ((*p, x) for p in tree for x in tree[p] if x[-5:].lower() in (".heic", ".heif"))
    if (parts := next(named, None)) and os.path.isfile(path := os.path.join(folder, *parts)):
        with suppress(OSError), open(path, "rb") as file:
            if not is_heic(file.read(32)):
                notes[f"{path} is not HEIC, despite its name. It is read by its content."] = True


def _masks(folder: str, tree: Tree, notes: Notes) -> dict[tuple[str, ...], set[str]]:
    """Return the flat images that are named like masks, unless the others are flat as well."""
    masks = {}
    for parts, names in tree.items():
        text = "".join(names).lower()  # Most folders need no search in each name.
        named = [*filter(_MASK.search, names)] if any(x in text for x in _MASK_WORDS) else []
        named = named or (names if any(map(_MASK.search, parts)) else [])
        if named and _are_flat(os.path.join(folder, *parts, x) for x in named):
            masks[parts] = set(named)
    if not masks:
        return {}
    example = next(os.path.join(folder, *parts, min(x)) for parts, x in masks.items())
    what = f"{sum(map(len, masks.values())):,} mask(s), such as {example}"
    rest = (os.path.join(folder, *p, x) for p in tree for x in tree[p] if x not in masks.get(p, ()))
    if _are_flat(rest):
        notes[f"Kept what may be {what}, as no other image has more colours."] = False
        return {}
    notes[f"Skipped {what}. To keep them, list their paths in a table."] = True
    return masks


def _are_flat(paths: Iterable[str]) -> bool:
    """Whether a sample of the images has only a few levels each."""
    files = list(paths)
    decoded = decode(Catalog(files, files).sample(3), Preparation())
    counts = (np.sort(np.unique(image, return_counts=True)[1]) for image in decoded.images)
    return not decoded.errors and all(x[-8:].sum() > 0.95 * x.sum() for x in counts)


def _walk(
    path: str, parts: tuple[str, ...], above: tuple[Path, ...], skipped: Counter[str], notes: Notes
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    real = Path(os.path.realpath(path))
    if any(folder.is_relative_to(real) for folder in above):  # a link back up
        return
    names, folders = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name.lower()
            try:
                is_file = entry.is_file()
                is_folder = not is_file and entry.is_dir()
            except OSError:  # a link to itself
                is_file = is_folder = False
            if name in SYSTEM_NAMES:
                continue
            if name[0] == "." or (os.name == "nt" and _has_hidden_flag(entry)):
                is_open = is_folder and os.access(entry, os.R_OK)
                if is_open and any(map(is_image_name, os.listdir(entry))):
                    notes[f"Skipped the hidden folder {entry.path}, which holds images."] = True
            elif is_folder:
                folders.append(entry.name)
            # A dangling link is listed, to be reported; a pipe would block its reader.
            elif name.endswith(EXTENSIONS) and (is_file or not os.path.exists(entry)):
                names.append(entry.name)
            elif is_file:
                skipped[os.path.splitext(name)[1]] += 1
    yield parts, sorted(names)
    for name in sorted(folders):
        yield from _walk(os.path.join(path, name), (*parts, name), (*above, real), skipped, notes)


def _has_hidden_flag(entry: os.DirEntry[str]) -> bool:
    flags = getattr(entry.stat(follow_symlinks=False), "st_file_attributes", 0)
    return bool(flags & stat.FILE_ATTRIBUTE_HIDDEN)
