"""Plain float64 NumPy versions of the pooled networks' kernels."""

import math

import numpy as np


def gaussian_window(length, cells, cell):
    spacing = length / cells
    size, centre = min(length, math.ceil(3 * spacing)), (cell + 0.5) / cells * length
    start = min(max(math.floor(centre - size / 2 + 0.5), 0), length - size)
    weights = np.zeros(length)
    inside = np.arange(start, start + size)
    weights[inside] = np.exp(-2 * ((inside + 0.5 - centre) / spacing) ** 2)
    return weights / weights.sum()


def pyramid_pool(maps, levels, pooling="mean", center_bias=None):
    maps, cells = np.asarray(maps, np.float64), []
    height, width = maps.shape[2:]
    for level in levels:
        rows, columns = np.broadcast_to(level, 2)
        for i, j in np.ndindex(rows, columns):
            y, x = i * (height // rows), j * (width // columns)
            inside = maps[..., y : y + math.ceil(height / rows), x : x + math.ceil(width / columns)]
            if pooling == "gaussian":
                cell = maps @ gaussian_window(width, columns, j) @ gaussian_window(height, rows, i)
            else:
                cell = getattr(inside, pooling)(axis=(2, 3))
            if center_bias:
                squared = ((i + 0.5) / rows - 0.5) ** 2 + ((j + 0.5) / columns - 0.5) ** 2
                cell = cell * np.exp(-squared / (2 * center_bias**2))
            cells.append(cell)
    return np.stack(cells, axis=-1)
