"""Running a job's batches on the workers of a Dask cluster."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from shallowfast._data.dask_arrays import Parcel
from shallowfast.io import Catalog, in_order

try:
    import distributed
    from distributed.comm import get_address_host_port
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'A scheduler needs Dask: pip install "dask[array,distributed]"'
    ) from error

T = TypeVar("T")

_SECONDS_TO_CONNECT, _SECONDS_FOR_WORKERS = 10, 600


def run_on_cluster(
    job: Callable[[Catalog], T], batches: Iterable[Catalog], client: distributed.Client | str
) -> Generator[T, None, None]:
    """Yield ``job(batch)`` for each batch, in order. A string is a scheduler's address."""
    with ExitStack() as stack:
        if isinstance(client, str):
            get_address_host_port(client)  # A client that fails on this cannot be closed.
            client = distributed.Client(client, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            stack.callback(client.close)
        client.wait_for_workers(1, timeout=_SECONDS_FOR_WORKERS)
        _check_installed(client)
        # As a task's result, the job is sent once, outlives a lost worker, and is dropped by the
        # scheduler when the client goes, however that happens.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            sent = client.submit(_identity, Parcel(job), pure=False)
        stack.callback(sent.release)
        submit = partial(client.submit, _run, sent, allow_other_workers=True, pure=False)
        futures = map(lambda x, y: submit(Parcel(x), workers=y), batches, _turns(client))
        try:
            yield from in_order(futures, 2 * max(1, sum(client.nthreads().values())))
        except (CancelledError, distributed.KilledWorker) as error:
            raise ConnectionError(f"The cluster gave up: {error}") from error


def _check_installed(client: distributed.Client) -> None:
    """A worker that cannot import a task's module shuts down before `Parcel` can object."""
    found: Any = client.get_versions(packages=["shallowfast"])
    own = found["client"]["packages"]["shallowfast"]
    for name, versions in ({"scheduler": found["scheduler"]} | found["workers"]).items():
        if (release := versions["packages"]["shallowfast"]) != own:
            raise ImportError(f"Install shallowfast {own} on {name}, which has {release}.")


def _turns(client: distributed.Client) -> Iterator[list[str]]:
    """Yield a worker for each batch. Dask would favour the few that hold the job already."""
    while True:
        turns = [[name] for name, count in client.nthreads().items() for _ in range(count)]
        yield from turns or [[]]


def _identity(job: Parcel) -> Parcel:
    return job


def _run(job: Parcel, batch: Parcel) -> object:
    return job.value(batch.value)
