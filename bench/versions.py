"""Time two installed versions on the same calls: python bench/versions.py OLD NEW

OLD and NEW are folders that hold the package, as `pip install --no-deps --target FOLDER` makes
them. Each version runs in a process of its own, and the two take turns. The exit status is 1 if
NEW is slower in some call.
"""

import argparse
import functools
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

Call = Callable[[], Any]

# A turn repeats a short call until it has lasted this long.
MIN_TURN_SECONDS = 0.05
# NEW counts as slower if it takes this much longer in at least three quarters of the rounds.
TOLERANCE = 1.05
N_TRAINING = 400

HASH = {"n_filters": (8, 8), "filter_size": 5, "block_size": 8}
POOLED = {"filter_size": 5, "n_patches": 20_000}
# Each model's class, its input, and the calls to time.
MODELS: dict[str, tuple[Callable[[Any], Any], str, str]] = {
    "PCANet": (lambda sf: sf.PCANet(**HASH), "images", "fit transform encode one_frame"),
    "PCANet int8": (lambda sf: sf.PCANet(**HASH, precision="int8"), "images", "encode"),
    "DCTNet": (lambda sf: sf.DCTNet(**HASH), "images", "transform encode"),
    "KMeansNet": (lambda sf: sf.KMeansNet(96, **POOLED), "images", "fit transform one_frame"),
    "CosineCKN": (lambda sf: sf.CosineCKN(96, **POOLED), "images", "transform"),
    "Classifier on PCANet": (
        lambda sf: sf.ShallowClassifier(sf.PCANet(**HASH)),
        "images",
        "fit predict one_frame save load",
    ),
    "Classifier on second-order KMeansNet": (
        lambda sf: sf.ShallowClassifier(sf.KMeansNet(32, second_order=24, pyramid=(2,), **POOLED)),
        "images",
        "fit predict one_frame",
    ),
    "AutoClassifier": (
        lambda sf: sf.AutoClassifier("fast"),
        "images",
        "fit predict one_frame save load cold_start",
    ),
    "LPP": (lambda sf: sf.LPP(20), "vectors", "fit transform"),
    "WhitenedPCA": (lambda sf: sf.WhitenedPCA(50), "vectors", "fit transform"),
    "SRC": (lambda sf: sf.SRC(), "vectors", "predict"),
    "CRC": (lambda sf: sf.CRC(), "vectors", "fit predict"),
    "NearestNeighborClassifier": (lambda sf: sf.NearestNeighborClassifier(), "vectors", "predict"),
}


@functools.cache
def _samples(kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Return 32×32 colour images of ten classes, or vectors of some of their pixels."""
    rng, y = np.random.default_rng(0), np.arange(2 * N_TRAINING) % 10
    noise = rng.normal(size=(len(y), 32, 32, 3)) + 0.4 * rng.normal(size=(10, 32, 32, 3))[y]
    images = (128 + 200 * gaussian_filter(noise, (0, 1, 1, 0.5))).clip(0, 255).astype(np.uint8)
    return (images if kind == "images" else images[:, ::2, ::2, 0].reshape(len(y), -1) / 255), y


@functools.lru_cache(1)
def _calls(name: str, folder: Path) -> dict[str, Call]:
    import shallowfast as sf

    make, kind, steps = MODELS[name]
    X, y = _samples(kind)
    training, new = (X[:N_TRAINING], y[:N_TRAINING]), X[N_TRAINING:]
    model, path = make(sf).fit(*training), folder / f"{os.getpid()}.safetensors"
    if "load" in steps:
        sf.save(model, path)
    apply = model.predict if "predict" in steps else model.transform
    script = (
        "import sys, numpy as np; sys.path.insert(0, sys.argv[1]); import shallowfast as sf;"
        "sf.load(sys.argv[2]).predict(np.arange(3072).astype('u1').reshape(1, 32, 32, 3))"
    )
    command = [sys.executable, "-c", script, sys.path[0], str(path)]
    return {
        "fit": lambda: make(sf).fit(*training),
        "transform": lambda: model.transform(new),
        "encode": lambda: model.encode(new),
        "predict": lambda: model.predict(new),
        "one_frame": lambda: apply(new[:1]),
        "save": lambda: sf.save(model, path),
        "load": lambda: sf.load(path),
        "cold_start": lambda: subprocess.run(command, check=True),
    }


def _use_version(site: Path) -> None:
    sys.path.insert(0, str(site))
    import shallowfast

    assert Path(shallowfast.__file__).is_relative_to(site), f"{site} does not hold the package"


def _seconds_per_call(name: str, step: str, folder: Path, count: int) -> float:
    call = _calls(name, folder)[step]
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def compare(versions: list[ProcessPoolExecutor], rounds: int, *case: Any) -> dict[str, Any]:
    def turn(version: int, count: int) -> float:
        time.sleep(0.03)  # lets the other side's spinning threads go to sleep
        return versions[version].submit(_seconds_per_call, *case, count).result()

    count = math.ceil(MIN_TURN_SECONDS / min(turn(0, 1), turn(1, 1)))
    seconds: list[list[float]] = [[], []]
    for index in range(rounds):
        for version in (0, 1) if index % 2 else (1, 0):
            seconds[version].append(turn(version, count))
    low, median, high = statistics.quantiles(np.divide(seconds[1], seconds[0]).tolist())
    old_ms, new_ms = (1e3 * statistics.median(x) for x in seconds)
    return {"old_ms": old_ms, "new_ms": new_ms, "new_over_old": median, "quartiles": [low, high]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs=2, type=Path, metavar="FOLDER", help="OLD, then NEW")
    parser.add_argument("--rounds", type=int, default=7, help="at least 2")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL")
    parser.add_argument("--json", type=Path, help="where the results go")
    options = parser.parse_args()

    rows, spawn = {}, multiprocessing.get_context("spawn")
    print(f"{'':<48}{'old, ms':>10}{'new, ms':>10}  new/old (quartiles)")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        versions = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _use_version, (site.resolve(),)))
            for site in options.sites
        ]
        for name in options.only:
            for step in MODELS[name][2].split():
                label = f"{name}: {step.replace('_', ' ')}"
                row = rows[label] = compare(versions, options.rounds, name, step, folder)
                low, high = row["quartiles"]
                row["slower"] = low > TOLERANCE
                print(
                    f"{label:<48}{row['old_ms']:>10.2f}{row['new_ms']:>10.2f}",
                    f" {row['new_over_old']:.2f} ({low:.2f}–{high:.2f})",
                    "SLOWER" * row["slower"],
                    flush=True,
                )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    sys.exit(any(row["slower"] for row in rows.values()))


if __name__ == "__main__":
    main()
