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
from shallowfast.io._preparation import Preparation

EXTENSIONS = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "@eadir"}
SYSTEM_NAMES |= {".git", ".ipynb_checkpoints", ".thumbnails"}
_DOCUMENTS = {".csv", ".json", ".md", ".safetensors", ".tsv", ".txt", ".xml", ".yaml"}
_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:ing)?|(test)(?:ing)?|(val)(?:id(?:ation)?)?)(?![a-z])")
_MASK = re.compile(r"(?i)(?:^|[\W_])(?:masks?|gt|ground.?truth|seg(?:mentations?)?)[\W_\d]*$")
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
    for parts, inside in children.items():
        # Also a lone test folder beside the classes, which holds those classes again.
        again = [
            x
            for x in inside
            if _SPLIT.search(x.lower()) and inside & children.get((*parts, x), set()) - {x}
        ]
        if splits := _splits(inside) or again:
            where = f"{', '.join(sorted(splits))} in {os.path.join(folder, *parts)}"
            found = f"The folders {where} look like parts of a data set"
            if len(parts) == depth:
                return Catalog(paths, paths, label_problem=f"{found}, not classes. Pass one part.")
            notes[f"{found}, and are read together."] = True
            break
    return Catalog(paths, paths, as_column(labels))


def _splits(names: Iterable[str]) -> list[str]:
    """Return the names such as seg_train and seg_test, but not bullet_train and test_tube."""
    words = {name: re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in names}
    kinds = {name: match.lastindex for name, x in words.items() if (match := _SPLIT.search(x))}
    rests = {re.sub(r"[\W\d_]", "", _SPLIT.sub("", words[name])) for name in kinds}
    are_alike = len(rests) < len(kinds) or len(kinds) == len(words)
    return list(kinds) if len(set(kinds.values())) > 1 and are_alike else []


def find_images(folder: str, notes: Notes) -> Tree:
    """Walk a folder, and note all that is left out."""
    skipped: Counter[str] = Counter()
    tree = dict(_walk(folder, (), (), skipped, notes))
    if skipped:
        kinds = ", ".join(kind or "no extension" for kind, _ in skipped.most_common(5))
        note = f"In {folder}, skipped {skipped.total():,} file(s) of other types: {kinds}."
        notes[note] = not skipped.keys() <= _DOCUMENTS
    files = (
        os.path.join(folder, *p, x) for p in tree for x in tree[p] if x[-5:].lower() == ".heic"
    )
    with suppress(OSError), open(path := next(files, ""), "rb") as file:
        if file.read(8)[4:] != b"ftyp":  # Phones convert photographs, and keep their names.
            notes[f"{path} is not HEIC, despite its name, and is read by its content."] = True
    masks = {parts: _masks(folder, parts, names) for parts, names in tree.items()}
    if 0 < (n_masks := sum(map(len, masks.values()))) < sum(map(len, tree.values())):
        example = next(os.path.join(folder, *parts, min(x)) for parts, x in masks.items() if x)
        notes[f"Skipped {n_masks:,} mask(s), such as {example}."] = True
        tree = {parts: [x for x in names if x not in masks[parts]] for parts, names in tree.items()}
    filled = {parts[:n] for parts, names in tree.items() if names for n in range(len(parts) + 1)}
    # An empty folder beside filled ones is most likely a class.
    empty = [
        x
        for x in tree
        if x not in filled and x[:-1] in filled and not masks[x] and not tree[x[:-1]]
    ]
    if empty:
        listed = ", ".join(os.path.join(*parts) for parts in empty[:_MAX_NAMED])
        notes[f"In {folder}, skipped {len(empty):,} folder(s) without images: {listed}."] = True
    return {parts: names for parts, names in tree.items() if names}


def _masks(folder: str, parts: tuple[str, ...], names: list[str]) -> set[str]:
    """Return the files that are named like masks, unless they look like photographs of masks."""
    if not any(map(_MASK.search, parts)):
        text = "".join(names).lower()
        if not any(word in text for word in ("mask", "gt", "truth", "seg")):
            return set()  # the usual case, found without a search in each name
        names = [x for x in names if _MASK.search(x.rpartition(".")[0])]
    paths = [os.path.join(folder, *parts, name) for name in names[:3]]
    images = decode(Catalog(paths, paths), Preparation()).images if paths else []
    counts = (np.sort(np.unique(image, return_counts=True)[1]) for image in images)
    is_flat = [x[-8:].sum() > 0.95 * x.sum() for x in counts]
    return set(names) if is_flat and all(is_flat) else set()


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
