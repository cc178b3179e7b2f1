"""Any two-stage hash network, at any shape, from PyTorch's convolutions and two ways to count."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from torch.nn import functional

from harness import Peers

_FORMATS = {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}
# The responses of a batch stay in the cache.
_BATCH_VALUES = 2**21
_MOST_DENSE_VALUES = 2**26


def as_planes(X: np.ndarray, layout: torch.memory_format = torch.preserve_format) -> torch.Tensor:
    pixels = torch.from_numpy(X if min(X.strides) >= 0 else X.copy())
    return pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=layout)


def _batches(X: np.ndarray, values_a_pixel: int) -> Iterator[slice]:
    step = max(1, _BATCH_VALUES // (values_a_pixel * X.shape[1] * X.shape[2]))
    return (slice(start, start + step) for start in range(0, len(X), step))


def correlations(X: np.ndarray, filters: np.ndarray) -> Peers:
    def run(layout: torch.memory_format, whole: bool) -> np.ndarray:
        weights = torch.from_numpy(filters)
        if whole:
            return functional.conv2d(as_planes(X, layout), weights, padding="same").numpy()
        out = np.empty((len(X), len(filters), *X.shape[1:3]), np.float32)
        for rows in _batches(X, 4 * len(filters)):
            maps = functional.conv2d(as_planes(X[rows], layout), weights, padding="same")
            torch.from_numpy(out[rows]).copy_(maps)
        return out

    return {
        name + ", in batches" * (not whole): functools.partial(run, layout, whole)
        for (name, layout), whole in itertools.product(_FORMATS.items(), (True, False))
    }


class Encoder:
    """The second stage has one bank of ``bits`` filters, or one for each map."""

    def __init__(self, filters: list[np.ndarray], bits: int, layout: torch.memory_format) -> None:
        first, second = map(torch.from_numpy, filters)
        self.maps, self.bits, self.layout = len(first), bits, layout
        self.first = first.contiguous(memory_format=layout)
        self.second = second.repeat(self.maps * bits // len(second), 1, 1, 1)
        self.places = 2.0 ** torch.arange(bits - 1, -1, -1)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        (n, height, width), dtype = X.shape[:3], np.uint8 if self.bits <= 8 else np.uint16
        out = np.empty((n, self.maps, height, width), dtype)
        for rows in _batches(X, self.maps * self.bits):
            x = functional.conv2d(as_planes(X[rows], self.layout), self.first, padding="same")
            x = functional.conv2d(x, self.second, padding="same", groups=self.maps).gt_(0)
            if x.is_contiguous():
                codes = self.places @ x.view(-1, self.bits, height * width)
                out[rows] = codes.view(-1, self.maps, height, width).numpy()
            else:
                codes = x.permute(0, 2, 3, 1).reshape(-1, self.bits) @ self.places
                out[rows] = codes.view(-1, height, width, self.maps).permute(0, 3, 1, 2).numpy()
        return out


def encoders(X: np.ndarray, filters: list[np.ndarray]) -> Peers:
    return {
        name: functools.partial(Encoder(filters, len(filters[1]), layout), X)
        for name, layout in _FORMATS.items()
    }


class Counter:
    """Histograms over a ``grid``, or over half-overlapping blocks of an even ``block_size``."""

    def __init__(self, size: tuple[int, ...], bits: int, options: dict[str, Any]) -> None:
        self.bins, self.grid = 2**bits, options.get("grid")
        if self.grid:
            edges = [np.arange(self.grid + 1) * side // self.grid for side in size]
        else:
            self.step = options["block_size"] // 2
            edges = [np.arange(0, side + 1, self.step) for side in size]
        down, across = (np.repeat(np.arange(len(x) - 1), np.diff(x)) for x in edges)
        self.cells, self.covered = [len(x) - 1 for x in edges], (len(down), len(across))
        self.first_bins = (down[:, None] * self.cells[1] + across) * self.bins
        self.shares = 1 / np.outer(*map(np.diff, edges)).astype(np.float32)
        self.width = np.prod(np.subtract(self.cells, not self.grid)).item() * self.bins

    def scattered(self, codes: np.ndarray) -> np.ndarray:
        out = np.empty((len(codes), codes.shape[1] * self.width), np.float32)
        step = max(1, 2**19 // max(codes[0].size, out.shape[1]))
        for start in range(0, len(codes), step):
            own = codes[start : start + step, :, : self.covered[0], : self.covered[1]]
            bins = torch.from_numpy(own + self.first_bins).flatten(2)
            counts = torch.zeros(*bins.shape[:2], self.shares.size * self.bins)
            counts.scatter_add_(2, bins, torch.ones(()).expand(bins.shape))
            cells, to = (
                counts.view(-1, *self.cells, self.bins),
                torch.from_numpy(out[start:][:step]),
            )
            if self.grid:
                torch.mul(cells, torch.from_numpy(self.shares)[..., None], out=to.view(cells.shape))
            else:
                rows = cells[:, 1:] + cells[:, :-1]
                torch.add(rows[:, :, 1:], rows[:, :, :-1], out=to.view(rows[:, :, 1:].shape))
        return out

    def sorted(self, codes: np.ndarray) -> sparse.csr_matrix:
        """Long codes leave most bins empty, so runs of equal keys are counted instead."""
        if self.grid:
            keys = codes + self.first_bins.astype(np.int32)
        else:
            blocks = sliding_window_view(codes, (2 * self.step,) * 2, axis=(2, 3))
            blocks = blocks[:, :, :: self.step, :: self.step]
            firsts = np.arange(0, self.width, self.bins, dtype=np.int32)
            keys = blocks + firsts.reshape(*blocks.shape[2:4], 1, 1)
        keys = keys.reshape(*codes.shape[:2], -1)
        keys.sort(axis=2)
        keys = (keys + self.width * np.arange(codes.shape[1], dtype=np.int32)[:, None]).ravel()
        is_new, length = np.ones(len(keys), bool), len(keys) // len(codes)
        np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
        is_new[::length] = True
        starts = np.flatnonzero(is_new)
        counts, columns = np.diff(starts, append=len(keys)).astype(np.float32), keys[starts]
        if self.grid:
            counts *= self.shares.ravel()[columns % self.width // self.bins]
        rows = np.searchsorted(starts, np.arange(len(codes) + 1) * length)
        return sparse.csr_matrix((counts, columns, rows), (len(codes), codes.shape[1] * self.width))

    def ways(self, n_maps: int) -> dict[str, Callable[[np.ndarray], Any]]:
        dense = {"scatter_add": self.scattered} if n_maps * self.width < _MOST_DENSE_VALUES else {}
        return dense | ({"sort": self.sorted} if self.bins > 256 or not dense else {})


def counters(codes: np.ndarray, bits: int, options: dict[str, Any]) -> Peers:
    ways = Counter(codes.shape[2:], bits, options).ways(len(codes) * codes.shape[1])
    return {name: functools.partial(count, codes) for name, count in ways.items()}


def _view(flow: Any, X: np.ndarray) -> np.ndarray:
    if getattr(flow, "low_pass", None) is None:
        return X
    weights = torch.from_numpy(flow.low_pass).expand(X.shape[3], 1, -1, -1)
    smooth = functional.conv2d(as_planes(X), weights, padding="same", groups=X.shape[3])
    return smooth.permute(0, 2, 3, 1).numpy()


def transformers(net: Any, n: int) -> dict[str, Callable[[np.ndarray], Any]]:
    """Return the forms of a fitted network's ``transform``, for up to ``n`` images per call."""
    flows, bits = getattr(net, "flows_", [net]), net.n_filters[1]
    counter = Counter(net.image_size_, bits, net.get_params())

    def transform(encoders: list[Encoder], count: Any, X: np.ndarray) -> Any:
        parts = [encode(_view(x, X)) for x, encode in zip(flows, encoders, strict=True)]
        codes = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        for _ in range(getattr(net, "pool_size", 1) - 1):
            codes[..., :-1] |= codes[..., 1:].copy()
            codes[..., :-1, :] |= codes[..., 1:, :].copy()
        return count(codes)

    return {
        f"{name}, {way}": functools.partial(
            transform, [Encoder(flow.filters_, bits, layout) for flow in flows], count
        )
        for name, layout in _FORMATS.items()
        for way, count in counter.ways(n * len(flows) * net.n_filters[0]).items()
    }
