"""The second-order networks that AutoClassifier chooses among, in PyTorch."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from shallowfast._data.windows import Level, grid_level
from shallowfast.models import SYMMETRIES

_PIXELS_PER_BATCH = 2**15


def _pool(maps: torch.Tensor, level: Level) -> torch.Tensor:
    matrices = []
    for (starts, weights), length in zip(level, maps.shape[2:], strict=True):
        matrix = np.zeros((len(starts), length), np.float32)
        np.put_along_axis(matrix, starts[:, None] + np.arange(weights.shape[1]), weights, 1)
        matrices.append(torch.from_numpy(matrix))
    return matrices[0] @ maps @ matrices[1].T


def _pool_products(maps: torch.Tensor, level: Level) -> torch.Tensor:
    rows, columns = torch.triu_indices(maps.shape[1], maps.shape[1])
    cells = []
    for top, down in zip(*level[0], strict=True):
        for left, across in zip(*level[1], strict=True):
            values = maps[:, :, top : top + len(down), left : left + len(across)].flatten(2)
            weighted = values * torch.from_numpy(np.outer(down, across).ravel())
            cells.append((weighted @ values.mT)[:, rows, columns])
    return torch.cat(cells, 1)


def _codes(layer: Any, pixels: torch.Tensor) -> torch.Tensor:
    """Patches are never gathered: their normalisation is a gain on a convolution's responses."""
    filters, biases = torch.tensor(layer.filters), torch.tensor(layer.biases)
    if not layer.contrast_floor:
        responses = functional.conv2d(pixels, filters, biases, layer.stride)
    else:
        pixels = pixels - pixels.mean((1, 2, 3), True)
        powers = torch.stack([pixels.mean(1), pixels.square().mean(1)], 1)
        mean, square = functional.avg_pool2d(powers, filters.shape[2:], layer.stride).split(1, 1)
        gains = ((square - mean.square()).clamp_(min=0) + layer.contrast_floor).rsqrt_()
        filters -= filters.mean((1, 2, 3), True)
        responses = functional.conv2d(pixels, filters, None, layer.stride)
        responses = torch.addcmul(biases[:, None, None], responses, gains)
    if layer.coding.name == "linear":
        return responses
    assert layer.coding.name == "soft_threshold", f"this peer has no {layer.coding.name} coding"
    return torch.cat([responses, -responses], 1).sub_(layer.coding.parameter).relu_()


def _root(layer: Any, values: torch.Tensor) -> torch.Tensor:
    return values.abs().sqrt_().copysign_(values) if layer.takes_root else values


def _view_features(model: Any, maps: torch.Tensor) -> torch.Tensor:
    *earlier, (last, pyramid) = zip(
        model.layers, model.geometry.windows(*maps.shape[2:]), strict=True
    )
    for layer, windows in earlier:
        maps = _root(layer, _pool(_codes(layer, maps), windows.levels[0]))
        if layer.projection is not None:
            affine = torch.tensor(layer.projection)
            maps = functional.conv2d(maps, affine[:, :-1, None, None], affine[:, -1])
    maps = _codes(last, maps)
    if model.pooling == "max":
        return _root(last, maps.amax((2, 3)))
    products = torch.cat([_pool_products(maps, x) for x in pyramid.levels], 1)
    return products if last.matrix_log else _root(last, products)


def _matrix_logs(layer: Any, products: torch.Tensor) -> torch.Tensor:
    rows, columns = torch.triu_indices(layer.n_maps, layer.n_maps)
    pairs, identity = products.reshape(-1, len(rows)), torch.eye(layer.n_maps)
    moments = torch.empty(len(pairs), *identity.shape)
    moments[:, rows, columns] = moments[:, columns, rows] = pairs
    total = power = identity - moments / moments.diagonal(0, 1, 2).sum(1)[:, None, None]
    for _ in range(layer.LOG_SQUARINGS):
        power = power @ power
        total = total + power
    diagonal = total.diagonal(0, 1, 2)
    diagonal.sub_(diagonal.mean(1, True)).mul_(0.5**0.5)
    return _root(layer, -total[:, rows, columns].reshape(products.shape))


def features(net: Any, X: np.ndarray) -> np.ndarray:
    """Return the ``transform`` of a fitted second-order network with unit-length features."""
    model, rows = net.model_, []
    size = model.geometry.input_size(*X.shape[1:3])
    step = max(1, _PIXELS_PER_BATCH // (size[0] * size[1]))
    for start in range(0, len(X), step):
        pixels = torch.from_numpy(X[start : start + step].astype(np.float32, "C"))
        pixels = pixels.permute(0, 3, 1, 2)
        if size != X.shape[1:3]:
            pixels = _pool(pixels, grid_level(X.shape[1:3], size, "area"))
        if model.normalize_exposure:
            pixels = pixels * (pixels.square().mean((1, 2, 3), True) + 1e-36).rsqrt()
        total = 0
        for view in SYMMETRIES[model.symmetry]:
            seen = pixels.flip([2] * (view.down < 0) + [3] * (view.across < 0))
            total = total + _view_features(model, seen.mT if view.transposed else seen)
        if model.layers[-1].matrix_log:
            total = _matrix_logs(model.layers[-1], total)
        rows.append(functional.normalize(total))
    return torch.cat(rows).numpy()
