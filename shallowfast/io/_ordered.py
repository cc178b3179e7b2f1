"""Results in order, with a bounded amount of work in flight."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any


def in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    """Yield the results of futures that are made on demand, at most ``ahead`` in advance."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
