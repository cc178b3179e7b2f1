"""A folder of shards that stays whole when a run is killed, and that one run writes at a time.

A shard is an array, a table of its rows, and a stamp for each row that says what it was made from.
The array is removed before the other two change and is put in place last, so where it exists, all
three agree.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from scipy import sparse

from shallowfast._support.atomic import atomic_write
from shallowfast._support.text import csv_text

NO_STAMP = 0  # of a row that failed or is not written yet, and of a file that is not there
_MANIFEST, _LOCK, _STAGING = "manifest.json", ".lock", ".staging"


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return what work the folder holds: nothing, if it is new or empty."""
    if not folder.exists() or all(path.name.startswith(".") for path in folder.iterdir()):
        return {}
    try:
        return dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        raise ValueError(
            f"{folder} has files that are not an extraction's. Choose a new folder."
        ) from None


def check_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    earlier = read_manifest(folder)
    for key, value in manifest.items():
        if earlier and earlier.get(key) != value:
            raise ValueError(
                f"{folder} holds an extraction with another {key.replace('_', ' ')}, and the two "
                "must not be mixed. Choose a new folder, or delete this one."
            )


@contextmanager
def claim(folder: Path, manifest: dict[str, Any]) -> Iterator[None]:
    """Keep other runs out of the folder. The system lifts the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another run is writing to {folder}. Wait for it to end.") from None
    with lock:
        check_manifest(folder, manifest)
        (staging := folder / _STAGING).mkdir(exist_ok=True)
        try:
            with atomic_write(staging / _MANIFEST) as file:
                file.write(json.dumps(manifest, indent=1).encode())
            (staging / _MANIFEST).replace(folder / _MANIFEST)
            yield
        finally:
            shutil.rmtree(staging)  # with anything that a killed run left there


def read_stamps(shard: Path, n_rows: int) -> np.ndarray:
    files = shard, shard.with_suffix(".csv"), shard.with_suffix(".stamps")
    if all(map(Path.exists, files)) and files[2].stat().st_size == 8 * n_rows:
        return np.fromfile(files[2], "<u8")
    return np.full(n_rows, NO_STAMP, "<u8")


def read_values(shard: Path) -> Any:
    return sparse.load_npz(shard) if shard.suffix == ".npz" else np.load(shard)


def write_table(path: Path, rows: list[tuple[Any, ...]]) -> None:
    with atomic_write(path.with_suffix(".csv")) as file:
        file.write(csv_text([("path", "label", "error"), *rows]).encode())


def write_shard(shard: Path, values: Any, rows: list[tuple[Any, ...]], stamps: np.ndarray) -> None:
    staged = shard.parent / _STAGING / shard.name
    write_table(staged, rows)
    with atomic_write(staged.with_suffix(".stamps")) as file:
        file.write(stamps.tobytes())
    with atomic_write(staged) as file:
        if sparse.issparse(values):
            sparse.save_npz(file, values, compressed=False)
        else:  # np.save hides why a write failed.
            values = np.ascontiguousarray(values)
            header = np.lib.format.header_data_from_array_1_0(values)
            np.lib.format.write_array_header_1_0(file, header)
            file.write(values.data)
    shard.unlink(missing_ok=True)
    for suffix in (".csv", ".stamps", shard.suffix):
        staged.with_suffix(suffix).replace(shard.with_suffix(suffix))
