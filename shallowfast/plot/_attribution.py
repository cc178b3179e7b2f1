"""Splitting a class's score among the pixels of an image, with nothing left over."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from shallowfast._base.composition import image_readers
from shallowfast._base.decision import best_classes
from shallowfast._base.sources import unfrozen
from shallowfast._data.images import Images
from shallowfast._data.windows import Windows, grid_level
from shallowfast.classify import ClusteredPLSNetClassifier
from shallowfast.classify.auto import AutoClassifier
from shallowfast.classify.svm import ShallowClassifier
from shallowfast.features import WhitenedPCA
from shallowfast.features.hashing import HashNetwork
from shallowfast.features.pooled import PooledNetwork
from shallowfast.models import SYMMETRIES
from shallowfast.plot._parts import as_seen

# For a grid of cells, how each row of cells is shared among the rows of pixels, and each column.
Spread = tuple[Any, Any]


def evidence_map(model: Any, image: Any, label: Any = None) -> np.ndarray:
    """Return each pixel's share of a class's score. This needs no matplotlib.

    With block counts, a pixel's share is the sum of the weights that its codes look up. With
    normalised or pooled features, each block's or cell's contribution is spread over its area.

    Parameters
    ----------
    model : AutoClassifier, ShallowClassifier or ClusteredPLSNetClassifier, fitted
    image : array of shape (H, W) or (H, W, channels)
        For a model in an `ImagePipeline`, also a path. The map is then of the prepared image.
    label : optional
        One of ``model.classes_``. The default is the predicted class.

    Returns
    -------
    float64 array of shape (H, W)
        It sums to the class's score less its intercept. Of two classes, the first has the
        negative of the second's map.
    """
    model, X = as_seen(model, image)
    members, index = _members(model), class_index(model, X, label)
    mix = np.zeros(len(members[0].intercept_))
    mix[index if len(mix) > 1 else 0] = 1 if index or len(mix) > 1 else -1
    total = np.zeros(())
    for member in members:
        for net, linear in zip(member.nets_, member.models_, strict=True):
            weights = linear.combined(mix)
            own = _attribute(net, weights, X)
            if member.flip:
                mirrored = _attribute(net, weights, _network_of(net)._check_images(X).mirrored())
                own = (own + mirrored[:, ::-1]) / 2
            total = total + own
    return total / len(members) * getattr(model, "gain_", 1)


def has_evidence(model: Any) -> bool:
    """Whether `evidence_map` takes this fitted estimator."""
    kinds = AutoClassifier | ShallowClassifier | ClusteredPLSNetClassifier
    is_linear = isinstance(model, kinds) and getattr(model, "voting", "scores") == "scores"
    return is_linear and all(
        isinstance(x, HashNetwork | PooledNetwork) for x in image_readers(model)
    )


def class_index(model: Any, X: np.ndarray, label: Any) -> int:
    """Return the place of a label among the classes, or that of the predicted class."""
    _members(model)
    if label is None:
        return int(best_classes(model._scores(X))[0])
    classes = model.classes_.tolist()
    if label not in classes:
        more = ", …" * (len(classes) > 10)
        raise ValueError(f"{label!r} is not a class: {', '.join(map(repr, classes[:10]))}{more}.")
    return classes.index(label)


def _members(model: Any) -> list[ShallowClassifier]:
    """Return the linear classifiers whose mean score is the model's."""
    if isinstance(model, AutoClassifier):
        check_is_fitted(model)
        return [model.best_estimator_]
    if not isinstance(model, ShallowClassifier | ClusteredPLSNetClassifier):
        raise TypeError(f"Evidence needs a ShallowClassifier, not a {type(model).__name__}.")
    check_is_fitted(model)
    if isinstance(model, ShallowClassifier):
        return [model]
    if model.voting != "scores":
        raise ValueError('Votes are no sum over pixels. Set voting="scores" to see the evidence.')
    return model.members_


def _network_of(net: Any) -> HashNetwork | PooledNetwork:
    net = unfrozen(net)
    if isinstance(net, WhitenedPCA):
        return _network_of(net.net_)
    if not isinstance(net, HashNetwork | PooledNetwork):
        raise TypeError(
            "Evidence needs a hash or pooled network, whose features have places in the image, "
            f"but net is {net!r}."
        )
    return net


def _attribute(net: Any, weights: np.ndarray, X: Any) -> np.ndarray:
    """Split ``net.transform(X) @ weights`` among the pixels of one image."""
    if isinstance(net := unfrozen(net), WhitenedPCA):
        shares = _attribute(net.net_, net.model_.combined(weights), X)
        # Centring takes the same from every image, so it belongs to no pixel more than another.
        return shares - net.offset_ @ weights / shares.size
    net = _network_of(net)
    images = net._check_images(X)
    (size,) = images.sizes
    if isinstance(net, PooledNetwork):
        return _pooled_shares(net, weights, images)
    if not net.blocks_.pyramid and net.blocks_.norm is None:
        return _looked_up(net, weights, images)
    features, cells = net._transform(images), len(weights) // net._n_maps >> net._bits
    contributions = np.bincount(
        (features.indices >> net._bits) % cells, features.data * weights[features.indices], cells
    )
    return _paint(contributions, _block_spreads(net, size))


def _looked_up(net: HashNetwork, weights: np.ndarray, images: Images) -> np.ndarray:
    codes, blocks = net._encode(images)[0], net.blocks_
    rows, columns = (blocks.spans(axis, codes.shape[1 + axis]) for axis in (0, 1))
    tables = weights.reshape(len(codes), len(rows), len(columns), -1)
    maps, shares = np.arange(len(codes))[:, None, None], np.zeros(codes.shape[1:])
    for i, j in np.ndindex(len(rows), len(columns)):
        block = np.s_[..., slice(*rows[i]), slice(*columns[j])]
        found = tables[maps, i, j, codes[block]].sum(axis=0, dtype=np.float64)
        shares[block] += found if blocks.size else found / found.size
    return shares


def _paint(contributions: np.ndarray, spreads: list[Spread]) -> np.ndarray:
    shares, start = np.zeros(()), 0
    for down, across in spreads:
        grid = down.shape[0], across.shape[0]
        cells = contributions[start : start + grid[0] * grid[1]].reshape(grid)
        shares, start = shares + down.T @ cells @ across, start + cells.size
    return shares


def _block_spreads(net: HashNetwork, size: tuple[int, int]) -> list[Spread]:
    def along(axis: int, level: int | None) -> np.ndarray:
        if level is None:
            starts, ends = net.blocks_.spans(axis, size[axis]).T
        else:
            edges = np.linspace(0, size[axis], level + 1)
            starts, ends = edges[:-1], edges[1:]
        pixels = np.arange(size[axis])
        covered = np.minimum(ends[:, None], pixels + 1) - np.maximum(starts[:, None], pixels)
        return covered.clip(0) / (ends - starts)[:, None]

    return [(along(0, level), along(1, level)) for level in net.blocks_.pyramid or [None]]


def _pooled_shares(net: PooledNetwork, weights: np.ndarray, images: Images) -> np.ndarray:
    """Spread each cell's contribution over its area, and evenly over the views of that cell."""
    shape, views = net._check_parameters(), SYMMETRIES[net.symmetry]
    contributions = net._transform(images)[0] * weights.astype(np.float64)
    by_cell = (
        contributions.reshape(shape.cells, -1).T
        if shape.second_order
        else contributions.reshape(-1, shape.cells)
    )
    shares = np.zeros(size := next(iter(images.sizes)))
    for view in views:
        spreads = _pooled_spreads(net, size[::-1] if view.transposed else size)
        shares += view.undo(_paint(by_cell.sum(axis=0), spreads)[None])[0]
    return shares / len(views)


def _pooled_spreads(net: PooledNetwork, size: tuple[int, int]) -> list[Spread]:
    """Follow each cell back to the pixels, through every layer's pooling and filters."""
    shape = net._check_parameters()
    back = [sparse.eye_array(length) for length in size]
    back, size = (
        _through(grid_level(size, shape.input_size(size), "area"), back),
        shape.input_size(size),
    )
    for depth, (sides, strides) in enumerate(zip(shape.sizes, shape.strides, strict=True)):
        if depth:
            pooling = grid_level(size, shape.shrunk(size), "gaussian")
            back, size = _through(pooling, back), shape.shrunk(size)
        size = shape.map_size(depth, size)
        patches = [
            Windows(np.arange(count) * stride, np.ones((count, side)))
            for count, side, stride in zip(size, sides, strides, strict=True)
        ]
        back = _through(patches, back)
    levels = [_through(level, back) for level in net._levels(shape, size)]
    return [(down, across) for down, across in levels]


def _through(windows: Any, back: list[Any]) -> list[Any]:
    """Return the spreads of windows over places whose own spreads are ``back``, for both axes."""
    spreads = []
    for (starts, weights), earlier in zip(windows, back, strict=True):
        count, length = weights.shape
        weights = weights + 1e-300 * np.ones(1)  # a prior can leave a window no weight
        shares = weights / weights.sum(axis=1, keepdims=True)
        places = (starts[:, None] + np.arange(length)).ravel()
        entries = shares.ravel(), places, np.arange(count + 1) * length
        spreads.append(sparse.csr_array(entries, (count, earlier.shape[0])) @ earlier)
    return spreads
