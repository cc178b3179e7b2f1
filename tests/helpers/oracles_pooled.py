"""Plain float64 NumPy versions of the pooled networks' kernels."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from sklearn.linear_model import Lasso

from oracles import correlate, patches, planes


def gaussian_window(length, cells, cell, reach=np.inf):
    spacing = length / cells
    size, centre = min(length, math.ceil(3 * spacing)), (cell + 0.5) / cells * length
    start = min(max(math.floor(centre - size / 2 + 0.5), 0), length - size)
    weights = np.zeros(length)
    inside = np.arange(start, start + size)
    weights[inside] = np.exp(-2 * ((inside + 0.5 - centre) / spacing) ** 2)
    weights[np.abs(np.arange(length) + 0.5 - centre) > reach * spacing + 1e-9] = 0
    return weights / weights.sum()


def pyramid_pool(maps, levels, pooling="mean", center_bias=None, reach=np.inf):
    maps, cells = np.asarray(maps, np.float64), []
    height, width = maps.shape[2:]
    for level in levels:
        rows, columns = np.broadcast_to(level, 2)
        for i, j in np.ndindex(rows, columns):
            y, x = i * (height // rows), j * (width // columns)
            inside = maps[..., y : y + math.ceil(height / rows), x : x + math.ceil(width / columns)]
            if pooling == "gaussian":
                cell = (
                    maps
                    @ gaussian_window(width, columns, j, reach)
                    @ gaussian_window(height, rows, i, reach)
                )
            else:
                cell = getattr(inside, pooling)(axis=(2, 3))
            if center_bias:
                squared = ((i + 0.5) / rows - 0.5) ** 2 + ((j + 0.5) / columns - 0.5) ** 2
                cell = cell * np.exp(-squared / (2 * center_bias**2))
            cells.append(cell)
    return np.stack(cells, axis=-1)


def local_contrast_normalize(maps, window=9):
    maps = np.asarray(maps, np.float64)
    offsets = np.arange(window) - window // 2
    gaussian = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * (window / 4) ** 2))
    weights = np.broadcast_to(gaussian, (1, maps.shape[1], window, window))
    inside = correlate(np.ones_like(maps[:1]), weights)
    centred = maps - correlate(maps, weights) / inside
    deviation = np.sqrt(correlate(centred**2, weights) / inside)
    divisor = np.maximum(deviation, deviation.mean(axis=(1, 2, 3), keepdims=True))
    return centred / np.where(divisor > 1e-12, divisor, np.inf)


def resize(image, size):
    for axis, new in enumerate(size):
        old = image.shape[axis]
        distances = np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new
        weights = np.maximum(1 - np.abs(distances) / max(old / new, 1), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        image = np.moveaxis(np.tensordot(weights, image, (1, axis)), 0, axis)
    return image


def lab(rgb):
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    x = linear @ [0.412453, 0.357580, 0.180423] / 0.950456
    y = linear @ [0.212671, 0.715160, 0.072169]
    z = linear @ [0.019334, 0.119193, 0.950227] / 1.088754
    x, y, z = (np.where(t > 0.008856, np.cbrt(t), 7.787 * t + 16 / 116) for t in (x, y, z))
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def saliency(image, neighbours=64):
    """Of one (H, W, channels) image that is not constant."""

    def scaled(shape, scale):
        return [max(1, math.floor(side * scale + 0.5)) for side in shape[:2]]

    image, shape = np.asarray(image, np.float64), image.shape[:2]
    black = min(image.min(), 0)
    image = resize((image - black) / (image.max() - black), scaled(shape, min(1, 250 / max(shape))))
    image = lab(image) if image.shape[2] == 3 else image
    image = image / np.linalg.norm(np.ptp(image, axis=(0, 1)))
    total = 0
    for scale in (1, 0.8, 0.5, 0.3):
        size = scaled(image.shape, scale)
        padded = np.pad(resize(image, size), [(3, 3), (3, 3), (0, 0)], mode="edge")
        rows = patches(planes(padded[None]), (7, 7)).reshape(math.prod(size), -1)
        places = np.indices(size).reshape(2, -1).T / max(size)
        differences = cdist(rows, rows) / 7 / (1 + 3 * cdist(places, places))
        nearest = np.sort(differences, axis=1)[:, 1 : neighbours + 1]
        mean = nearest.sum(axis=1) / max(nearest.shape[1], 1)
        total = total + resize(1 - np.exp(-mean).reshape(size), image.shape[:2])
    return resize(total / 4, shape)


def code(z, atoms, coding, alpha=0.0, biases=0.0, neighbours=5):
    """Code whitened patches, one per row."""
    responses, distances = z @ atoms.T + biases, cdist(z, atoms)
    if coding == "rectifier":
        return np.where(responses > 0, responses, 0.01 * responses)
    if coding == "soft_threshold":
        return np.maximum(np.hstack([responses, -responses]) - alpha, 0)
    if coding == "cosine":
        norms = np.linalg.norm(z, axis=1, keepdims=True)
        return norms * np.hstack([np.cos(responses / norms), np.sin(responses / norms)])
    if coding == "triangle":
        return np.maximum(distances.mean(axis=1, keepdims=True) - distances, 0)
    if coding == "vq":
        return np.eye(len(atoms))[distances.argmin(axis=1)]
    if coding == "sparse":
        model = Lasso(alpha / z.shape[1], fit_intercept=False, tol=1e-9, max_iter=100_000)
        return np.abs(model.fit(atoms.T, z.T).coef_).reshape(len(z), -1)
    codes = np.zeros_like(responses)
    for row, patch, nearest in zip(codes, z, np.argsort(distances)[:, :neighbours], strict=True):
        gram = (atoms[nearest] - patch) @ (atoms[nearest] - patch).T
        ones = np.ones(len(gram))
        weights = np.linalg.solve(gram + np.diag(alpha * gram.trace() * ones), ones)
        row[nearest] = weights / weights.sum()
    return codes


def resample(X, size):
    """Each new pixel is the mean under its footprint, or under one old pixel if that is larger."""
    for axis, count in enumerate(size, 1):
        length = X.shape[axis]
        half, centres = (
            max(length / count, 1) / 2,
            (np.arange(count)[:, None] + 0.5) * length / count,
        )
        ends = np.clip(
            [np.arange(length), np.arange(length) + 1],
            centres[:, None] - half,
            centres[:, None] + half,
        )
        covered = ends[:, 1] - ends[:, 0]
        X = np.moveaxis(
            np.tensordot(covered / covered.sum(axis=1, keepdims=True), X, (1, axis)), 0, axis
        )
    return X


def features(net, X, coding, alpha=0.0):
    """What a fitted network's `transform` should give, from its dictionaries."""
    X = np.asarray(X, np.float64)
    if net.resolution:
        X = resample(
            X,
            np.round(
                np.array(X.shape[1:3]) * net.resolution / np.sqrt(X.shape[1] * X.shape[2])
            ).astype(int),
        )
    views = [X, np.flip(X, 2), np.flip(X, 1), np.flip(X, (1, 2))]
    views += [np.rot90(x, axes=(1, 2)) for x in views]
    views = views[: {None: 1, "mirror": 2, "flips": 4, "square": 8}[net.symmetry]]
    pooled = np.mean([pooled_codes(net, x, coding, alpha) for x in views], axis=0)
    if getattr(net, "matrix_log", False):
        pooled = matrix_logs(pooled, net.second_order)
        pooled = np.sign(pooled) * np.sqrt(np.abs(pooled)) if net.sqrt else pooled
    if net.norm == "standard":
        return (pooled - net.model_.standard[0]) / net.model_.standard[1]
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True) if net.norm else pooled


def matrix_logs(rows, order):
    """From the eigenvalues, which the kernel never computes."""
    first, second = np.triu_indices(order)
    moments = np.zeros((rows.size // len(first), order, order))
    moments[:, first, second] = rows.reshape(len(moments), -1)
    values, vectors = np.linalg.eigh(moments, "U")
    logs = sum(1 - (1 - values / values.sum(axis=1, keepdims=True)) ** 2**k for k in range(7))
    logs = vectors * (logs - logs.mean(axis=1, keepdims=True))[:, None] @ vectors.mT
    return (logs[:, first, second] / np.where(first == second, 2**0.5, 1)).reshape(len(rows), -1)


def pooled_codes(net, X, coding, alpha):
    def root(values):
        return np.sign(values) * np.sqrt(np.abs(values)) if net.sqrt else values

    maps, stride = planes(X), np.broadcast_to(net.stride, 2)
    for depth, dictionary in enumerate(net.dictionaries_):
        if depth:
            grid = -(-np.array(maps.shape[2:]) // net.subsample)
            maps, stride = root(pyramid_pool(maps, [grid], "gaussian")), (1, 1)
            if net.n_components:
                projection = net.projections_[depth - 1]
                maps = projection[:, :-1] @ maps + projection[:, -1:]
            maps = maps.reshape(len(maps), -1, *grid)
        windows = patches(maps, dictionary.shape[2:])[:, :: stride[0], :: stride[1]]
        x = windows.reshape(-1, dictionary[0].size)
        if net.second_order and depth + 1 == len(net.dictionaries_):
            z = x @ net.filters_[-1].reshape(net.second_order, -1).T + net.biases_[-1]
            first, second = np.triu_indices(net.second_order)
            products = planes((z[:, first] * z[:, second]).reshape(*windows.shape[:3], -1))
            pooled = pyramid_pool(products, net.pyramid, net.pooling, net.center_bias, reach=1.25)
            pooled = pooled if net.matrix_log else root(pooled)
            return pooled.transpose(0, 2, 1).reshape(len(X), -1)
        if net.normalize_patches:
            x = x - x.mean(axis=1, keepdims=True)
            x = x / np.sqrt(x.var(axis=1, keepdims=True) + net.contrast_floors_[depth])
        matrix, offset = net.whitenings_[depth][:, :-1], net.whitenings_[depth][:, -1]
        atoms = dictionary.reshape(len(dictionary), -1).astype(np.float64)
        biases = net.biases_[depth] - atoms @ offset if coding == "rectifier" else 0
        codes = code(x @ matrix.T + offset, atoms, coding, alpha, biases)
        maps = planes(codes.reshape(*windows.shape[:3], -1))
        if getattr(net, "lcn_window", None):
            maps = local_contrast_normalize(maps, net.lcn_window)
    return root(pyramid_pool(maps, net.pyramid, net.pooling, net.center_bias)).reshape(len(X), -1)


def autoencoder_loss(encoder, decoder, bias, noisy, clean, weight_decay, sparsity, weight):
    inputs = noisy @ encoder[:, :-1].T + encoder[:, -1]
    hidden = np.where(inputs > 0, inputs, 0.01 * inputs)
    error = np.sum((hidden @ decoder + bias - clean) ** 2) / (2 * len(clean))
    decay = weight_decay / 2 * (np.sum(encoder[:, :-1] ** 2) + np.sum(decoder**2))
    divergence = 0
    for mean in hidden.mean(axis=0):
        at = min(max(mean, sparsity / 5), 1 - (1 - sparsity) / 5)
        divergence += rel_entr(sparsity, at) + rel_entr(1 - sparsity, 1 - at)
        divergence += (mean - at) * ((1 - sparsity) / (1 - at) - sparsity / at)
        divergence += (mean - at) ** 2 / 2 * ((1 - sparsity) / (1 - at) ** 2 + sparsity / at**2)
    return error + decay + weight * divergence
