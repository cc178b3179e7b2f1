"""Running a function over a catalog, a bounded batch at a time, past the images that fail."""

import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from shallowfast._data.stacking import stack
from shallowfast._support.ranges import split
from shallowfast._support.runtime import NotEnoughMemoryError, thread_count
from shallowfast.io import (
    Catalog,
    Crew,
    Decoded,
    Items,
    Preparation,
    count_sizes,
    decode,
    decode_ahead,
    for_estimator,
)

_BATCH_PIXELS = 2**22
_MOST_BATCH_ROWS = 512


@dataclass(frozen=True)
class Outcome:
    """What became of a batch. ``values`` has a row for each image that has no error."""

    values: Any
    errors: dict[int, str]
    n_resized: int


@dataclass(frozen=True)
class Job:
    """What is done to each batch. It can be pickled, for other machines."""

    preparation: Preparation
    function: Callable[[int | None, Any], Any]  # of n_jobs and the images
    n_jobs: int | None

    def __call__(self, items: Items) -> Outcome:
        return self.apply(decode(items, self.preparation))

    def apply(self, decoded: Decoded) -> Outcome:
        images, errors = for_estimator(decoded.images), dict(decoded.errors)
        rows = [row for row in range(len(images) + len(errors)) if row not in errors]
        parts = self._bisect(images, rows, errors) if rows else []
        return Outcome(stack(parts) if parts else None, errors, decoded.n_resized)

    def _bisect(self, images: Any, rows: list[int], errors: dict[int, str]) -> list[Any]:
        """Apply the function, halving the batch to find the images that it refuses."""
        try:
            return [self.function(self.n_jobs, images)]
        except NotEnoughMemoryError:
            raise
        except ValueError as error:
            if len(rows) == 1:
                errors[rows[0]] = str(error)
                return []
        halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
        return [part for x in halves for part in self._bisect(images[x], rows[x], errors)]


def batch_size(catalog: Catalog, preparation: Preparation) -> int:
    """Return the rows of a batch. It ignores the threads and workers, so that rounding does too."""
    if preparation.size is None:
        sizes = list(count_sizes(decode(catalog.sample(4), preparation).images))
    else:
        side = preparation.size
        sizes = [(side, side) if isinstance(side, int) else side]
    area = max((height * width for height, width in sizes), default=_BATCH_PIXELS)
    return max(1, min(_BATCH_PIXELS // area, _MOST_BATCH_ROWS))


def stream(
    job: Job, catalog: Catalog, batches: Iterable[range], scheduler: Any = None
) -> Generator[tuple[range, Outcome], None, None]:
    """Yield each batch with its outcome, in order. Later batches are decoded meanwhile."""
    batches = list(batches)
    if scheduler is not None:
        from shallowfast.pipeline._cluster import run_on_cluster

        # A worker runs a task on each of its threads.
        outcomes = run_on_cluster(replace(job, n_jobs=1), map(catalog.items, batches), scheduler)
        with closing(outcomes):
            yield from zip(batches, outcomes, strict=True)
        return
    threads, n_rows = thread_count(job.n_jobs), sum(map(len, batches))
    longest = max(map(len, batches), default=1)
    n_files = min(catalog.n_files, n_rows)
    crew = Crew.for_images(n_rows, n_files, catalog.typical_file_bytes(), threads)
    step = min(crew.piece_size, longest) if catalog.n_files else longest

    def pieces() -> Iterable[Items]:
        for items in map(catalog.items, batches):
            yield from (items[x.start : x.stop] for x in split(range(len(items)), step, even=False))

    decoded = decode_ahead(pieces(), job.preparation, crew, 2 * crew.threads + longest // step)
    with closing(decoded):
        for batch in batches:
            parts = list(itertools.islice(decoded, -(-len(batch) // step)))
            yield batch, job.apply(Decoded.join(parts))
