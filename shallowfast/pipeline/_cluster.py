"""Running a job's batches on the workers of a Dask cluster."""

import pickle
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any

from shallowfast.io import in_order

try:
    import distributed
    from distributed.comm import get_address_host_port
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'A scheduler needs Dask: pip install "dask[array,distributed]"'
    ) from error

_SECONDS_TO_CONNECT, _SECONDS_FOR_WORKERS = 10, 600


class _Holder(distributed.WorkerPlugin):
    """Carries the job. The scheduler also gives it to workers that join or restart later."""

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self.pickled = pickle.dumps(job)

    def setup(self, worker: Any) -> None:
        self.job = pickle.loads(self.pickled)
        del self.pickled


def _run_batch(name: str, batch: "_Batch") -> Any:
    holder: Any = distributed.get_worker().plugins[name]
    return holder.job(batch.items)


class _Batch:
    """Keeps Dask from searching a list of paths for the names of its tasks."""

    def __init__(self, items: Any) -> None:
        self.items = items


def run_on_cluster(
    job: Callable[[Any], Any], batches: Iterable[Any], scheduler: Any
) -> Generator[Any, None, None]:
    """Yield ``job(batch)`` for each batch. ``scheduler`` is an address or a ``Client``."""
    with ExitStack() as stack:
        client = scheduler
        if isinstance(scheduler, str):
            get_address_host_port(scheduler)  # A client that fails on this cannot be closed.
            client = distributed.Client(
                scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False
            )
            stack.callback(client.close)
        client.wait_for_workers(1, timeout=_SECONDS_FOR_WORKERS)
        name = f"shallowfast-{uuid.uuid4().hex}"
        client.register_plugin(_Holder(job), name=name)
        stack.callback(_release, client, name)
        futures = (client.submit(_run_batch, name, _Batch(x), pure=False) for x in batches)
        try:
            yield from in_order(futures, 2 * max(1, sum(client.nthreads().values())))
        except (CancelledError, distributed.KilledWorker) as error:
            raise ConnectionError(f"The cluster gave up: {error}") from error


def _release(client: Any, name: str) -> None:
    with suppress(OSError):  # A worker or the scheduler has gone, and the job with it.
        client.unregister_worker_plugin(name)
