"""How ready `fit`, `transform` and `predict` are for many cores."""

import contextlib
import hashlib
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

import shallowfast as sf
from harness import Bench, in_fresh_process, timed
from shallowfast import _core
from shallowfast._support import tasks as _tasks
from suites._settings import LARGE

MODELS: dict[str, Callable[[int], Any]] = {
    "large PCANet": lambda jobs: sf.ShallowClassifier(sf.PCANet(**LARGE, n_jobs=jobs), n_jobs=jobs),
    "AutoClassifier": lambda jobs: sf.AutoClassifier(n_jobs=jobs),
}


def _calls(model: Any, data: dict[str, np.ndarray], n: int) -> dict[str, Callable[[], Any]]:
    def transformer() -> Any:
        return model if hasattr(model, "transform") else model.nets_[0]

    return {
        "fit": lambda: model.fit(data["X_train"][:n], data["y_train"][:n]),
        "transform": lambda: transformer().transform(data["X_test"][:1000]),
        "predict": lambda: model.decision_function(data["X_test"][: n // 2]),
    }


@contextlib.contextmanager
def _shared_clock() -> Iterator[Callable[[], float]]:
    """Give the seconds so far in work that is cut into tasks, by the core or by Python."""
    run_in_turn, extra = _tasks._run_in_turn, [0.0]

    def timed_tasks(task: Any, items: Any) -> Any:
        before = extra[0] + _core.shared_seconds()
        seconds, results = timed(lambda: run_in_turn(task, items))
        if len(items) > 1:
            extra[0] = before + seconds - _core.shared_seconds()
        return results

    with mock.patch.object(_tasks, "_run_in_turn", timed_tasks):
        yield lambda: extra[0] + _core.shared_seconds()


def serial_share(bench: Bench) -> None:
    """On one thread, the share of a call's time that more threads could not have divided."""
    for name, make in MODELS.items():
        for step, call in _calls(make(1), bench.data("cifar10"), 20_000).items():
            shares = []
            for _ in range(1 if step == "fit" else 3):
                with _shared_clock() as clock:
                    before = clock()
                    seconds = timed(call)[0]
                    shares.append(1 - (clock() - before) / seconds)
            bench.record(f"{name}, {step}", seconds=seconds, serial_share=statistics.median(shares))


def _digests(path: Path, name: str, jobs: int) -> tuple[float, list[str]]:
    calls = _calls(MODELS[name](jobs), dict(np.load(path)), 4000)
    seconds, (_, *results) = timed(lambda: [call() for call in calls.values()])
    arrays = [x.data if sparse.issparse(x) else x for x in results]
    return seconds, [hashlib.sha256(np.ascontiguousarray(x)).hexdigest() for x in arrays]


def many_threads(bench: Bench) -> None:
    for name in MODELS:
        (few, few_gb), (many, many_gb) = (
            in_fresh_process(_digests, bench.path("cifar10"), name, jobs)
            for jobs in (bench.threads, 64)
        )
        assert few[1] == many[1], "the results depend on the number of threads"
        bench.record(
            f"{name}, 64 threads",
            seconds=many[0],
            peak_gb=many_gb,
            usual_seconds=few[0],
            usual_peak_gb=few_gb,
        )


CASES = [serial_share, many_threads]
