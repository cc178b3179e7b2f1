"""Every public name on seeded shapes: python bench sweep --seed N [--only NAME ...]"""

import contextlib
import ctypes
import math
import os
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from threadpoolctl import threadpool_limits

from harness import Bench, in_fresh_process, peak_bytes, timed
from shallowfast import _core
from suites.sweep.draws import Draw
from suites.sweep.trials import SUBJECTS, Trial, measure

# What holds OpenBLAS, PyTorch, oneDNN, MKL, OpenCV and NumPy to an older instruction set.
_LIMITS = (
    "OPENBLAS_CORETYPE",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "OPENCV_CPU_DISABLE",
    "NPY_DISABLE_CPU_FEATURES",
)
_NO_AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"
_PEER_LIMITS = {
    "avx2": ("Haswell", "avx2", "AVX2", "AVX2", "AVX512-SKX", _NO_AVX512),
    "baseline": (
        "Nehalem",
        "default",
        "SSE41",
        "SSE4_2",
        "AVX512-SKX,AVX2,AVX",
        f"X86_V3 {_NO_AVX512}",
    ),
}
# Ten times the job may take this much more than its share, for caches that it outgrows.
_TIME_SLACK, _MEMORY_SLACK_BYTES = 2, 2**26


def _chosen(bench: Bench) -> list[str]:
    if unknown := set(bench.only) - set(SUBJECTS):
        raise SystemExit(f"No subject {', '.join(unknown)}. There are: {', '.join(SUBJECTS)}")
    return bench.only or list(SUBJECTS)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    import cv2
    import torch

    torch.set_num_threads(count)
    cv2.setNumThreads(count)
    with threadpool_limits(count), warnings.catch_warnings(action="ignore"), torch.no_grad():
        yield


def run_draws(isa: str, draws: list[Draw]) -> list[dict[str, Any]]:
    _core.set_isa(isa)
    rows = []
    for draw in draws:
        with _threads(draw.threads):
            for trial in SUBJECTS[draw.name].trials(draw):
                row = {"name": f"{draw.name} {trial.step}".strip()}
                try:
                    row |= measure(trial, draw.threads)
                except AssertionError as error:
                    row |= {"ratio": 0.0, "disagrees": " ".join(str(error).split())[:200]}
                rows.append(row | {"on": f"{isa}×{draw.threads}", "case": " ".join(draw.notes)})
    return rows


def ratios(bench: Bench) -> None:
    """Each instruction set gets a process, in which the peers are held to it too."""
    isas = _core.supported_isas()[::-1]
    plan: dict[str, list[Draw]] = {}
    for name in _chosen(bench):
        for index in range(SUBJECTS[name].draws):
            draw = Draw(bench.seed, name, index)
            draw.threads = min(draw.pick((2, 1)), bench.threads)
            plan.setdefault(draw.pick([isas[0], *isas]), []).append(draw)
    rows = []
    for isa, draws in plan.items():
        limits = () if isa == isas[0] else _PEER_LIMITS.get(isa, ())
        with mock.patch.dict(os.environ, zip(_LIMITS, limits, strict=False)):
            rows += in_fresh_process(run_draws, isa, draws)[0]
    for row in sorted(rows, key=lambda row: row.get("ratio", math.inf)):
        bench.record(**row)
    assert not any("disagrees" in row for row in rows), "some answers disagree"


def _cost(trial: Trial) -> tuple[float, int]:
    """Return the seconds of a call, and the bytes by which it raises the process's memory."""

    def from_fresh_pages() -> tuple[float, int]:
        ctypes.CDLL(None).malloc_trim(0)  # or only the large call would pay for its pages
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = peak_bytes()
        seconds = timed(trial.ours)[0]
        return seconds, peak_bytes() - before

    seconds, memory = from_fresh_pages()
    if seconds < 0.3:
        seconds = statistics.median(from_fresh_pages()[0] for _ in range(5))
    return seconds, memory


def growth(bench: Bench) -> None:
    """Ten times the samples, at the usual shape. It reads the memory as Linux reports it."""
    too_fast = []
    for name in _chosen(bench):
        with _threads(bench.threads):
            draws = [Draw(bench.seed, name, 0, scale) for scale in (1, 10)]
            for small, large in zip(*map(SUBJECTS[name].trials, draws), strict=True):
                (seconds, memory), (more_seconds, more_memory) = _cost(small), _cost(large)
                label, job = f"{name} {small.step}".strip(), 10**small.exponent
                bench.record(
                    label,
                    job_times=job,
                    time_times=more_seconds / seconds,
                    large_s=more_seconds,
                    small_mb=memory / 1e6,
                    large_mb=more_memory / 1e6,
                )
                if (
                    more_seconds > _TIME_SLACK * job * seconds
                    or more_memory > job * memory + _MEMORY_SLACK_BYTES
                ):
                    too_fast.append(label)
    assert not too_fast, f"these grow faster than the job: {', '.join(too_fast)}"


CASES = [ratios, growth]
