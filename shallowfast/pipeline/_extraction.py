"""Writing features or codes to a folder of shards, in a way that survives being killed.

A shard is a table of its rows and an array, each written atomically and the array last. So a shard
is whole if its array exists, and resuming needs no log.
"""

import csv
import errno
import itertools
import json
import os
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from shallowfast._data.stacking import stack
from shallowfast._support.atomic import atomic_write
from shallowfast._support.checks import check_integer
from shallowfast._support.progress import progress
from shallowfast._support.ranges import split
from shallowfast._support.text import csv_text, from_cell
from shallowfast.io import Catalog, ImageFileError, count_sizes, decode, list_images
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._streaming import Job, Outcome, batch_size, stream

_MANIFEST, _FORMAT = "manifest.json", 1
_PARTIAL_FILES = ".shallowfast-*.partial"
_SHARD_BYTES, _BATCH_BYTES = 2**26, 2**24
_MOST_SHARD_ROWS = 8192
_PROBED_ROWS = (16, 256)  # the second, if none of the first can be read
_TABLE_ROW_BYTES = 100


@dataclass(frozen=True)
class _RowFormat:
    """What one image's output is like, measured on a few."""

    kind: str  # "sparse", "dense" or "codes"
    shape: tuple[int, ...]
    dtype: np.dtype
    n_bytes: float


class Extraction:
    """The writing of a model's features to a folder: planned when made, and done by `run`.

    The folder gets ``part-000000.npz`` (SciPy CSR) or ``part-000000.npy`` (dense) and so on, each
    beside a CSV file with the ``path``, ``label`` and ``error`` of its rows. If it holds a part of
    the same work already, only the rest is done; other work is refused.

    Parameters
    ----------
    model : fitted `ImagePipeline` or estimator
    source : paths or images
    folder : path
    codes : bool, default=False
        Write the hash networks' codes, ``(n, maps, H, W)``, rather than features.
    shard_size : int, optional
        Images a shard. The default makes shards of up to 64 MB.

    Attributes
    ----------
    kind : {"sparse", "dense", "codes"}
    row_shape : tuple of int
    n_images, n_images_left : int
    n_bytes_left : int
        An estimate, from a few images, of what `run` will write.
    n_resized : int
        The images that `run` has resized.
    shards : list of Path
        The arrays, in order, written or not.
    """

    def __init__(
        self,
        model: Any,
        source: Any,
        folder: str | os.PathLike[str],
        *,
        codes: bool = False,
        shard_size: int | None = None,
    ) -> None:
        pipeline = ImagePipeline.from_fitted(model)
        self.folder, self._verbose = Path(folder), pipeline.verbose
        job, self._catalog = pipeline._job("encode" if codes else "transform"), list_images(source)
        earlier = self._read_manifest()
        self._row = row = _measure(job, self._catalog, codes)
        self._job = replace(job, function=partial(_of_shape, row.shape, job.function))
        self.kind, self.row_shape, self.n_images = row.kind, row.shape, len(self._catalog)
        self.n_resized = 0
        if shard_size is None:
            fitting = int(np.clip(_SHARD_BYTES // row.n_bytes, 1, _MOST_SHARD_ROWS))
            shard_size = (earlier or {}).get("shard_size", fitting)
        shard_size = check_integer("shard_size", shard_size)
        self._spans = split(range(self.n_images), shard_size, even=False)
        suffix = ".npz" if row.kind == "sparse" else ".npy"
        self.shards = [self.folder / f"part-{i:06}{suffix}" for i in range(len(self._spans))]
        self._manifest = {
            "format": _FORMAT,
            "model": joblib.hash((_essence(pipeline.estimator_), job.preparation), "sha1"),
            "input": joblib.hash(ascii((self._catalog.paths, self._catalog.stamps()))),
            "kind": row.kind,
            "shard_size": shard_size,
            "n_images": self.n_images,
            "n_shards": len(self.shards),
            "row_shape": list(row.shape),
        }
        for key, value in self._manifest.items():
            if earlier is not None and earlier.get(key) != value:
                raise ValueError(
                    f"{self.folder} holds an extraction with another {key.replace('_', ' ')}, and "
                    "the two must not be mixed. Choose a new folder, or delete this one."
                )

    @property
    def n_images_left(self) -> int:
        return sum(len(span) for _, span in self._missing())

    @property
    def n_bytes_left(self) -> int:
        return round(self.n_images_left * (self._row.n_bytes + _TABLE_ROW_BYTES))

    def run(self, scheduler: Any = None) -> dict[str, str]:
        """Write the missing shards. Return the cause for each image that failed, in any run.

        Such an image keeps its row, as NaN if the features are dense and otherwise as zeros.
        ``scheduler`` is as in `predict_files`.
        """
        self._open_folder()
        missing = self._missing()
        step = batch_size(self._catalog, self._job.preparation)
        step = max(1, min(step, int(_BATCH_BYTES // self._row.n_bytes)))
        cuts = [batch for _, span in missing for batch in split(span, step, even=False)]
        with (
            closing(stream(self._job, self._catalog, cuts, scheduler)) as batches,
            progress("Extracting", sum(map(len, cuts)), self._verbose, "images") as advance,
        ):
            for path, span in missing:
                parts = []
                errors: dict[int, str] = {}
                for batch, outcome in itertools.islice(batches, -(-len(span) // step)):
                    parts.append(self._with_failed_rows(outcome, len(batch)))
                    errors |= {batch[row]: cause for row, cause in outcome.errors.items()}
                    self.n_resized += outcome.n_resized
                    advance(len(batch))
                self._write(path, span, stack(parts), errors)
        return self._failures()

    def _missing(self) -> list[tuple[Path, range]]:
        return [
            (path, span)
            for path, span in zip(self.shards, self._spans, strict=True)
            if not (path.exists() and path.with_suffix(".csv").exists())
        ]

    def _read_manifest(self) -> dict[str, Any] | None:
        if not self.folder.exists():
            return None
        if all(path.name.startswith(".") for path in self.folder.iterdir()):
            return None
        try:
            return dict(json.loads((self.folder / _MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            raise ValueError(
                f"{self.folder} has files that are not an extraction's. Choose a new folder."
            ) from None

    def _open_folder(self) -> None:
        for leftover in self.folder.glob(_PARTIAL_FILES):
            leftover.unlink()
        existing = next(x for x in (self.folder, *self.folder.absolute().parents) if x.exists())
        if (needed := self.n_bytes_left) > (free := shutil.disk_usage(existing).free):
            raise OSError(
                errno.ENOSPC,
                f"This needs about {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB",
                str(self.folder),
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        if (earlier := self._read_manifest()) is None:
            with atomic_write(self.folder / _MANIFEST) as file:
                file.write(json.dumps(self._manifest, indent=1).encode())
        elif earlier != self._manifest:
            raise ValueError(f"Another extraction has taken {self.folder}. Choose a new folder.")

    def _with_failed_rows(self, outcome: Outcome, count: int) -> Any:
        if not outcome.errors:
            return outcome.values
        shape, dtype = (1, *self._row.shape), self._row.dtype
        if self.kind == "sparse":
            blank = sparse.csr_matrix(shape, dtype=dtype)
        else:
            blank = np.full(shape, np.nan if dtype.kind == "f" else 0, dtype)
        is_good = np.array([row not in outcome.errors for row in range(count)])
        values = stack([blank] if outcome.values is None else [blank, outcome.values])
        return values[np.cumsum(is_good) * is_good]

    def _write(self, path: Path, span: range, values: Any, errors: dict[int, str]) -> None:
        paths, labels = self._catalog.paths, self._catalog.labels
        table = [(paths[i], None if labels is None else labels[i], errors.get(i)) for i in span]
        with atomic_write(path.with_suffix(".csv")) as file:
            file.write(csv_text([("path", "label", "error"), *table]).encode())
        with atomic_write(path) as file:
            if self.kind == "sparse":
                sparse.save_npz(file, values, compressed=False)
            else:
                # np.save hides why a write failed.
                values = np.ascontiguousarray(values)
                header = np.lib.format.header_data_from_array_1_0(values)
                np.lib.format.write_array_header_1_0(file, header)
                file.write(values.data)

    def _failures(self) -> dict[str, str]:
        failures: dict[str, str] = {}
        for path in self.shards:
            with path.with_suffix(".csv").open(encoding="utf-8", newline="") as file:
                rows = itertools.islice(csv.reader(file), 1, None)
                failures |= {from_cell(name): from_cell(why) for name, _, why in rows if why}
        return failures


def _essence(value: Any) -> Any:
    """Return what a model's output depends on, which its threads and progress bars are not."""
    if isinstance(value, BaseEstimator):
        state = value.__getstate__()
        names = sorted(state.keys() - {"n_jobs", "verbose"})
        return type(value).__name__, [(name, _essence(state[name])) for name in names]
    return list(map(_essence, value)) if isinstance(value, list | tuple) else value


def _measure(job: Job, catalog: Catalog, codes: bool) -> _RowFormat:
    for count in _PROBED_ROWS:
        decoded = decode(catalog.sample(count), job.preparation)
        if codes and len(count_sizes(decoded.images)) > 1:
            raise ValueError(
                "Codes have the size of their image, and these images differ in size. Extract "
                "features, or train the model with an exact size."
            )
        outcome = job.apply(decoded)
        if (values := outcome.values) is not None:
            break
    else:
        raise ImageFileError({catalog.paths[0]: outcome.errors[0]})
    if sparse.issparse(values):
        kind, n_bytes = "sparse", values.data.nbytes + values.indices.nbytes + values.indptr.nbytes
    else:
        kind, n_bytes = "codes" if codes else "dense", values.nbytes
    return _RowFormat(kind, values.shape[1:], values.dtype, n_bytes / values.shape[0])


def _of_shape(shape: tuple[int, ...], function: Callable[..., Any], *arguments: Any) -> Any:
    values = function(*arguments)
    if values.shape[1:] != shape:
        raise ValueError(f"its output has shape {values.shape[1:]}, and that of others {shape}")
    return values
