"""PatchCore (Roth et al. 2022) on layers 2 and 3 of a pretrained ResNet-18, tuned for a CPU."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from peers.rivals import ResNet18, standardized

_CORESET, _MAX_CANDIDATES, _PROJECTED_WIDTH = 4000, 2**16, 64
_STRIDE, _BLUR = 8, 4  # of the patches and of the map, in the network's pixels


class PatchCore:
    """Images are resized to about ``side``² pixels, and keep their aspect ratio."""

    def __init__(self, side: int = 256) -> None:
        self.side, self.network = side, ResNet18(torch.float32)

    def _patches(self, image: np.ndarray) -> torch.Tensor:
        zoom = self.side / math.sqrt(image.shape[0] * image.shape[1])
        size = [max(16 * round(x * zoom / 16), 16) for x in image.shape[:2]]
        x = torch.tensor(np.atleast_3d(image)[None]).permute(0, 3, 1, 2)
        x = standardized(functional.interpolate(x, size, mode="bilinear", antialias=True))
        layers = self.network.layers(x.contiguous(memory_format=torch.channels_last))
        fine, coarse = (functional.avg_pool2d(x, 3, 1, 1) for x in itertools.islice(layers, 1, 3))
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], dim=1)[0].permute(1, 2, 0)

    @torch.inference_mode()
    def fit(self, images: Sequence[np.ndarray]) -> "PatchCore":
        """Choose a greedy coreset among a sample of the patches, in a random projection."""
        torch.manual_seed(0)
        patches = torch.cat([self._patches(x).flatten(0, 1) for x in images])
        self.bank = patches[torch.randperm(len(patches))[:_MAX_CANDIDATES]]
        if len(self.bank) > _CORESET:
            rows = self.bank @ torch.randn(patches.shape[1], _PROJECTED_WIDTH)
            squares, chosen = rows.square().sum(dim=1), [0]
            gaps = torch.full_like(squares, math.inf)
            while len(chosen) < _CORESET:
                distances = torch.addmv(squares, rows, rows[chosen[-1]], alpha=-2)
                torch.minimum(gaps, distances.add_(squares[chosen[-1]]), out=gaps)
                chosen.append(int(gaps.numpy().argmax()))
            self.bank = self.bank[chosen]
        self.squares = self.bank.square().sum(dim=1)
        return self

    @torch.inference_mode()
    def distances(self, image: np.ndarray) -> np.ndarray:
        """Return each patch's distance from the coreset. The largest is the image's score."""
        patches = self._patches(image)
        rows = patches.flatten(0, 1)
        nearest = torch.addmm(self.squares, rows, self.bank.T, alpha=-2).amin(dim=1)
        squares = (nearest + rows.square().sum(dim=1)).clamp(0)
        return squares.sqrt().reshape(patches.shape[:2]).numpy()


def anomaly_map(distances: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    blurred = torch.from_numpy(ndimage.gaussian_filter(distances, _BLUR / _STRIDE))
    return functional.interpolate(blurred[None, None], size, mode="bilinear")[0, 0].numpy()
