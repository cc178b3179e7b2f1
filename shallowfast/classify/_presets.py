"""The papers' settings, by name."""

from collections.abc import Callable
from typing import Any

from shallowfast._support.checks import check_choice
from shallowfast.classify._clustered import ClusteredPLSNetClassifier
from shallowfast.classify._neighbors import NearestNeighborClassifier
from shallowfast.classify.svm import ShallowClassifier
from shallowfast.features import WhitenedPCA
from shallowfast.features.hashing import DFSNet, PCANet, PLSNet

_PLS_3: dict[str, Any] = {"n_filters": (12, 8), "filter_size": 3, "block_size": 8}
_PLS_5: dict[str, Any] = {"n_filters": (28, 8), "filter_size": 5, "block_size": 8}


def _plsnet(*networks: dict[str, Any], C: float = 0.7) -> ShallowClassifier:
    # Like the paper, we chose the SVM's settings on CIFAR-10's last 10,000 training images.
    return ShallowClassifier([PLSNet(**settings) for settings in networks], C=C, tol=1e-3)


def _clustered(n_clusters: tuple[int, int], first: dict[str, Any], *others: dict[str, Any]) -> Any:
    combined_with = [dict(other) for other in others] or None
    return ClusteredPLSNetClassifier(**first, n_clusters=n_clusters, combined_with=combined_with)


_PRESETS: dict[str, Callable[[], Any]] = {
    "pcanet-mnist": lambda: ShallowClassifier(PCANet((8, 8), 7, 7)),
    "pcanet-cifar10": lambda: ShallowClassifier(PCANet((40, 8), 5, 8, pyramid=(4, 2, 1))),
    "plsnet-3x3": lambda: _plsnet(_PLS_3),
    "plsnet-5x5": lambda: _plsnet(_PLS_5, C=1.5),
    "plsnet-combined": lambda: _plsnet(_PLS_3, _PLS_5),
    "clustered-plsnet-3x3": lambda: _clustered((5, 1), _PLS_3),
    "clustered-plsnet-5x5": lambda: _clustered((6, 1), _PLS_5),
    "clustered-plsnet-combined": lambda: _clustered((5, 1), _PLS_3, _PLS_5),
    "clustered-plsnet-3x3-both-stages": lambda: _clustered((5, 4), _PLS_3),
    "clustered-plsnet-5x5-both-stages": lambda: _clustered((6, 4), _PLS_5),
    "clustered-plsnet-full": lambda: _clustered((5, 3), _PLS_3, _PLS_5),
    "dfsnet-cifar10": lambda: ShallowClassifier(WhitenedPCA(1000, DFSNet((40, 10), 5, 8))),
    "dfsnet-eth80": lambda: ShallowClassifier(DFSNet((8, 8), 7, 7)),
    "dfsnet-feret": lambda: NearestNeighborClassifier(WhitenedPCA(1000, DFSNet((8, 8), 5, 15, 0))),
    "dfsnet-lfw": lambda: WhitenedPCA(3000, DFSNet((8, 8), 7, (15, 13), 0)),
    "dfsnet-nyu": lambda: ShallowClassifier(DFSNet((8, 8), 7)),
}

PRESETS = tuple(_PRESETS)


def preset(name: str) -> Any:
    """Return a new, unfitted estimator with a paper's settings. ``PRESETS`` lists the names."""
    return _PRESETS[check_choice("The preset", name, PRESETS)]()
