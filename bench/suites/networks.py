"""What each hash network costs to learn and to run, and the face protocol's tools."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import additive_chi2_kernel, cosine_distances

import shallowfast as sf
from harness import Bench, halve, in_fresh_process, median_seconds
from peers import numpy_peer
from suites._settings import SMALL
from suites.papers import NETWORKS

MEDIUM: dict[str, Any] = {"n_filters": (28, 8), "filter_size": 5, "block_size": 8}


def learning(bench: Bench) -> None:
    """Against the patch products alone: any learner on im2col and BLAS needs at least those."""
    X, y = (bench.data("cifar10")[key][:10000] for key in ("X_train", "y_train"))
    nets = [x(**MEDIUM) for x in NETWORKS if x not in (sf.RandNet, sf.DCTNet)]
    peer = functools.partial(numpy_peer.pcanet_filters, X, (28, 8), 5, bench.threads)
    calls = (functools.partial(x.fit, X, y) for x in nets)
    one_flow, two_views, *ours = median_seconds(peer, lambda: peer(views=2), *calls, repeats=3)
    for net, seconds in zip(nets, ours, strict=True):
        theirs = {sf.DFSNet: 2 * one_flow, sf.CCANet: two_views}.get(type(net), one_flow)
        bench.record(
            f"learn filters, {type(net).__name__}",
            ours_s=seconds,
            peer="NumPy im2col and BLAS",
            peer_s=theirs,
            ratio=theirs / seconds,
        )


def learn_from_repeats(network: type, n: int) -> None:
    """The images are windows on one short buffer, so they take no memory themselves."""
    buffer = np.random.default_rng(0).integers(0, 256, n + 3072, dtype=np.uint8)
    X = np.lib.stride_tricks.sliding_window_view(buffer, 3072)[:n].reshape(n, 32, 32, 3)
    network(**SMALL).fit(X, np.arange(n) % 10)


def memory(bench: Bench) -> None:
    for network in NETWORKS:
        few, many = (in_fresh_process(learn_from_repeats, network, n)[1] for n in (10_000, 100_000))
        bench.record(f"learn filters, {network.__name__}", peak_gb_10000=few, peak_gb_100000=many)


def inference(bench: Bench) -> None:
    """Each network's time over that of a PCANet with as many maps."""
    X, y = (bench.data("cifar10")[key][:500] for key in ("X_train", "y_train"))

    def calls(net: Any) -> list[Callable[[], Any]]:
        model = sf.ShallowClassifier(net).fit(X[:200], y[:200])
        model.predict(X)
        return [functools.partial(call, X) for call in (model.nets_[0].transform, model.predict)]

    pcanets = {flows: calls(sf.PCANet((28 * flows, 8), 5, 8)) for flows in (1, 2)}
    for network in [x for x in NETWORKS if x is not sf.PCANet]:
        peer = pcanets[2 if network in (sf.DFSNet, sf.CCANet) else 1]
        seconds = median_seconds(*calls(network(**MEDIUM)), *peer, repeats=7)
        bench.record(
            f"cost beside PCANet, {network.__name__}",
            transform=seconds[0] / seconds[2],
            predict=seconds[1] / seconds[3],
        )


def many_classes(bench: Bench) -> None:
    X, y = halve(bench.data("orl")["X"])[::2], bench.data("orl")["y"][::2]
    for n_clusters in [(1, 1), (5, 1), (5, 3)]:
        model = sf.ClusteredPLSNetClassifier(n_clusters=n_clusters)
        (seconds,) = median_seconds(functools.partial(model.fit, X, y), repeats=1)
        bench.record(f"fit, ORL, 40 classes, n_clusters={n_clusters}", ours_s=seconds)


def faces(bench: Bench) -> None:
    X, y = (bench.data("yaleb_32")[key] for key in "Xy")
    features = sf.PCANet((8, 8), 5, 8, 0).fit_transform(X)
    gallery, probes = features[::2], features[1::8]
    dense_gallery, dense_probes = gallery.toarray(), probes.toarray()
    bench.compare(
        f"WhitenedPCA(200), {gallery.shape}",
        lambda: sf.WhitenedPCA(200).fit(gallery).transform(probes),
        {
            f"scikit-learn, {solver}, dense": lambda solver=solver: (
                PCA(200, whiten=True, svd_solver=solver, random_state=0)
                .fit(dense_gallery)
                .transform(dense_probes)
            )
            for solver in ("full", "randomized")
        },
        check=lambda a, b: np.testing.assert_allclose(abs(a[:, :20]), abs(b[:, :20]), atol=0.05),
        repeats=3,
    )
    peers = {"cosine": cosine_distances, "chi2": lambda a, b: -additive_chi2_kernel(a, b)}
    for metric, peer in peers.items():
        model = sf.NearestNeighborClassifier(metric=metric).fit(gallery, y[::2])
        bench.compare(
            f"nearest neighbour, {metric}, {probes.shape[0]} probes",
            functools.partial(model.predict, probes),
            {
                "scikit-learn, dense": lambda peer=peer: y[::2][
                    peer(dense_probes, dense_gallery).argmin(axis=1)
                ]
            },
            check=np.testing.assert_array_equal,
            repeats=1 if metric == "chi2" else 5,
        )


CASES = [learning, memory, inference, many_classes, faces]
