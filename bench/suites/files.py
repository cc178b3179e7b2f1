"""From files on disk to rows of CSV, beside decoding alone and computing alone."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from sklearn.datasets import load_sample_images

import shallowfast as sf
from harness import Bench, MissingDataError, in_fresh_process, median_seconds
from shallowfast._support.ranges import split
from shallowfast.cli import app

_FILES = 10_000


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _write_files(folder: Path, images: Any, count: int, suffix: str = "jpg") -> list[str]:
    """Write ``count`` files, of which those past the images' number are hard links."""
    folder.mkdir()
    paths = [str(folder / f"{i:07}.{suffix}") for i in range(count)]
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


def _opencv(paths: list[str], threads: int, size: tuple[int, int] | None) -> list[np.ndarray]:
    """Decode with OpenCV on plain threads, and keep the images, in its BGR order."""
    import cv2

    def read(own: list[str]) -> list[np.ndarray]:
        images = (cv2.imread(path, cv2.IMREAD_ANYCOLOR) for path in own)
        return [cv2.resize(x, size, interpolation=cv2.INTER_AREA) if size else x for x in images]

    cv2.setNumThreads(1)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(read, split(paths, -(-len(paths) // threads)))
        return [image for part in parts for image in part]


def _photographs() -> list[Image.Image]:
    return [Image.fromarray(x) for x in load_sample_images().images]


def _large_photographs(width: int, height: int) -> np.ndarray:
    """scikit-learn's two photographs, enlarged and given a sensor's noise."""
    noise = np.random.default_rng(0).integers(-4, 5, (height, width, 1), np.int16)
    large = (np.asarray(x.resize((width, height))) + noise for x in _photographs())
    return np.array([x.clip(0, 255).astype(np.uint8) for x in large])


def _decode(
    bench: Bench, name: str, images: Any, count: int, suffix: str, size: Any = None
) -> None:
    def check(ours: np.ndarray, theirs: list[np.ndarray]) -> None:
        wanted = theirs[-1][..., ::-1] if ours.ndim == 4 else theirs[-1]
        assert np.abs(ours[-1].astype(int) - wanted).mean() <= (3 if size else 0.5)

    def ours(paths: list[str], threads: int) -> np.ndarray:
        folder = Path(paths[0]).parent
        return sf.load_images(folder, size=size and max(size), n_jobs=threads).images

    with _scratch() as root:
        paths = _write_files(root / "in", images, count, suffix)
        for threads in sorted({1, bench.threads}):
            bench.compare(
                f"{count:,} {suffix} {name}, {threads} thread(s)",
                functools.partial(ours, paths, threads),
                {"OpenCV": functools.partial(_opencv, paths, threads, size)},
                check=check,
                repeats=3,
            )


def beside_opencv(bench: Bench) -> None:
    for side, count in ((32, 5000), (200, 500), (1000, 24)):
        for suffix, mode in itertools.product(("jpg", "png"), ("RGB", "L")):
            images = [x.resize((side, side)).convert(mode) for x in _photographs()]
            _decode(bench, f"{side}×{side} {mode}", images, count, suffix)
    for width, height, count in ((1920, 1080, 24), (4000, 3000, 8)):
        images, size = _large_photographs(width, height), (256, 256 * height // width)
        _decode(bench, f"{width}×{height} to 256", images, count, "jpg", size)


def jpeg_and_pixels(bench: Bench) -> None:
    """How far the decoder's shortcut moves probabilities, on tiled and enlarged photographs."""
    for name, size, tiles, subsampling in (
        ("inspection/bottle/test", (1450, 1450), 1, "4:2:0"),
        ("photos/blood_cells", (1920, 1080), 2, "4:2:0"),
        ("photos/scenes", (2016, 1512), 3, "4:4:4"),
        ("photos/scenes", (4000, 3000), 1, "4:2:0"),
    ):
        if bench.folder is None or not (bench.folder / name).is_dir():
            raise MissingDataError(name)
        data = sf.load_images(sf.list_images(bench.folder / name).sample(56), size=None)
        noise = np.random.default_rng(0).integers(0, 7, (*size[::-1], 3), np.uint8)
        with _scratch() as root:
            paths = [root / f"{i}.jpg" for i in range(len(data))]
            for image, path in zip(data.images, paths, strict=True):
                large = Image.fromarray(np.tile(image, (tiles, tiles, 1))).resize(size)
                noisy = ImageChops.add(large, Image.fromarray(noise))
                noisy.save(path, quality=90, subsampling=subsampling)
            for side in (256, 64):
                model = sf.ImagePipeline(sf.AutoClassifier("fast"), side)
                model.fit(paths[::2], data.labels[::2])
                pixels = [model.predict_proba(np.asarray(Image.open(x)))[0] for x in paths[1::2]]
                gaps = abs(model.predict_proba(paths[1::2]) - pixels).max(axis=1)
                title = f"{name} at {size[0]}×{size[1]}, size {side}"
                bench.record(title, median=np.median(gaps), largest=gaps.max())


def _compare(bench: Bench, name: str, root: Path, model: sf.ImagePipeline) -> None:
    images = sf.load_images(root / "in").images
    _predict(root, "in")
    labels = [line.split(",")[1] for line in (root / "labels.csv").read_text().splitlines()[1:]]
    assert labels == model.estimator_.predict(images).astype(str).tolist()
    whole, decoding, computing = median_seconds(
        lambda: _predict(root, "in"),
        lambda: sf.load_images(root / "in"),
        lambda: model.estimator_.predict(images),
        repeats=3,
    )
    bench.record(
        name,
        predict_s=whole,
        decoding_s=decoding,
        computing_s=computing,
        over_larger=whole / max(decoding, computing),
        over_sum=whole / (decoding + computing),
    )


def small_jpegs(bench: Bench) -> None:
    data = bench.data("cifar10")
    nets = {"8 and 8 filters": sf.PCANet(grid=4), "40 and 8": sf.PCANet((40, 8), 5, 8)}
    with _scratch() as root:
        _write_files(root / "in", data["X_test"], _FILES)
        for name, net in nets.items():
            model = _train(root, data["X_train"][:500], data["y_train"][:500], net)
            _compare(bench, f"10,000 JPEGs of 32×32, {name}", root, model)


def larger_jpegs(bench: Bench) -> None:
    X, y = (bench.data("neu")[key] for key in "Xy")
    with _scratch() as root:
        _write_files(root / "in", X, _FILES)
        model = _train(root, X[::10], y[::10], sf.PCANet(grid=4))
        _compare(bench, "10,000 JPEGs of 200×200, 8 and 8 filters", root, model)


def photographs(bench: Bench) -> None:
    with _scratch() as root:
        paths = _write_files(root / "in", _large_photographs(4000, 3000), 60)
        model = _train(root, paths[:4], np.arange(4) % 2, sf.PCANet(grid=4))
        _compare(bench, "60 JPEGs of 4000×3000, 8 and 8 filters", root, model)


def _extract(root: Path, folder: str) -> None:
    out = root / f"{folder}-codes"
    assert not sf.Extraction(sf.load(root / "model"), root / folder, out, codes=True).run()


def memory(bench: Bench) -> None:
    data = bench.data("cifar10")
    with _scratch() as root:
        _train(root, data["X_train"][:500], data["y_train"][:500], sf.PCANet(grid=4))
        for count in (_FILES, 10 * _FILES):
            _write_files(root / str(count), data["X_test"][:1000], count)
            peaks = [in_fresh_process(x, root, str(count))[1] for x in (_predict, _extract)]
            bench.record(f"{count:,} JPEGs of 32×32", predict_gb=peaks[0], extract_gb=peaks[1])


def start_up(bench: Bench) -> None:
    data = bench.data("cifar10")
    with _scratch() as root:
        (path,) = _write_files(root / "in", data["X_test"], 1)
        _train(root, data["X_train"][:500], data["y_train"][:500], sf.PCANet(grid=4))
        run = functools.partial(subprocess.run, check=True, capture_output=True)
        command = [sys.executable, "-m", "shallowfast.cli"]
        help_s, predict_s = median_seconds(
            lambda: run([*command, "--help"]),
            lambda: run([*command, "predict", root / "model", path]),
        )
        bench.record("A new process", help_s=help_s, predict_one_s=predict_s)


CASES = [beside_opencv, jpeg_and_pixels, small_jpegs, larger_jpegs, photographs, memory, start_up]
