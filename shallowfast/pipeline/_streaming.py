"""Running a function over a catalog, a bounded batch at a time, past the images that fail."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from PIL.Image import Image

from shallowfast._support.errors import ImageError
from shallowfast._support.progress import progress
from shallowfast._support.threads import using_jobs
from shallowfast._support.types import ImagesLike
from shallowfast.io import (
    Catalog,
    Decoded,
    ImageSet,
    Pixels,
    Preparation,
    count_sizes,
    decode,
    decode_batches,
    for_estimator,
)

if TYPE_CHECKING:
    from distributed import Client

_Item: TypeAlias = str | os.PathLike[str] | Image
Source: TypeAlias = _Item | Iterable[_Item] | ImagesLike | ImageSet | Catalog
Scheduler: TypeAlias = "str | Client | None"

_PIXELS_PER_BATCH, _MAX_BATCH_ROWS = 2**22, 512


class Outcome(NamedTuple):
    """What became of a batch."""

    values: Any  # a dense or sparse row for each image that has no error; None if all have one
    errors: dict[int, str]
    n_resized: int


@dataclass(frozen=True)
class Job:
    """What is done to each batch. It can be pickled, for other machines."""

    preparation: Preparation
    function: Callable[[Pixels], Any]
    n_jobs: int | None
    verbose: bool

    def __call__(self, batch: Catalog) -> Outcome:
        return self.apply(decode(batch, self.preparation))

    def apply(self, decoded: Decoded) -> Outcome:
        """Call the function, and call it again without any images that it refuses."""
        images, errors = for_estimator(decoded.images), dict(decoded.errors)
        rows = np.delete(np.arange(len(images) + len(errors)), list(errors))
        while len(rows):
            try:
                with using_jobs(self.n_jobs):
                    return Outcome(self.function(images), errors, decoded.n_resized)
            except ImageError as error:
                errors = dict(sorted((errors | error.among(rows).causes).items()))
                kept = np.delete(np.arange(len(rows)), list(error.causes))
                images, rows = take(images, kept), rows[kept]
        return Outcome(None, errors, decoded.n_resized)

    def batch_size(self, catalog: Catalog) -> int:
        """Return the rows per batch. It ignores threads and workers, so that rounding does too."""
        if (size := self.preparation.size) is None:
            sizes = list(count_sizes(decode(catalog.sample(4), self.preparation).images))
        else:
            sizes = [(size, size) if isinstance(size, int) else size]
        area = max((height * width for height, width in sizes), default=_PIXELS_PER_BATCH)
        return max(1, min(_PIXELS_PER_BATCH // area, _MAX_BATCH_ROWS))

    def stream(
        self, catalog: Catalog, batches: list[range], scheduler: Scheduler, title: str
    ) -> Generator[tuple[range, Outcome], None, None]:
        """Yield each batch with its outcome, in order. Later batches are decoded meanwhile."""
        work: Generator[Any, None, None]
        if scheduler is None and len(catalog) == 1:  # A thread costs as much as a small prediction.
            work = (decode(catalog, self.preparation) for _ in batches)
        elif scheduler is None:
            work = decode_batches(catalog, batches, self.preparation, self.n_jobs)
        else:
            from shallowfast.pipeline._cluster import run_on_cluster

            # A worker runs a task on each of its threads.
            parts = (catalog[x.start : x.stop] for x in batches)
            work = run_on_cluster(replace(self, n_jobs=1), parts, scheduler)
        total = sum(map(len, batches))
        with closing(work), progress(title, total, self.verbose, "images") as advance:
            for batch, result in zip(batches, work, strict=True):
                outcome: Any = self.apply(result) if scheduler is None else result
                advance(len(batch))
                yield batch, outcome


def take(images: Pixels, rows: np.ndarray) -> Pixels:
    return [images[row] for row in rows] if isinstance(images, list) else images[rows]
