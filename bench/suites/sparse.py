"""The sparse solvers and the representation classifiers."""

import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning

import shallowfast as sf
from harness import Bench, in_fresh_process, load_images, median_seconds, per_class_split, timed
from peers import sparse_peers
from peers.sparse_peers import same_objective, unit

ALPHAS = (0.001, 0.01, 0.1)


def coding_problems(bench: Bench) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, per_class in (("orl", 5), ("coil20_32", 10), ("yaleb_32", 32)):
        X, y = load_images(bench, name)
        train, test = per_class_split(y, per_class, 0)
        yield name, unit(X[test]), unit(X[train])


def lasso_against_spams(bench: Bench) -> None:
    import spams

    def alone(Y: np.ndarray, D: np.ndarray, **options: Any) -> Any:
        return spams.lasso(Y.T, D=D.T, **options).T

    for (name, Y, D), alpha in itertools.product(coding_problems(bench), ALPHAS):
        Y = Y if alpha > 0.001 else Y[:: len(Y) // 200]  # or SPAMS would take a minute
        doubles = Y.astype(np.float64), D.astype(np.float64)
        options = {"lambda1": alpha, "mode": 2, "numThreads": bench.threads}
        sides = [
            functools.partial(sf.ops.lasso, Y, D, alpha),
            functools.partial(sf.ops.lasso, *doubles, alpha),
            functools.partial(alone, *doubles, **options),
            functools.partial(sparse_peers.spams_lasso, *doubles, alpha, bench.threads),
        ]
        first, *others = (side() for side in sides)
        for codes in others:
            same_objective(Y, D, alpha, first, codes)
        single, double, plain, fastest = median_seconds(*sides, repeats=3)
        bench.record(
            f"lasso {name} alpha={alpha}",
            float32_s=single,
            float64_s=double,
            spams_s=plain,
            spams_on_numpy_s=fastest,
            ratio_to_spams_alone=plain / double,
            ratio_float32=min(plain, fastest) / single,
            ratio_float64=min(plain, fastest) / double,
        )


def lasso_against_scikit_learn(bench: Bench) -> None:
    """LARS is its faster solver at this accuracy. Both sides run in float64."""
    for (name, Y, D), alpha in itertools.product(coding_problems(bench), ALPHAS):
        Y = Y if alpha > 0.001 else Y[:: len(Y) // 100]  # or LARS would take minutes
        Y, D = Y.astype(np.float64), D.astype(np.float64)
        # LARS stops within a fixed distance of alpha, which is too soon unless all is scaled up.
        Y, scaled = 1e4 * Y, 1e4 * alpha
        lars = functools.partial(sparse_encode, Y, D, algorithm="lasso_lars", alpha=scaled)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            bench.compare(
                f"lasso {name} alpha={alpha}",
                functools.partial(sf.ops.lasso, Y, D, scaled),
                {"scikit-learn": lars},
                check=functools.partial(same_objective, Y, D, scaled),
                repeats=1 if name == "yaleb_32" else 3,
            )


def soft_threshold(bench: Bench) -> None:
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)

    def compare(size: int, dtype: type) -> None:
        rng, calls = np.random.default_rng(0), max(10**7 // size, 1)
        x, weights = rng.normal(size=size).astype(dtype), rng.random(size).astype(dtype)
        ours, theirs, limits, clipped = (x.copy() for _ in range(4))

        def fused() -> np.ndarray:
            for _ in range(calls):
                sf.ops.soft_threshold(ours, 1e-4, weights, out=ours)
            return ours

        def in_place() -> np.ndarray:
            for _ in range(calls):
                np.multiply(weights, 1e-4, out=limits)
                np.minimum(theirs, limits, out=clipped)
                np.maximum(clipped, np.negative(limits, out=limits), out=clipped)
                np.subtract(theirs, clipped, out=theirs)
            return theirs

        name = f"soft_threshold {size:,} {dtype.__name__}, {calls} calls"
        bench.compare(name, fused, {"numpy": in_place}, check=close)

    for size, dtype in itertools.product((10**4, 10**5, 10**6, 10**7), (np.float32, np.float64)):
        compare(size, dtype)


def _low_rank(bench: Bench, name: str, count: int, *schedule: float, lam: float = 1.0) -> None:
    X = load_images(bench, name)[0]
    Y = unit(X[np.random.default_rng(0).permutation(len(X))[:count]])
    objective = functools.partial(sparse_peers.low_rank_objective, Y, lam)
    sf.ops.low_rank_representation(Y[:200])  # warms up
    peer_Y = Y.astype(np.float64) if schedule else Y  # float32 cannot reach 1e-8
    ours, (Z, _) = timed(lambda: sf.ops.low_rank_representation(Y, lam))
    theirs, peer_Z = timed(lambda: sparse_peers.inexact_alm(peer_Y, lam, *schedule))
    np.testing.assert_allclose(objective(Z), objective(peer_Z), rtol=1e-3)
    label = f"low rank {name} {count}, {'published' if schedule else 'tuned'} ALM"
    bench.record(label, ours_s=ours, peer_s=theirs, ratio=theirs / ours)


def low_rank(bench: Bench) -> None:
    for name in ("orl", "coil20_32"):
        _low_rank(bench, name, 200, 1e-6, 1e-8)
        _low_rank(bench, name, 200)
    _low_rank(bench, "coil20_32", 700)


def low_rank_large(bench: Bench) -> None:
    _low_rank(bench, "yaleb_32", 2000)


def weighted_classifier(bench: Bench) -> None:
    def agree(ours: np.ndarray, theirs: np.ndarray) -> None:
        assert (ours == theirs).mean() >= 0.97

    for name, per_class in (("orl", 5), ("coil20_32", 10)):
        X, y = load_images(bench, name)
        train, test = per_class_split(y, per_class, 0)
        data, model = (X[train], y[train], X[test[:500]]), sf.WeightedLowRankSRC()
        settings = model.alpha, model.eta, model.lam
        bench.compare(
            f"WeightedLowRankSRC {name}, {len(data[2])} samples",
            lambda data=data, model=model: model.fit(*data[:2]).predict(data[2]),
            {"numpy": functools.partial(sparse_peers.weighted_low_rank_src, *data, *settings)},
            check=agree,
            repeats=3,
        )


def _classify_digits(path: str, count: int) -> tuple[float, float]:
    data = np.load(path)
    X, y = data["X_train"], data["y_train"]
    model = sf.WeightedLowRankSRC().fit(X[-500:], y[-500:])
    return timed(lambda: model.score(X[:count], y[:count]))


def large_calls(bench: Bench) -> None:
    for count in (5_000, 20_000):
        (seconds, accuracy), peak = in_fresh_process(_classify_digits, bench.path("mnist"), count)
        name = f"WeightedLowRankSRC mnist, 500 atoms, {count} samples"
        bench.record(name, seconds=seconds, peak_gb=peak, accuracy=100 * accuracy)


def accuracy(bench: Bench) -> None:
    models = {
        **{cls.__name__: cls() for cls in (sf.SRC, sf.CRC, sf.LowRankSRC, sf.WeightedLowRankSRC)},
        'weights="distance"': sf.WeightedLowRankSRC(weights="distance"),
        "eta=0": sf.WeightedLowRankSRC(eta=0),
    }
    for name, per_class in (("orl", 3), ("orl", 5), ("coil20_32", 10), ("yaleb_32", 32)):
        X, y = load_images(bench, name)
        splits = [per_class_split(y, per_class, seed) for seed in range(10)]
        for label, model in models.items():
            scores = [100 * model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in splits]
            bench.record(f"{name} {per_class} {label}", mean=np.mean(scores), sd=np.std(scores))


CASES = [
    lasso_against_spams,
    lasso_against_scikit_learn,
    soft_threshold,
    low_rank,
    low_rank_large,
    weighted_classifier,
    large_calls,
    accuracy,
]
