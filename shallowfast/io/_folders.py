"""Finding the images in a folder."""

import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator

from shallowfast.io._decoding import EXTENSIONS

Entry = tuple[str, str | None, str | None]  # path, label, group

SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "@eadir"}


def extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def as_label(text: str) -> str | None:
    # macOS spells the accents in a name as separate characters.
    return unicodedata.normalize("NFC", text) or None


def walk(
    folder: str, skipped: Counter[str], label: str | None = None, above: tuple[str, ...] = ()
) -> Iterator[Entry]:
    """Yield images by name, labelled by their topmost folder. Count other files by extension."""
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    names, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_hidden(entry):
                continue
            kind = extension(entry.name)
            if entry.is_dir():
                folders.append(entry.name)
            # A dangling link is listed, to be reported; a pipe would block its reader.
            elif kind in EXTENSIONS and (entry.is_file() or not os.path.exists(entry)):
                names.append(entry.name)
            else:
                skipped[kind] += 1
    names.sort()
    prefix = os.path.join(folder, "")
    for name in names:
        yield prefix + name, label, None
    for name in sorted(folders):
        yield from walk(prefix + name, skipped, label or as_label(name), (*above, real))


def _is_hidden(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name.lower() in SYSTEM_NAMES:
        return True
    return os.name == "nt" and bool(
        getattr(entry.stat(follow_symlinks=False), "st_file_attributes", 0)
        & stat.FILE_ATTRIBUTE_HIDDEN
    )
