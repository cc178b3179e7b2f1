"""What a subject hands to the sweep, and how that is timed."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from harness import Peers, median_seconds, timed
from peers.numpy_peer import in_threads
from suites.sweep.draws import Draw

Predictor = Callable[[np.ndarray], np.ndarray]

# Shorter calls are repeated until they last this long.
_MIN_SECONDS = 0.01


@dataclass
class Trial:
    step: str
    ours: Callable[[], Any]
    peers: Callable[[], Peers]  # made only when they are wanted
    check: Callable[[Any, Any], None]
    reads: Any = None  # the input, if the job is to stream it
    multiply_adds: float = 0  # in float32, if the job is a matrix product
    exponent: int = 1  # the job grows with this power of the number of samples


class Subject(NamedTuple):
    trials: Callable[[Draw], Iterator[Trial]]
    draws: int


SUBJECTS: dict[str, Subject] = {}


def subject(*names: str, draws: int = 2) -> Callable[[Any], Any]:
    """Register a generator of trials for some public names. It finds which in ``draw.name``."""

    def register(trials: Any) -> Any:
        SUBJECTS.update(dict.fromkeys(names, Subject(trials, draws)))
        return trials

    return register


def mostly_equal(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The peers' solvers stop early, so one answer may differ even among a dozen."""
    differing, count = np.sum(ours != theirs), np.size(ours)
    assert differing <= 0.05 * count + (count >= 10), f"{differing} of {count} disagree"


def as_accurate(draw: Draw, ours: Predictor, theirs: Predictor) -> None:
    """On new images, ours may lose by 2 points plus two standard errors of the difference."""
    X, y = draw.held_out()
    right, peer_right = ours(X) == y, theirs(X) == y
    tolerance = 0.02 + 2 * math.sqrt(np.sum(right != peer_right)) / len(y)
    assert right.mean() >= peer_right.mean() - tolerance, (
        f"held-out accuracy is {right.mean():.1%}, and the peer's {peer_right.mean():.1%}"
    )


def same_span(ours: np.ndarray, theirs: np.ndarray) -> None:
    """Rows with nearly equal eigenvalues may turn among themselves, or trade places at the end."""
    a, b = (np.linalg.qr(x.reshape(len(x), -1).T)[0] for x in (ours, theirs))
    assert (shared := np.square(a.T @ b).sum() / len(ours)) > 0.8, f"{shared:.1%} is shared"


def measure(trial: Trial, threads: int) -> dict[str, Any]:
    """Check the answers, and time ours beside the fastest peer and the limits."""
    answer, peers = trial.ours(), trial.peers()
    first_seconds = {}
    for name, peer in peers.items():
        first_seconds[name], theirs = timed(peer)
        trial.check(answer, theirs)
        if first_seconds[name] < 0.1:  # the first call may have loaded or compiled something
            first_seconds[name] = timed(peer)[0]
    sides = {"ours": trial.ours}
    sides |= {name: peers[name] for name in sorted(peers, key=first_seconds.__getitem__)[:1]}
    if trial.reads is not None:
        block = np.ones((_bytes_of(trial.reads) + _bytes_of(answer)) // 2, np.uint8)
        sides["copy"] = functools.partial(_copy, block, threads if block.size > 2**23 else 1)
    answer = theirs = None
    seconds = dict(zip(sides, _seconds_per_call(list(sides.values()), threads), strict=True))
    row: dict[str, Any] = {"ours_ms": 1e3 * seconds["ours"]}
    for name in seconds.keys() & peers:
        row = {"ratio": seconds[name] / seconds["ours"], **row, "peer": name}
    if "copy" in seconds:
        row["over_copy"] = seconds["ours"] / seconds["copy"]
    if trial.multiply_adds:
        row["over_blas"] = seconds["ours"] * _blas_rate(threads) / trial.multiply_adds
    return row


def _seconds_per_call(functions: list[Callable[[], Any]], threads: int) -> list[float]:
    once = [timed(function)[0] for function in functions]
    if sum(once) > 1:
        return once
    calls = [math.ceil(_MIN_SECONDS / max(seconds, 1e-6)) for seconds in once]
    loops = (functools.partial(_repeat, *pair) for pair in zip(functions, calls, strict=True))
    repeats, pause = 5 if sum(once) < 0.1 else 3, 0.02 * (threads > 1)
    return np.divide(median_seconds(*loops, repeats=repeats, pause=pause), calls).tolist()


def _repeat(function: Callable[[], Any], calls: int) -> None:
    for _ in range(calls):
        function()


def _copy(block: np.ndarray, threads: int) -> Any:
    if threads == 1:
        return block.copy()
    return in_threads(np.copy, np.array_split(block, threads), threads)


def _bytes_of(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes_of, value))
    if sparse.issparse(value):
        return value.data.nbytes + value.indices.nbytes
    return getattr(value, "nbytes", 0)


@functools.cache
def _blas_rate(threads: int) -> float:
    """Return the multiply-adds per second of a large float32 product, under the present limit."""
    square = np.ones((1024, 1024), np.float32)
    other = square.copy()
    return 1024**3 / median_seconds(lambda: square @ other, pause=0)[0]
