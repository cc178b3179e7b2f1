"""A pooled network's features at each position, and where in the image they lie."""

from typing import NamedTuple

import numpy as np

from shallowfast._data.windows import Windows
from shallowfast._support.memory import require_memory
from shallowfast.models._geometry import SYMMETRIES
from shallowfast.models._pooled import PooledModel, forward, prepare

_VALUES_PER_BAND = 2**22


class FeatureMaps(NamedTuple):
    """Features on a grid. Each pair is (down, across), in pixels; pixel i spans [i, i + 1)."""

    values: np.ndarray  # float32 (images, rows, columns, features)
    offset: tuple[float, float]  # the centre of the first position
    stride: tuple[float, float]  # from one position to the next
    reach: tuple[float, float]  # the side of the area that a position sees


def feature_maps(
    model: PooledModel, pixels: np.ndarray, cell_size: int, threads: int
) -> FeatureMaps:
    """Pool the last layer's maps of ``(n, H, W, channels)`` in squares of ``cell_size``."""
    geometry, layer = model.geometry, model.layers[-1]
    size = geometry.input_size(*pixels.shape[1:3])
    *earlier, last = geometry.windows(*size)
    if cell_size > min(last.map_size):
        raise ValueError(f"cell_size is {cell_size}, but the maps are only {last.map_size}.")
    rows, columns = (side // cell_size for side in last.map_size)
    shape = len(pixels), rows, columns, layer.cell_width
    require_memory(4 * np.prod(shape, dtype=float), "The maps", "Pass a larger cell_size.")
    values, is_max = np.empty(shape, np.float32), model.pooling == "max"
    # The contrast normalisation is of a whole image, which then cannot be cut into bands.
    band = rows if layer.coding.contrast_window else _VALUES_PER_BAND // values[0, 0].size + 1

    def cells(count: int) -> Windows:
        weights = np.full((count, cell_size), 1 if is_max else 1 / cell_size, np.float32)
        return Windows(np.arange(count) * cell_size, weights)

    for image, out in zip(pixels, values, strict=True):
        resampled = prepare(geometry, image[None], model.normalize_exposure, threads)
        maps = forward(geometry, model.layers[:-1], resampled, SYMMETRIES[None], threads)[0][0]
        for top in range(0, rows, band):
            part, step = out[top : top + band], layer.stride[0] * cell_size
            height = len(part) * step - layer.stride[0] + layer.filters.shape[2]
            inputs = maps if band >= rows else maps[:, top * step :][:, :height]
            views = [(inputs, [(cells(len(part)), cells(columns))])]
            pooled = np.empty((1, part.size), np.float32)
            layer.pool(views, pooled, threads, takes_maximum=is_max)
            if layer.second_order:
                part[:] = pooled.reshape(part.shape)
            else:
                part[:] = pooled.reshape(-1, len(part), columns).transpose(1, 2, 0)

    stride = np.divide(pixels.shape[1:3], size)
    offset, reach = stride / 2, stride.copy()
    # Each pooling's distance between windows, and their length.
    poolings = [
        (np.divide(x.map_size, x.grid), [axis.weights.shape[1] for axis in x.levels[0]])
        for x in earlier
    ] + [(cell_size, cell_size)]
    for own, (spacing, length) in zip(model.layers, poolings, strict=True):
        span = np.subtract(own.filters.shape[2:], 1) * stride
        stride = stride * own.stride
        offset += (span + (spacing - 1) * stride) / 2
        reach += span + np.subtract(length, 1) * stride
        stride = stride * spacing
    return FeatureMaps(values, *(tuple(x.tolist()) for x in (offset, stride, reach)))
