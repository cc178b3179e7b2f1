"""The pooled networks: speed beside PyTorch, OpenCV and NumPy, memory, and CIFAR-10."""

import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

import shallowfast as sf
from harness import Bench, agree, in_fresh_process, median_seconds, timed


def photographs(bench: Bench, n: int, side: int) -> np.ndarray:
    """Return CIFAR-10 images, or mosaics of them cut to size."""
    k = -(-side // 32)
    tiles = bench.data("cifar10")["X_train"][: n * k * k].reshape(n, k, k, 32, 32, 3)
    return tiles.swapaxes(2, 3).reshape(n, 32 * k, 32 * k, 3)[:, :side, :side].copy()


def transform(bench: Bench) -> None:
    from peers import pooled_peers

    # The speed does not depend on how well the filters were learned.
    rough = functools.partial(sf.CDSAE, sampling="random", n_patches=2000, tol=0.1)
    for n, side, net in [
        (200, 32, rough(1200, 6)),
        (16, 96, rough(1000, 8)),
        (1, 32, rough(1200, 6)),
        (200, 51, rough(300, 5)),
        (1, 250, rough(500, 7)),
        (200, 32, sf.KMeansNet(1600, 6, n_patches=5000)),
    ]:
        X = photographs(bench, n, side)
        filters = net.fit(X).filters_[0]
        bench.compare(
            f"{type(net).__name__} transform {n}×{side}² {filters.shape}",
            functools.partial(net.transform, X),
            pooled_peers.transforms(net, X, bench.threads),
            check=agree,
            multiply_adds=n * (side - net.filter_size + 1) ** 2 * filters.size,
        )


def codings(bench: Bench) -> None:
    nets = {name: sf.KMeansNet(1024, coding=name) for name in ("soft_threshold", "vq", "llc")}
    nets |= {"cosine": sf.CosineCKN(1024, 6), "sparse": sf.KMeansNet(1024, coding="sparse")}
    for name, net in nets.items():
        X = photographs(bench, 10 if name == "sparse" else 200, 32)
        net.set_params(n_patches=10_000, norm=None).fit(photographs(bench, 200, 32))
        bench.compare(
            f"{name} transform {len(X)}×32² 1,024 filters",
            functools.partial(net.transform, X),
            multiply_adds=len(X) * 27**2 * net.filters_[0].size,
        )


def _maps(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def contrast(bench: Bench) -> None:
    from peers import pooled_peers

    for shape in [
        (32, 1200, 27, 27),
        (4, 1000, 89, 89),
        (4, 1200, 27, 27),
        (64, 64, 32, 32),
        (2000, 3, 32, 32),
        (1, 16, 100, 75),
        (1, 3, 1500, 2000),
    ]:
        maps = _maps(shape)
        ours = functools.partial(sf.ops.local_contrast_normalize, maps)
        textbook = functools.partial(pooled_peers.textbook_contrast, maps, bench.threads)
        agree(ours(), textbook())
        seconds = median_seconds(ours, textbook, maps.copy, repeats=3)
        bench.compare(
            f"local_contrast_normalize {shape}",
            ours,
            pooled_peers.contrast_normalisers(maps, bench.threads),
            check=agree,
            textbook_ratio=seconds[1] / seconds[0],
            copy_s=seconds[2],
        )


def pooling(bench: Bench) -> None:
    import torch

    from peers import pooled_peers

    torch.set_num_threads(bench.threads)
    for shape in [(32, 1200, 27, 27), (4, 1000, 89, 89), (2, 64, 50, 50)]:
        maps = _maps(shape)
        for name in ("mean", "max"):
            ours = functools.partial(sf.ops.pyramid_pool, maps, pooling=name)
            peers = pooled_peers.pyramid_poolers(maps, name)
            bench.compare(f"pyramid_pool {name} {shape}", ours, peers, check=agree)


def saliency(bench: Bench) -> None:
    from peers import pooled_peers

    for n, side in [(100, 32), (2, 96), (1, 32), (10, 57)]:
        X = photographs(bench, n, side)
        bench.compare(
            f"saliency {n}×{side}²",
            functools.partial(sf.ops.saliency, X),
            pooled_peers.saliencies(X, bench.threads),
            check=agree,
        )


def _saliency_of_a_photograph(image: np.ndarray) -> float:
    return timed(lambda: sf.ops.saliency(image[None]))[0]


def photograph(bench: Bench) -> None:
    image = np.kron(photographs(bench, 1, 400)[0, :300], np.ones((10, 10, 1), np.uint8))
    seconds, peak = in_fresh_process(_saliency_of_a_photograph, image)
    bench.record("saliency 3000×4000", seconds=seconds, peak_gb=peak)


def autoencoder(bench: Bench) -> None:
    from peers import pooled_peers

    X = photographs(bench, 5000, 32)
    for samples, size, units in [(10_000, 6, 1200), (4000, 8, 300)]:
        ours, peers = pooled_peers.autoencoder_sides(X, samples, size, units, bench.threads)
        bench.compare(
            f"autoencoder {samples:,}×{3 * size**2}, {units:,} units",
            ours,
            peers(),
            check=functools.partial(assert_allclose, rtol=0.01),
            repeats=3,
        )


def _transform_overhead(n: int, side: int) -> float:
    X = np.random.default_rng(0).integers(0, 256, (n, side, side, 3), np.uint8)
    net = sf.CDSAE(sampling="random", n_patches=256, tol=0.5).fit(X[:1])
    return (net.transform(X).nbytes + X.nbytes) / 1e9


def memory(bench: Bench) -> None:
    for n, side in [(1, 32), (4000, 32), (100, 96), (1, 1000)]:
        arrays, peak = in_fresh_process(_transform_overhead, n, side)
        bench.record(f"CDSAE transform {n}×{side}²", gb_beyond_input_and_output=peak - arrays)


def _classify(path: Path, net: Any) -> dict[str, float]:
    data = np.load(path)
    model = sf.ShallowClassifier(net).fit(data["X_train"], data["y_train"])
    core_seconds = time.process_time()
    accuracy = model.score(data["X_test"], data["y_test"])
    return {"accuracy": accuracy, "fit_core_s": core_seconds}


def _cifar10(bench: Bench, nets: dict[str, Any]) -> None:
    for name, net in nets.items():
        figures, peak = in_fresh_process(_classify, bench.path("cifar10"), net)
        bench.record(f"CIFAR-10 {name}", **figures, peak_gb=peak)


def cdsae(bench: Bench) -> None:
    _cifar10(bench, {"CDSAE": sf.CDSAE()})


def ablations(bench: Bench) -> None:
    parts = ("lcn_window", "center_bias", "norm")
    _cifar10(bench, {f"CDSAE {part}=None": sf.CDSAE(**{part: None}) for part in parts})


def kmeans(bench: Bench) -> None:
    _cifar10(bench, {"KMeansNet": sf.KMeansNet()})


def variants(bench: Bench) -> None:
    """Small networks, trained on 10,000 training images and scored on the last 10,000."""
    X, y = bench.data("cifar10")["X_train"], bench.data("cifar10")["y_train"]
    small = {"n_features": 256, "n_patches": 10_000}
    fewer = {"n_patches": 100_000}
    for net in [
        *(sf.CDSAE(**small, sampling=name) for name in ("saliency", "random", "scattered")),
        sf.CDSAE(**small, normalize_patches=False, whitening=None),
        sf.KMeansNet(256),
        *(sf.KMeansNet(256, coding=name, **fewer) for name in ("soft_threshold", "vq")),
        sf.KMeansNet(256, coding="llc", pooling="max", **fewer),
        sf.CosineCKN(256),
        sf.KMeansNet(
            (96, 512), (4, 3), coding="soft_threshold", pooling="gaussian", sqrt=True, **fewer
        ),
    ]:
        model = sf.ShallowClassifier(net).fit(X[:10_000], y[:10_000])
        bench.record(" ".join(repr(net).split()), accuracy=model.score(X[-10_000:], y[-10_000:]))


CASES = [transform, codings, contrast, pooling, saliency, photograph, autoencoder, memory]
CASES += [cdsae, ablations, kmeans, variants]
