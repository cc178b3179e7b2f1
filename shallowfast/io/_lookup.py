"""Finding the files that a table's cells name."""

import functools
import os
from collections import Counter, defaultdict

from shallowfast.io._folders import Notes, composed, find_images, is_image_name, part_named

CHOOSE_FOLDER = "Choose the images' folder with --images (images= in Python)."


class Files:
    """The files that a table may name: by their paths, or by the ends of those under a folder."""

    def __init__(self, table: str, images: str | None) -> None:
        self.table, self.folder = table, images or os.path.dirname(table)
        if images:
            os.stat(images)
        self.starts = [self.folder] if images else [self.folder, ""]  # "" is the working folder.
        self.searches = False  # Walking the folder is slow, so paths that work do without.

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[tuple[str, str]]]:
        index = defaultdict(list)
        for parts, names in find_images(self.folder or ".", {}).items():
            paths = [os.path.join(self.folder, *parts, name) for name in names]
            for n in range(len(parts) + 1):
                start = "/".join(parts[:n])
                for name, path in zip(names, paths, strict=True):
                    ending = composed("/".join((*parts[n:], name)))
                    index[ending].append((start, path))
                    index[ending.rpartition(".")[0]].append((start, path))
        return index

    def _search(self, cell: str) -> list[tuple[str, str]]:
        """Return the subfolder that the cell starts from, and the path, for each image it fits."""
        ending = composed(cell.replace("\\", "/")).removeprefix("./")
        # A spreadsheet may have turned the id 12 into 12.0.
        return self._by_ending.get(ending) or self._by_ending.get(ending.removesuffix(".0"), [])

    def has(self, cell: str) -> bool:
        if self.searches:
            return bool(self._search(cell))
        return any(os.path.isfile(_join(start, cell)) for start in self.starts)

    def could_have(self, cell: str) -> bool:
        return is_image_name(cell) or self.has(cell)

    def locate(self, cells: list[str], notes: Notes) -> list[str]:
        """Return a path for each cell. That of a missing file fails when it is read."""
        paths = {cell: _join(self.folder, cell) for cell in cells}
        for start in self.starts:
            missing = [cell for cell in paths if not os.path.isfile(_join(start, cell))]
            if len(missing) < len(paths) / 2:
                paths = {cell: _join(start, cell) for cell in paths}
                # The search helps only those that lack an extension or have accents.
                missing = [x for x in missing if not (x.isascii() and is_image_name(x))]
                folders = {""}
                break
        else:
            missing = list(paths)
            if (folders := self._subfolders(missing)) - {""}:
                where = os.path.join(self.folder, os.path.commonpath(folders))
                notes[f"Found the images of {self.table} under {where or 'its folder'}."] = False
        for cell in missing:
            found = [path for start, path in self._search(cell) if start in folders]
            if len(found) > 1:
                raise ValueError(f"{cell} fits both {found[0]} and {found[1]}. Add the extension.")
            paths[cell] = found[0] if found else paths[cell]
        return [paths[cell] for cell in cells]

    def _subfolders(self, cells: list[str]) -> set[str]:
        """Return the subfolders that the cells start from: only one, if a cell fits in several."""
        fits = [{start for start, _ in self._search(cell)} for cell in cells]
        counts = Counter(start for starts in fits for start in starts)
        if all(len(starts) <= 1 for starts in fits):
            return set(counts)
        if counts[""] > len(cells) / 2:
            return {""}
        part = part_named(os.path.basename(self.table))
        if len(alike := {x for x in counts if part and part_named(x) == part}) != 1:
            where = ", ".join(x or "." for x in sorted(counts)[:5])
            raise ValueError(f"Its names fit files in {where}. {CHOOSE_FOLDER}")
        return alike


def _join(folder: str, cell: str) -> str:
    return os.path.join(folder, cell.replace("\\", "/"))
