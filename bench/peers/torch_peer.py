"""The hash network in PyTorch and ONNX Runtime, in each form that might be the fastest."""

from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

import shallowfast as sf


class TorchHashNet:
    """A two-stage network with odd square filters and half-overlapping square blocks."""

    def __init__(self, net: sf.PCANet, batch: int, channels_last: bool) -> None:
        self.batch = batch
        self.format = torch.channels_last if channels_last else torch.contiguous_format
        first, second = (torch.tensor(filters) for filters in net.filters_)
        self.maps, self.bits, self.padding = len(first), len(second), first.shape[-1] // 2
        self.first = first.contiguous(memory_format=self.format)
        self.second = second.repeat(self.maps, 1, 1, 1).contiguous(memory_format=self.format)
        self.places = 2.0 ** torch.arange(self.bits - 1, -1, -1)
        self.bins, self.step = 2**self.bits, net.block_size // 2
        self.cells = net.image_size_[0] // self.step
        cell = torch.arange(net.image_size_[0]) // self.step
        self.first_bins = (cell[:, None] * self.cells + cell) * self.bins
        self.width = self.maps * (self.cells - 1) ** 2 * self.bins

    def _batches(self, X: np.ndarray) -> Iterator[tuple[slice, torch.Tensor]]:
        """Yield each batch's rows and codes."""
        for start in range(0, len(X), self.batch):
            rows = slice(start, start + self.batch)
            x = (
                torch.from_numpy(X[rows])
                .permute(0, 3, 1, 2)
                .to(torch.float32, memory_format=self.format)
            )
            x = functional.conv2d(x, self.first, padding=self.padding)
            x = functional.conv2d(x, self.second, padding=self.padding, groups=self.maps).gt_(0)
            n, _, height, width = x.shape
            if self.format == torch.channels_last:
                codes = x.permute(0, 2, 3, 1).reshape(-1, self.bits) @ self.places
                yield rows, codes.view(n, height, width, -1).permute(0, 3, 1, 2)
            else:
                codes = self.places @ x.view(-1, self.bits, height * width)
                yield rows, codes.view(n, -1, height, width)

    def _bins(self, codes: torch.Tensor) -> torch.Tensor:
        return (
            codes.to(torch.int64, memory_format=torch.contiguous_format).add_(self.first_bins)
        ).flatten(2)

    def _cell_counts(self, codes: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        bins = self._bins(codes)
        counts = torch.zeros(len(bins), self.maps, self.cells**2 * self.bins, dtype=dtype)
        counts.scatter_add_(2, bins, torch.ones((), dtype=dtype).expand(bins.shape))
        return counts.view(len(bins), self.maps, self.cells, self.cells, self.bins)

    def _block_counts(self, codes: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        """Count in bytes, which is a quarter of the memory traffic, and widen into ``out``."""
        cells = self._cell_counts(codes, torch.uint8)
        rows = cells[:, :, 1:] + cells[:, :, :-1]
        return out.copy_((rows[:, :, :, 1:] + rows[:, :, :, :-1]).flatten(1))

    @torch.inference_mode()
    def encode(self, X: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), self.maps, *X.shape[1:3]), np.uint8)
        for rows, codes in self._batches(X):
            torch.from_numpy(out[rows]).copy_(codes)
        return out

    @torch.inference_mode()
    def transform(self, X: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), self.width), np.float32)  # NumPy asks for huge pages
        for rows, codes in self._batches(X):
            self._block_counts(codes, torch.from_numpy(out[rows]))
        return out

    def linear_scorer(self, model: sf.ShallowClassifier) -> Callable[[np.ndarray], np.ndarray]:
        """Return the histograms followed by a linear layer, which takes 32 images at a time."""
        weights = torch.from_numpy(np.ascontiguousarray(model.coef_))
        bias = torch.from_numpy(model.intercept_).float()
        features = torch.from_numpy(np.empty((32, self.width), np.float32))

        @torch.inference_mode()
        def score(X: np.ndarray) -> np.ndarray:
            scores = []
            for start in range(0, len(X), len(features)):
                part = X[start : start + len(features)]
                held = features[: len(part)]
                for rows, codes in self._batches(part):
                    self._block_counts(codes, held[rows])
                scores.append(functional.linear(held, weights, bias))
            return torch.cat(scores).numpy()

        return score

    def table_scorer(self, model: sf.ShallowClassifier) -> Callable[[np.ndarray], np.ndarray]:
        """Return our own shortcut: `embedding_bag` on weights folded into a table a cell."""
        classes, blocks = len(model.intercept_), self.cells - 1
        weights = torch.from_numpy(model.coef_.T.copy()).view(self.maps, blocks, blocks, -1)
        weights = functional.pad(weights, (0, 0, 1, 1, 1, 1))
        weights = weights[:, 1:] + weights[:, :-1]
        tables = (weights[:, :, 1:] + weights[:, :, :-1]).reshape(self.maps, -1, classes)
        bias, first_bins = torch.from_numpy(model.intercept_).float(), self.first_bins.int()

        @torch.inference_mode()
        def score(X: np.ndarray) -> np.ndarray:
            # Map by map over all the images, so that one table stays in the cache.
            codes = torch.from_numpy(self.encode(X))
            sums = (
                functional.embedding_bag((codes[:, i] + first_bins).flatten(1), table, mode="sum")
                for i, table in enumerate(tables)
            )
            return sum(sums, bias).numpy()

        return score


class OnnxHashNet(TorchHashNet):
    """The codes come from ONNX Runtime, which runs the second stage by groups or as a batch."""

    def __init__(self, net: sf.PCANet, batch: int, grouped: bool) -> None:
        super().__init__(net, batch, False)
        height, width = net.image_size_
        pads, groups = [self.padding] * 4, self.maps if grouped else 1
        constants = {
            "first": net.filters_[0],
            "second": np.tile(net.filters_[1], (groups, 1, 1, 1)),
            "maps_shape": np.array([-1, groups, height, width]),
            "bits_shape": np.array([-1, self.bits, height * width]),
            "zero": np.float32(0),
            "places": self.places.numpy()[None],
        }
        nodes = [
            helper.make_node("Conv", ["x", "first"], ["a"], pads=pads),
            helper.make_node("Reshape", ["a", "maps_shape"], ["b"]),
            helper.make_node("Conv", ["b", "second"], ["c"], pads=pads, group=groups),
            helper.make_node("Greater", ["c", "zero"], ["d"]),
            helper.make_node("Cast", ["d"], ["e"], to=TensorProto.FLOAT),
            helper.make_node("Reshape", ["e", "bits_shape"], ["f"]),
            helper.make_node("MatMul", ["places", "f"], ["codes"]),
        ]
        x = helper.make_tensor_value_info(
            "x", TensorProto.FLOAT, [None, net.n_channels_, height, width]
        )
        codes = helper.make_tensor_value_info("codes", TensorProto.FLOAT, None)
        tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
        graph = helper.make_graph(nodes, "codes", [x], [codes], tensors)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its idle threads would spin against PyTorch's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def _batches(self, X: np.ndarray) -> Iterator[tuple[slice, torch.Tensor]]:
        for start in range(0, len(X), self.batch):
            x = X[start : start + self.batch].transpose(0, 3, 1, 2).astype(np.float32, order="C")
            (codes,) = self.session.run(None, {"x": x})
            yield (
                slice(start, start + self.batch),
                torch.from_numpy(codes).view(len(x), -1, *x.shape[2:]),
            )


def variants(net: sf.PCANet) -> dict[str, TorchHashNet]:
    return {
        f"PyTorch, batches of {batch}{', channels last' * last}": TorchHashNet(net, batch, last)
        for batch in (2, 4, 8, 16, 32)
        for last in (False, True)
    } | {
        f"ONNX Runtime, batches of {batch}{', grouped' * grouped}": OnnxHashNet(net, batch, grouped)
        for batch in (2, 8)
        for grouped in (False, True)
    }
