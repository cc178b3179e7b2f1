"""From files on disk to rows of CSV, beside decoding alone and computing alone."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import shallowfast as sf
from harness import Bench, in_fresh_process, median_seconds
from shallowfast.cli import app

_FILES = 10_000


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _write_jpegs(folder: Path, images: list[Image.Image] | np.ndarray, count: int) -> list[str]:
    """Write ``count`` files, of which those past the images' number are hard links."""
    folder.mkdir()
    paths = [str(folder / f"{i:07}.jpg") for i in range(count)]
    for i, path in enumerate(paths):
        if i >= len(images):
            os.link(paths[i % len(images)], path)
        else:
            image = images[i]
            (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
                path, quality=90
            )
    return paths


def _train(root: Path, X: object, y: np.ndarray, net: sf.PCANet) -> sf.ImagePipeline:
    model = sf.ImagePipeline(sf.ShallowClassifier(net)).fit(X, y)
    sf.save(model, root / "model")
    return model


def _predict(root: Path, folder: str) -> None:
    arguments = ["predict", root / "model", root / folder, "-o", root / "labels.csv"]
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        assert not app(list(map(str, arguments)), standalone_mode=False)


def _open(path: str, side: int | None = None) -> np.ndarray:
    with Image.open(path) as image:
        if side:
            image.thumbnail((side, side), Image.Resampling.BILINEAR)
        return np.asarray(image)


def _pillow_on_threads(paths: list[str], threads: int, side: int | None) -> None:
    def read(own: list[str]) -> None:
        for path in own:
            _open(path, side)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, [paths[i::threads] for i in range(threads)]))


def _compare(
    bench: Bench, name: str, root: Path, paths: list[str], model: sf.ImagePipeline, side: int | None
) -> None:
    images = sf.load_images(root / "in").images
    _predict(root, "in")
    labels = [line.split(",")[1] for line in (root / "labels.csv").read_text().splitlines()[1:]]
    assert labels == model.estimator_.predict(images).astype(str).tolist()
    whole, decoding, computing, pillow = median_seconds(
        lambda: _predict(root, "in"),
        lambda: sf.load_images(root / "in"),
        lambda: model.estimator_.predict(images),
        lambda: _pillow_on_threads(paths, bench.threads, side),
        repeats=3,
    )
    bench.record(
        name,
        predict_s=whole,
        decoding_s=decoding,
        computing_s=computing,
        pillow_threads_s=pillow,
        over_larger=whole / max(min(decoding, pillow), computing),
        over_sum=whole / (min(decoding, pillow) + computing),
    )


def small_jpegs(bench: Bench) -> None:
    data = bench.data("cifar10")
    nets = {"8 and 8 filters": sf.PCANet(grid=4), "40 and 8": sf.PCANet((40, 8), 5, 8)}
    with _scratch() as root:
        paths = _write_jpegs(root / "in", data["X_test"], _FILES)
        for name, net in nets.items():
            model = _train(root, data["X_train"][:500], data["y_train"][:500], net)
            _compare(bench, f"10,000 JPEGs of 32×32, {name}", root, paths, model, None)


def larger_jpegs(bench: Bench) -> None:
    X, y = (bench.data("neu")[key] for key in "Xy")
    with _scratch() as root:
        paths = _write_jpegs(root / "in", X, _FILES)
        model = _train(root, X[::10], y[::10], sf.PCANet(grid=4))
        _compare(bench, "10,000 JPEGs of 200×200, 8 and 8 filters", root, paths, model, None)


def photographs(bench: Bench) -> None:
    """scikit-learn's two photographs, enlarged to 12 megapixels and given a sensor's noise."""
    from sklearn.datasets import load_sample_images

    noise = np.random.default_rng(0).integers(-4, 5, (3000, 4000, 1), np.int16)
    large = [Image.fromarray(x).resize((4000, 3000)) for x in load_sample_images().images]
    photos = np.array([(np.asarray(x) + noise).clip(0, 255).astype(np.uint8) for x in large])
    with _scratch() as root:
        paths = _write_jpegs(root / "in", photos, 60)
        model = _train(root, paths[:4], np.arange(4) % 2, sf.PCANet(grid=4))
        _compare(bench, "60 JPEGs of 4000×3000, 8 and 8 filters", root, paths, model, 256)

        def in_full() -> np.ndarray:
            with Image.open(paths[0]) as image:
                return np.asarray(image.resize((256, 192), Image.Resampling.BILINEAR))

        def check(ours: np.ndarray, full: np.ndarray) -> None:
            assert np.abs(ours.astype(int) - full).mean() < 2

        drafted = lambda: sf.load_images(paths[0]).images[0]  # noqa: E731
        bench.compare("One photograph", drafted, {"decoded in full": in_full}, check=check)


def _extract(root: Path, folder: str) -> None:
    out = root / f"{folder}-codes"
    assert not sf.Extraction(sf.load(root / "model"), root / folder, out, codes=True).run()


def memory(bench: Bench) -> None:
    data = bench.data("cifar10")
    with _scratch() as root:
        _train(root, data["X_train"][:500], data["y_train"][:500], sf.PCANet(grid=4))
        for count in (_FILES, 10 * _FILES):
            _write_jpegs(root / str(count), data["X_test"][:1000], count)
            peaks = [in_fresh_process(x, root, str(count))[1] for x in (_predict, _extract)]
            bench.record(f"{count:,} JPEGs of 32×32", predict_gb=peaks[0], extract_gb=peaks[1])


def start_up(bench: Bench) -> None:
    data = bench.data("cifar10")
    with _scratch() as root:
        (path,) = _write_jpegs(root / "in", data["X_test"], 1)
        _train(root, data["X_train"][:500], data["y_train"][:500], sf.PCANet(grid=4))
        run = functools.partial(subprocess.run, check=True, capture_output=True)
        command = [sys.executable, "-m", "shallowfast.cli"]
        help_s, predict_s = median_seconds(
            lambda: run([*command, "--help"]),
            lambda: run([*command, "predict", root / "model", path]),
        )
        bench.record("A new process", help_s=help_s, predict_one_s=predict_s)


CASES = [small_jpegs, larger_jpegs, photographs, memory, start_up]
