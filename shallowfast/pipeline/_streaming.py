"""Running a function over a catalog, a bounded batch at a time, past the images that fail."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from shallowfast._data.stacking import stack
from shallowfast._support.runtime import NotEnoughMemoryError
from shallowfast.io import (
    Catalog,
    Decoded,
    Preparation,
    count_sizes,
    decode,
    decode_batches,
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

    def __call__(self, items: Catalog) -> Outcome:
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
        outcomes = run_on_cluster(
            replace(job, n_jobs=1), (catalog[x.start : x.stop] for x in batches), scheduler
        )
        with closing(outcomes):
            yield from zip(batches, outcomes, strict=True)
        return
    decoded = decode_batches(catalog, batches, job.preparation, job.n_jobs)
    with closing(decoded):
        yield from zip(batches, map(job.apply, decoded), strict=True)
