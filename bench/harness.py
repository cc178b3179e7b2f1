"""Timing, data and reporting for every suite."""

import functools
import importlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from shallowfast import _core

Peers = dict[str, Callable[[], Any]]


class MissingDataError(Exception):
    """A case needs a data set that the folder does not have."""


def peer_module(name: str) -> Any:
    """Import a module of peers at the moment of use, since its libraries are optional."""
    return importlib.import_module(f"peers.{name}")


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def agree(ours: Any, theirs: Any, share: float = 1e-3) -> None:
    assert np.shape(ours) == np.shape(theirs)
    error, peak = np.abs(ours - np.asarray(theirs)).max(), np.abs(ours).max()
    assert error <= share * peak, f"the answers differ by {error:.3g}, and reach {peak:.3g}"


def median_seconds(
    *functions: Callable[[], Any], repeats: int = 5, pause: float = 0.05
) -> list[float]:
    """Time the functions in turn, ``repeats`` times over, and return the median of each."""
    rounds = []
    for _ in range(repeats):
        rounds.append([])
        for function in functions:
            time.sleep(pause)  # lets the spinning threads of the side before go to sleep
            rounds[-1].append(timed(function)[0])
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts from the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _with_peak_memory(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    return function(*args), peak_bytes() / 1e9


def in_fresh_process(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Return the result of a call in a new interpreter, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, *args).result()


def per_class_split(y: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test indices of the split "k per class, seed s"."""
    rng = np.random.default_rng(seed)
    train = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:k] for c in np.unique(y)])
    return train, np.setdiff1d(np.arange(len(y)), train)


def halve(images: np.ndarray) -> np.ndarray:
    """Average 2×2 pixels, which gives ORL at the papers' 56×46."""
    n, height, width = images.shape
    return images.reshape(n, height // 2, 2, width // 2, 2).mean(axis=(2, 4), dtype=np.float32)


@functools.cache
def _load(path: Path) -> dict[str, np.ndarray]:
    return dict(np.load(path))


@dataclass
class Bench:
    """What a case is handed: the data, the thread count and the report."""

    folder: Path | None
    threads: int
    seed: int = 0
    only: list[str] = field(default_factory=list)  # the sweep's subjects; empty for all
    rows: list[dict[str, Any]] = field(default_factory=list)

    def path(self, name: str) -> Path:
        if self.folder is None or not (self.folder / f"{name}.npz").exists():
            raise MissingDataError(f"needs {name}.npz in the --data folder")
        return self.folder / f"{name}.npz"

    def data(self, name: str) -> dict[str, np.ndarray]:
        return _load(self.path(name))

    def record(self, name: str, **figures: Any) -> None:
        """Print one row and keep it for the JSON file."""
        self.rows.append({"name": name, **figures})
        cells = (
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in figures.items()
        )
        print(f"  {name:<58}", *cells, sep="  ")
        sys.stdout.flush()

    def compare(
        self,
        name: str,
        ours: Callable[[], Any],
        peers: dict[str, Callable[[], Any]] | None = None,
        *,
        check: Callable[[Any, Any], None] | None = None,
        multiply_adds: float | None = None,
        repeats: int = 5,
        **figures: Any,
    ) -> None:
        """Time ``ours`` beside the fastest of ``peers``, once ``check(ours, theirs)`` has passed.

        With ``multiply_adds``, the float32 peak is measured in the same rounds.
        """
        peers = peers or {}
        answer = ours()
        for peer in peers.values():
            assert check is not None, "a comparison must check that the answers agree"
            check(answer, peer())
        del answer
        peak = functools.partial(_core.multiply_add, 10_000_000, self.threads)
        yardstick = [peak] if multiply_adds else []
        seconds = median_seconds(ours, *peers.values(), *yardstick, repeats=repeats)
        row: dict[str, Any] = {"ours_s": seconds[0]}
        if peers:
            peer_seconds, fastest = min(zip(seconds[1:], peers, strict=False))
            row |= {"peer": fastest, "peer_s": peer_seconds, "ratio": peer_seconds / seconds[0]}
        if multiply_adds:
            row["share_of_peak"] = (multiply_adds / seconds[0]) / (peak() / seconds[-1])
        self.record(name, **row, **figures)


def load_images(bench: Bench, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 images and labels of a set with no official split; ORL is halved."""
    data = bench.data(name)
    return halve(data["X"]) if name == "orl" else data["X"].astype(np.float32), data["y"]
