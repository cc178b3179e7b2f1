"""Writing features or codes as shards, and redoing only the rows that need it."""

import errno
import hashlib
import itertools
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from shallowfast._data.stacking import stack
from shallowfast._support.checks import check_integer
from shallowfast._support.errors import ImageError
from shallowfast._support.model import Model
from shallowfast._support.ranges import split
from shallowfast._support.types import Size
from shallowfast.io import Catalog, Pixels, count_sizes, decode, list_images
from shallowfast.pipeline import _shards
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._shards import NO_STAMP
from shallowfast.pipeline._streaming import Job, Outcome, Scheduler, Source

_FORMAT = 2
_BYTES_PER_SHARD, _BYTES_PER_BATCH, _BYTES_PER_TABLE_ROW = 2**26, 2**24, 100
_MAX_SHARD_ROWS = 8192
_PROBED_ROWS = (16, 256)  # the second, if none of the first can be read


class Extraction:
    """The writing of a model's features to a folder: planned when made, and done by `run`.

    The folder gets ``part-000000.npz`` (SciPy CSR) or ``part-000000.npy`` (dense) and so on, each
    beside a CSV file with the ``path``, ``label`` and ``error`` of its rows. If it holds the same
    work already, only the missing, failed and changed rows are done; other work is refused.

    Parameters
    ----------
    model : fitted `ImagePipeline` or estimator
    source : paths or images
    folder : path
    codes : bool, default=False
        Write the hash networks' codes, ``(n, maps, H, W)``, rather than features.
    shard_size : int, optional
        Images per shard. The default makes shards of up to 64 MB.

    Attributes
    ----------
    kind : {"sparse", "dense", "codes"}
    row_shape : tuple of int
    n_images, n_images_left : int
        All images, and those whose rows are missing, failed or out of date.
    n_bytes_left : int
        An estimate, from a few images, of what `run` will write.
    n_resized : int
        The images that `run` has resized.
    shards : list of Path
        The arrays, in order, written or not.
    """

    def __init__(
        self,
        model: BaseEstimator,
        source: Source,
        folder: str | os.PathLike[str],
        *,
        codes: bool = False,
        shard_size: int | None = None,
    ) -> None:
        pipeline, self.folder = ImagePipeline.from_fitted(model), Path(folder)
        job, catalog = pipeline._job("encode" if codes else "transform"), list_images(source)
        earlier, probe = _shards.read_manifest(self.folder), _probe(job, catalog, codes)
        self.row_shape, self.n_images, self.n_resized = probe.shape[1:], len(catalog), 0
        if sparse.issparse(probe):
            self.kind, arrays = "sparse", [probe.data, probe.indices, probe.indptr]
            self._blank = sparse.csr_matrix((1, *self.row_shape), dtype=probe.dtype)
        else:
            self.kind, arrays = "codes" if codes else "dense", [probe]
            self._blank = np.full_like(probe[:1], np.nan if probe.dtype.kind == "f" else 0)
        self._row_bytes = sum(x.nbytes for x in arrays) / probe.shape[0]
        if codes:
            job = replace(job, function=partial(_of_size, probe.shape[-2:], job.function))
        self._job, self._catalog = job, catalog
        if shard_size is None:
            fitting = int(np.clip(_BYTES_PER_SHARD // self._row_bytes, 1, _MAX_SHARD_ROWS))
            shard_size = earlier.get("shard_size", fitting)
        self._shard_size = check_integer("shard_size", shard_size)
        suffix, count = ".npz" if self.kind == "sparse" else ".npy", -(-len(catalog) // shard_size)
        self.shards = [self.folder / f"part-{i:06}{suffix}" for i in range(count)]
        # Images in memory are named by their index, so only their content tells two sets apart.
        names = joblib.hash(catalog.items) if catalog.paths[0] == "[0]" else catalog.paths
        self._manifest = {
            "format": _FORMAT,
            "model": joblib.hash((_output_state(pipeline.estimator_), job.preparation), "sha1"),
            "input": hashlib.sha256(ascii(names).encode()).hexdigest(),
            "kind": self.kind,
            "shard_size": self._shard_size,
            "n_images": self.n_images,
            "n_shards": count,
            "row_shape": list(self.row_shape),
        }
        _shards.check_manifest(self.folder, self._manifest)
        self._plan()

    @property
    def n_bytes_left(self) -> int:
        return round(self.n_images_left * (self._row_bytes + _BYTES_PER_TABLE_ROW))

    def run(self, scheduler: Scheduler = None) -> dict[str, str]:
        """Write the rows that are left, and return the cause for each image that failed.

        Such an image keeps its row, as NaN if the features are dense and otherwise as zeros, and
        the next run tries it again. ``scheduler`` is as in `predict_files`.
        """
        existing = next(x for x in (self.folder, *self.folder.absolute().parents) if x.exists())
        if (needed := self.n_bytes_left / 1e6) > (free := shutil.disk_usage(existing).free / 1e6):
            cause = f"This needs about {needed:,.0f} MB, and the disk has {free:,.0f} MB"
            raise OSError(errno.ENOSPC, cause, str(self.folder))
        step = min(self._job.batch_size(self._catalog), int(_BYTES_PER_BATCH // self._row_bytes))
        failures: dict[str, str] = {}
        with _shards.claim(self.folder, self._manifest):
            todo = self._plan()
            left = self._catalog
            if len(todo) < len(left):  # As a list, the rows of a mapped array are not copied.
                left = replace(left, items=list(left.items))[todo]
            stamps = _stamps(left)  # before the reading, so that a change during it is seen later
            # No batch spans two shards. Batches count the rows that are left, not all rows.
            edges = np.searchsorted(todo, self._shard_size * np.arange(len(self.shards) + 1))
            spans = itertools.starmap(range, itertools.pairwise(edges))
            cuts = [split(span, max(step, 1), even=False) for span in spans]
            work = self._job.stream(left, list(itertools.chain(*cuts)), scheduler, "Extracting")
            with closing(work):
                for index, own in enumerate(cuts):
                    if done := list(itertools.islice(work, len(own))):
                        failures |= self._update(index, done, todo, stamps)
                        self.n_resized += sum(outcome.n_resized for _, outcome in done)
        return failures

    def _plan(self) -> np.ndarray:
        """Return the rows that are left to do."""
        is_left = []
        for index, shard in enumerate(self.shards):
            catalog = self._catalog[index * self._shard_size : (index + 1) * self._shard_size]
            then = _shards.read_stamps(shard, len(catalog))
            now = _stamps(catalog) if then.any() else then
            # A good row outlasts its file, so that a run during an outage loses nothing.
            is_left.append((then == NO_STAMP) | ((now != then) & (now != NO_STAMP)))
        self.n_images_left = len(todo := np.flatnonzero(np.concatenate(is_left)))
        return todo

    def _update(
        self, index: int, done: list[tuple[range, Outcome]], todo: np.ndarray, now: np.ndarray
    ) -> dict[str, str]:
        """Put some batches of the rows ``todo`` into their shard, and return their failures."""
        shard, start = self.shards[index], index * self._shard_size
        catalog = self._catalog[start : start + self._shard_size]
        errors = {int(todo[x[i]]) - start: why for x, y in done for i, why in y.errors.items()}
        own = slice(done[0][0].start, done[-1][0].stop)
        redone, old = todo[own] - start, _shards.read_stamps(shard, len(catalog))
        good, stamps = np.setdiff1d(redone, list(errors)), old.copy()
        stamps[redone] = now[own]
        stamps[list(errors)] = NO_STAMP
        labels = [None] * len(catalog) if catalog.labels is None else catalog.labels.tolist()
        table = list(zip(catalog.paths, labels, map(errors.get, range(len(catalog))), strict=True))
        parts = [outcome.values for _, outcome in done if outcome.values is not None]
        if len(good) == len(catalog):
            _shards.write_shard(shard, stack(parts), table, stamps)
        elif old.any() and not len(good) and (stamps == old).all():  # The same rows failed again.
            _shards.write_table(shard, table)
        else:
            sources = np.zeros(len(catalog), int)  # each row's place among: blank, new, old
            if len(redone) < len(catalog):
                parts.append(_shards.read_values(shard))
                sources = 1 + len(good) + np.arange(len(catalog))
            sources[redone], sources[good] = 0, 1 + np.arange(len(good))
            _shards.write_shard(shard, stack([self._blank, *parts])[sources], table, stamps)
        self.n_images_left -= len(good)
        return catalog.error(errors).causes


def _stamps(catalog: Catalog) -> np.ndarray:
    """Return a number for each row that changes with its file or its label."""
    labels = [None] * len(catalog) if catalog.labels is None else catalog.labels.tolist()
    rows = zip(catalog.stamps(), labels, strict=True)
    numbers = (1 + zlib.crc32(f"{x} {y!a}".encode()) if x else NO_STAMP for x, y in rows)
    return np.fromiter(numbers, "<u8")


def _output_state(value: Any) -> Any:
    """Return what a model's output depends on, which its threads and progress bars are not."""
    value = getattr(value, "model_", value)
    if isinstance(value, BaseEstimator):
        state = {k: v for k, v in vars(value).items() if k not in ("n_jobs", "verbose")}
    elif isinstance(value, Model):
        state = {field.name: getattr(value, field.name) for field in fields(value)}
    elif sparse.issparse(value):
        state = {name: getattr(value, name) for name in ("shape", "data", "indices", "indptr")}
    else:  # New lists, because a pickle also records which values are one object.
        return list(map(_output_state, value)) if isinstance(value, list | tuple) else value
    return [type(value).__name__, *([name, _output_state(state[name])] for name in sorted(state))]


def _probe(job: Job, catalog: Catalog, codes: bool) -> Any:
    """Return the output for a few images, which shows the shape, type and size of a row."""
    for count in _PROBED_ROWS:
        decoded = decode(catalog.sample(count), job.preparation)
        if codes and len(count_sizes(decoded.images)) > 1:
            raise ValueError(
                "Codes have the size of their image, and these images differ in size. Extract "
                "features, or train the model with an exact size."
            )
        if (outcome := job.apply(decoded)).values is not None:
            return outcome.values
    raise catalog.error({0: outcome.errors[0]})


def _of_size(size: Size, encode: Callable[[Pixels], np.ndarray], images: Pixels) -> np.ndarray:
    cause = "its codes would not have the size of the others, {}×{}".format(*size)
    if causes := {row: cause for row, image in enumerate(images) if image.shape[:2] != size}:
        raise ImageError(causes)
    return encode(images)
