"""The pooled networks' steps in PyTorch, OpenCV and NumPy, with the shortcuts that ours take.

Each peer runs whole images on a thread each, or lets its library share one image out.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits
from torch.nn import functional

import shallowfast as sf
from harness import Peers
from shallowfast._data.images import Images
from shallowfast._data.sampling import sample_patches
from shallowfast._support.blas import serial_blas
from shallowfast.features.pooled._autoencoder import (
    SLOPE,
    Objective,
    Penalties,
    guarded_divergence,
    minimise,
)
from shallowfast.features.pooled._statistics import normalize, whitening_of
from shallowfast.models import whiten
from shallowfast.ops._saliency import SCALES, _colours, _resize, _scaled


def _run(task: Callable[[Any], Any], items: Iterable[Any], threads: int, outer: bool) -> list[Any]:
    def set_threads(count: int) -> None:
        torch.set_num_threads(count)
        cv2.setNumThreads(count)

    if not outer:
        set_threads(threads)
        return [task(item) for item in items]
    with ThreadPoolExecutor(threads, initializer=set_threads, initargs=(1,)) as pool:
        return list(pool.map(task, items))


def _sharings(threads: int, items: int) -> tuple[bool, ...]:
    return (True, False) if min(threads, items) > 1 else (False,)


def _gaussian(window: int = 9) -> np.ndarray:
    return cv2.getGaussianKernel(window, window / 4, cv2.CV_32F)


@functools.cache
def _blur_matrix(length: int) -> torch.Tensor:
    matrix = cv2.filter2D(np.eye(length, dtype=np.float32), -1, _gaussian(), borderType=0)
    return torch.from_numpy(matrix / matrix.sum(axis=1, keepdims=True))


def _blur(planes: torch.Tensor) -> torch.Tensor:
    return _blur_matrix(planes.shape[-2]) @ planes @ _blur_matrix(planes.shape[-1]).T


def _gains(energies: torch.Tensor) -> torch.Tensor:
    deviations = _blur(energies).clamp_(min=0).sqrt_()
    return deviations.clamp_(min=deviations.mean((-2, -1), keepdim=True)).reciprocal_()


def pooling_matrix(size: tuple[int, int], levels: Any, center_bias: float | None) -> torch.Tensor:
    """Return mean pooling as ``(cells, pixels)``."""
    cells = []
    for level in levels:
        for i, j in np.ndindex(level, level):
            cell, (h, w) = np.zeros(size, np.float32), (math.ceil(side / level) for side in size)
            squared = ((i + 0.5) / level - 0.5) ** 2 + ((j + 0.5) / level - 0.5) ** 2
            prior = math.exp(-squared / (2 * center_bias**2)) if center_bias else 1
            cell[i * (size[0] // level) :, j * (size[1] // level) :][:h, :w] = prior / (h * w)
            cells.append(cell.ravel())
    return torch.from_numpy(np.array(cells))


class TorchNetwork:
    """One layer of CDSAE, CosineCKN or KMeansNet with the triangle coding, on square images."""

    def __init__(self, net: Any, side: int, onednn: bool) -> None:
        self.net, self.onednn, self.size = net, onednn, net.filters_[0].shape[-1]
        self.side = side - self.size + 1
        # Patches are gathered with their channels last, which copies longer runs.
        order = np.arange(net.filters_[0][0].size).reshape(-1, self.size, self.size)
        order = order.transpose(1, 2, 0).ravel()
        self.filters = torch.from_numpy(net.filters_[0]).flatten(1)[:, order].contiguous()
        self.biases = torch.from_numpy(net.biases_[0])
        self.whitening = torch.from_numpy(net.whitenings_[0][:, order].copy())
        self.offset = torch.from_numpy(net.whitenings_[0][:, -1].copy())
        self.packed = torch.ops.mkldnn._reorder_linear_weight(self.filters, 1024)
        self.pooling = pooling_matrix((self.side, self.side), net.pyramid, net.center_bias)

    def _patches(self, image: np.ndarray) -> torch.Tensor:
        windows = (
            torch.from_numpy(np.ascontiguousarray(image, np.float32))
            .unfold(0, self.size, 1)
            .unfold(1, self.size, 1)
        )
        rows = windows.permute(0, 1, 3, 4, 2).reshape(self.side**2, -1)
        if not self.net.normalize_patches:
            return rows
        return functional.layer_norm(rows, rows.shape[1:], eps=self.net.contrast_floors_[0])

    def _responses(self, rows: torch.Tensor, rectified: bool) -> torch.Tensor:
        if self.onednn:
            fused = ("leaky_relu", [SLOPE]) if rectified else ("none", [])
            return torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.biases, *fused, "")
        responses = functional.linear(rows, self.filters, self.biases)
        return functional.leaky_relu_(responses, SLOPE) if rectified else responses

    def cdsae(self, image: np.ndarray) -> torch.Tensor:
        """The normalised maps are never made: their gains go into the pooling's weights."""
        bands, means, norms = [], [], []
        for rows in self._patches(image).split(1024):
            bands.append(self._responses(rows, True))
            means.append(bands[-1].mean(1))
            norms.append(torch.linalg.vector_norm(bands[-1], dim=1))
        mean, norm = (torch.cat(x).view(self.side, self.side) for x in (means, norms))
        local = _blur(mean)
        energies = norm.square_() / len(self.biases) + local * (local - 2 * mean)
        weights = self.pooling * _gains(energies).view(-1)
        pooled = -(weights @ local.view(-1, 1))
        for part, maps in zip(weights.split(1024, 1), bands, strict=True):
            pooled = torch.addmm(pooled, part, maps)
        return (pooled / torch.linalg.vector_norm(pooled)).T.reshape(-1)

    def triangle(self, image: np.ndarray) -> torch.Tensor:
        rows = self._patches(image)
        squares = functional.linear(rows, self.whitening, self.offset).square_().sum(1, True)
        distances = self._responses(rows, False).add_(squares).relu_().sqrt_()
        codes = distances.sub_(distances.mean(1, True)).clamp_(max=0)
        return self._standard((self.pooling @ codes).neg_())

    def cosine(self, image: np.ndarray) -> torch.Tensor:
        rows = self._patches(image)
        norms = torch.linalg.vector_norm(
            functional.linear(rows, self.whitening, self.offset), dim=1
        )
        angles, weights = self._responses(rows, False).div_(norms[:, None]), self.pooling * norms
        return self._standard(torch.cat([weights @ angles.cos(), weights @ angles.sin_()], 1))

    def _standard(self, cells: torch.Tensor) -> torch.Tensor:
        pooled = cells.T.reshape(-1).numpy()
        means, scales = self.net.model_.standard
        return torch.from_numpy((pooled - means) / scales)


def transforms(net: Any, X: np.ndarray, threads: int) -> Peers:
    def transform(task: Callable[[np.ndarray], torch.Tensor], outer: bool) -> np.ndarray:
        return torch.stack(_run(task, X, threads, outer)).numpy()

    peers = {}
    for onednn, outer in itertools.product((True, False), _sharings(threads, len(X))):
        peer = TorchNetwork(net, X.shape[1], onednn)
        task = {sf.CDSAE: peer.cdsae, sf.CosineCKN: peer.cosine}.get(type(net), peer.triangle)
        name = f"torch {'oneDNN' if onednn else 'BLAS'}{', one thread per image' * outer}"
        peers[name] = functools.partial(transform, task, outer)
    return peers


def contrast_normalisers(maps: np.ndarray, threads: int) -> Peers:
    gaussian = _gaussian()

    def blur(plane: np.ndarray) -> np.ndarray:
        return cv2.sepFilter2D(plane, -1, gaussian, gaussian, borderType=cv2.BORDER_CONSTANT)

    rescaling = 1 / blur(np.ones(maps.shape[2:], np.float32))
    column = torch.from_numpy(gaussian)[None, None]

    def torch_blur(planes: torch.Tensor) -> torch.Tensor:
        if max(planes.shape[2:]) <= 512:  # two matrix products beat two convolutions
            return _blur(planes)
        planes = functional.conv2d(planes, column, padding="same")
        return functional.conv2d(planes, column.mT, padding="same") * torch.from_numpy(rescaling)

    def with_torch(x: np.ndarray, out: np.ndarray) -> None:
        values, centred = torch.from_numpy(x), torch.from_numpy(out)
        torch.sub(values, torch_blur(values.mean(1, True)), out=centred)
        deviations = torch_blur(centred.square().mean(1, True)).sqrt_()
        centred.mul_(deviations.clamp_(min=deviations.mean((2, 3), True)).reciprocal_())

    def with_opencv(x: np.ndarray, out: np.ndarray) -> None:
        for values, centred in zip(x, out, strict=True):
            np.subtract(values, blur(values.mean(axis=0)) * rescaling, out=centred)
            energies = np.einsum("mij,mij->ij", centred, centred)
            deviations = cv2.sqrt(cv2.multiply(blur(energies), rescaling, scale=1 / len(values)))
            centred *= 1 / np.maximum(deviations, deviations.mean())

    def normalise(function: Callable[..., None], outer: bool) -> np.ndarray:
        out, step = np.empty(maps.shape, np.float32), max(1, 2**18 // maps[0].size)
        batches = [slice(start, start + step) for start in range(0, len(maps), step)]
        packed = functools.partial(np.ascontiguousarray, dtype=np.float32)
        _run(lambda rows: function(packed(maps[rows]), out[rows]), batches, threads, outer)
        return out

    return {
        name + ", one thread per image" * outer: functools.partial(normalise, function, outer)
        for name, function in (("torch", with_torch), ("OpenCV", with_opencv))
        for outer in _sharings(threads, len(maps))
    }


def pyramid_poolers(maps: np.ndarray, pooling: str) -> Peers:
    """For the levels (3, 2, 1)."""
    function = functional.avg_pool2d if pooling == "mean" else functional.max_pool2d
    size, matrix = np.array(maps.shape[2:]), pooling_matrix(maps.shape[2:], (3, 2, 1), None).T

    def floats() -> torch.Tensor:
        return torch.from_numpy(maps if min(maps.strides) >= 0 else maps.copy()).float()

    def by_windows() -> torch.Tensor:
        x = floats()
        levels = [
            function(x, (-(-size // k)).tolist(), (size // k).tolist())[..., :k, :k]
            for k in (3, 2, 1)
        ]
        return torch.cat([level.flatten(2) for level in levels], 2)

    by_product = {"torch matmul": lambda: floats().flatten(2) @ matrix}
    return {"torch pool2d": by_windows} | (by_product if pooling == "mean" else {})


def textbook_contrast(maps: np.ndarray, threads: int) -> np.ndarray:
    """The definition as it is written: two convolutions with a window over all maps."""
    torch.set_num_threads(threads)
    values = torch.from_numpy(maps)
    window = torch.from_numpy(_gaussian() @ _gaussian().T)[None, None]
    inside = functional.conv2d(torch.ones_like(values[:1, :1]), window, padding=4) * maps.shape[1]
    window = window.repeat(1, maps.shape[1], 1, 1)
    centred = values - functional.conv2d(values, window, padding=4) / inside
    deviations = (functional.conv2d(centred.square(), window, padding=4) / inside).sqrt_()
    return centred.div_(deviations.clamp_(min=deviations.mean((2, 3), True))).numpy()


@functools.cache
def _position_weights(height: int, width: int) -> np.ndarray:
    y, x = np.indices((height, width), np.float32).reshape(2, -1) / max(height, width)
    return (1 + 3 * np.hypot(y[:, None] - y, x[:, None] - x)) ** -2


def _nearest_distances(image: np.ndarray) -> np.ndarray:
    """Squared distances come from one product, in blocks of rows that stay in the cache."""
    padded = np.pad(image - image.mean(axis=(0, 1)), [(3, 3), (3, 3), (0, 0)], mode="edge")
    rows = sliding_window_view(padded, (7, 7), axis=(0, 1)).reshape(image[..., 0].size, -1)
    squares, ones = np.einsum("pk,pk->p", rows, rows)[:, None], np.ones_like(rows[:, :1])
    left, right = np.hstack([-2 * rows, squares, ones]), np.hstack([rows, ones, squares])
    weights, means = _position_weights(*image.shape[:2]), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), 256):
        block = left[start : start + 256] @ right.T
        block *= weights[start : start + 256]
        np.fill_diagonal(block[:, start:], np.inf)
        block.partition(63, axis=1)
        means[start : start + 256] = np.sqrt(np.abs(block[:, :64])).mean(axis=1) / 7
    return means.reshape(image.shape[:2])


def saliencies(X: np.ndarray, threads: int) -> Peers:
    """Colours and scales are prepared as ours are, which is in NumPy already."""

    def saliency(outer: bool) -> np.ndarray:
        colours, total = _colours(X), 0
        for scale in SCALES:
            images = _resize(colours, _scaled(X.shape[1:], scale)).transpose(2, 0, 1, 3)
            distances = np.stack(_run(_nearest_distances, images, threads, outer), axis=2)
            total -= _resize(np.expm1(-distances), X.shape[1:3])
        return total.transpose(2, 0, 1) / len(SCALES)

    return {
        "NumPy": functools.partial(saliency, False),
        "NumPy, one thread per image": functools.partial(
            threadpool_limits.wrap(1, "blas")(saliency), True
        ),
    }


@torch.enable_grad()
def train_autoencoder(
    noisy: np.ndarray,
    clean: np.ndarray,
    start: tuple[np.ndarray, ...],
    penalties: Penalties,
    target: float,
    threads: int,
    chunk: int,
    onednn: bool,
) -> float:
    """Run autograd and PyTorch's L-BFGS until the loss is at most ``target``, and return it."""
    torch.set_num_threads(threads)
    arrays = start[0][:, :-1], start[0][:, -1], start[1].T, start[2]
    leaves = [torch.tensor(x, dtype=torch.float32).contiguous().requires_grad_() for x in arrays]
    encoder, encoder_bias, decoder, decoder_bias = leaves
    chunks = list(zip(*(torch.from_numpy(x).split(chunk) for x in (noisy, clean)), strict=True))

    def linear(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        if onednn:  # a 1×1 convolution, which takes oneDNN's kernels in place of BLAS
            maps = x[None, :, None].permute(0, 3, 1, 2)
            return functional.conv2d(maps, weights[..., None, None], bias)[0, :, :, 0].T
        return functional.linear(x, weights, bias)

    def loss() -> float:
        optimiser.zero_grad()
        error, sums = 0, 0
        for x, wanted in chunks:
            hidden = functional.leaky_relu_(linear(x, encoder, encoder_bias), SLOPE)
            rebuilt = linear(hidden, decoder, decoder_bias)
            error = error + functional.mse_loss(rebuilt, wanted, reduction="sum")
            sums = sums + hidden.sum(0)
        means = sums / len(clean)
        divergence, slopes = guarded_divergence(means.detach().double().numpy(), penalties.sparsity)
        divergence = divergence + (means - means.detach()) @ torch.from_numpy(slopes).float()
        decay = penalties.weight_decay / 2 * (encoder.square().sum() + decoder.square().sum())
        total = error / (2 * len(clean)) + decay + penalties.sparsity_weight * divergence
        if total.item() <= target:
            raise StopIteration(total.item())
        total.backward()
        return total.item()

    optimiser = torch.optim.LBFGS(
        leaves, max_iter=1000, history_size=10, line_search_fn="strong_wolfe"
    )
    try:
        optimiser.step(loss)
    except StopIteration as reached:
        return reached.value
    return math.inf


def autoencoder_sides(
    X: np.ndarray, samples: int, size: int, units: int, threads: int
) -> tuple[Callable[[], float], Callable[[], Peers]]:
    """Return our training, and what makes the peers that go from the same start to its loss."""
    rng, penalties = np.random.default_rng(0), Penalties(0.003, 0.02, 5)
    clean = sample_patches(Images.of(X), (size, size), samples, rng).reshape(samples, -1)
    normalize(clean, 0.0025)
    whiten(clean, whitening_of(clean, 0.1, 1), 1)
    noisy = clean * (rng.random(clean.shape) < 0.5)
    make = functools.partial(Objective, noisy, clean, units, penalties, threads)
    start = make().start(rng)

    @serial_blas()
    def ours() -> float:
        return minimise(make(), start, sf.CDSAE().tol, 400, lambda: None).fun

    def peers() -> Peers:
        problem = noisy, clean, make().unpack(start), penalties, ours(), threads
        return {"torch oneDNN": functools.partial(train_autoencoder, *problem, 1024, True)}

    return ours, peers
