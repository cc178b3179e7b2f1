"""The kernels alone: against the multiply-add peak, against each other and against OpenCV."""

import functools

import numpy as np

import shallowfast as sf
from harness import Bench, halve, per_class_split
from shallowfast import _core
from suites._settings import LARGE, MNIST, SMALL

# Images, their shape, and the network.
SHAPES = [
    (2000, (32, 32, 3), LARGE),
    (10000, (32, 32, 3), SMALL),
    (5000, (28, 28, 1), MNIST),
    (10000, (28, 28, 1), {"n_filters": (8, 8), "filter_size": 3}),
    (2000, (45, 37, 3), {"n_filters": (10, 6), "filter_size": (5, 3)}),
    (500, (112, 92, 1), {"n_filters": (8, 10), "filter_size": 5}),
    (100, (200, 200, 1), {"n_filters": (6, 8), "filter_size": 8}),
    (4, (750, 1001, 3), {"n_filters": (8, 8), "filter_size": 5}),
    (1, (2048, 2048, 1), {"n_filters": (8, 8), "filter_size": 3}),
    (1, (2048, 2048, 3), {"n_filters": (8, 16), "filter_size": 7}),
]


def noise(n: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (n, *shape), dtype=np.uint8)


def encode(bench: Bench) -> None:
    best = _core.active_isa()
    for isa in _core.supported_isas()[1:] or ["baseline"]:
        _core.set_isa(isa)
        for n, shape, settings in SHAPES:
            X = noise(n, shape)
            net = sf.RandNet(**settings).fit(X[:1])
            first, second = net.filters_
            bench.compare(
                f"encode {isa} {n}×{shape} {net.n_filters} size {net.filter_size}",
                functools.partial(net.encode, X),
                multiply_adds=X[..., 0].size * (first.size + len(first) * second.size),
            )
    _core.set_isa(best)


def separable_speed(bench: Bench) -> None:
    sets = {"MNIST": bench.data("mnist")["X_train"][:5000], "ORL": bench.data("orl")["X"]}
    for name, X in sets.items():
        for net in (sf.PCANet(**MNIST, separable=True).fit(X), sf.DCTNet(**MNIST).fit(X)):
            bench.compare(
                f"encode, separable 7×7 {type(net).__name__}, {name}",
                functools.partial(sf.ops.hash_codes, X, net.filters_, separable=True),
                {"dense kernel": functools.partial(sf.ops.hash_codes, X, net.filters_)},
                check=lambda a, b: np.testing.assert_array_less(
                    np.bitwise_count(a ^ b).mean(), 0.001
                ),
                repeats=9,
            )


def separable_accuracy(bench: Bench) -> None:
    mnist, orl = bench.data("mnist"), bench.data("orl")
    faces, people = halve(orl["X"]), orl["y"]
    for separable in (False, True):
        model = sf.ShallowClassifier(sf.PCANet(**MNIST, separable=separable))
        splits = [per_class_split(people, 2, seed) for seed in range(10)]
        on_orl = [model.fit(faces[a], people[a]).score(faces[b], people[b]) for a, b in splits]
        model.fit(mnist["X_train"], mnist["y_train"])
        bench.record(
            f"PCANet 7×7, separable={separable}",
            mnist_error=100 * (1 - model.score(mnist["X_test"], mnist["y_test"])),
            orl_2_per_class=100 * np.mean(on_orl).item(),
        )


def opencv(bench: Bench) -> None:
    from peers import opencv_peer

    column, row = np.random.default_rng(0).normal(size=(2, 1, 7)).astype(np.float32)
    mix = np.ones((1, 1), np.float32)
    for n, side in [(10000, 32), (1000, 100), (16, 1000), (1, 4096)]:
        for dtype in (np.uint8, np.float32):
            X = noise(n, (side, side)).astype(dtype)
            bench.compare(
                f"separable_correlate 7×7, {n}×{side}×{side} {X.dtype}",
                functools.partial(sf.ops.separable_correlate, X, column, row),
                opencv_peer.separable_correlations(X, column, row, mix, bench.threads),
                check=functools.partial(np.testing.assert_allclose, atol=0.02),
            )


CASES = [encode, separable_speed, separable_accuracy, opencv]
