"""AutoClassifier's rivals in PyTorch: a pretrained ResNet-18, and a small CNN trained here."""

from collections.abc import Iterator

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from harness import timed

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet18(nn.Module):
    """timm's resnet18.a1_in1k up to its pooled features, with the batch norms folded in."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        self.weights = {}
        for name, filters in state.items():
            if filters.ndim == 4:
                name = name.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                gain = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + 1e-5).sqrt()
                bias = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
                filters = filters * gain[:, None, None, None]
                self.weights[name] = (
                    filters.to(dtype, memory_format=torch.channels_last),
                    bias.to(dtype),
                )

    def _convolve(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
        filters, bias = self.weights[name]
        return functional.conv2d(x, filters, bias, stride, filters.shape[2] // 2)

    def layers(self, x: torch.Tensor) -> Iterator[torch.Tensor]:
        """Yield the output of each of the four layers."""
        x = functional.max_pool2d(self._convolve(x, "conv1", 2), 3, 2, 1).relu_()
        for layer, block in np.ndindex(4, 2):
            name, stride = f"layer{layer + 1}.{block}", 2 if layer and not block else 1
            inner = self._convolve(x, f"{name}.conv1", stride).relu_()
            shortcut = self._convolve(x, f"{name}.downsample.0", 2) if stride == 2 else x
            x = self._convolve(inner, f"{name}.conv2").add_(shortcut).relu_()
            if block:
                yield x

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return list(self.layers(x))[-1].mean(dim=(2, 3))


def standardized(x: torch.Tensor) -> torch.Tensor:
    """Scale 8-bit ``(n, 1 or 3, H, W)`` as the ResNet was trained."""
    mean, deviation = (
        255 * torch.tensor(y)[:, None, None] for y in (_IMAGENET_MEAN, _IMAGENET_DEVIATION)
    )
    return (x - mean) / deviation


class ResNetEmbedding:
    """Unit-length features, in whichever of float32 and bfloat16 this CPU runs faster."""

    def __init__(self, sample: np.ndarray, enlarge: int) -> None:
        self.enlarge, seconds = enlarge, {}
        for self.dtype in (torch.float32, torch.bfloat16):
            self.network = ResNet18(self.dtype)
            self(sample)
            seconds[self.dtype] = timed(lambda: self(sample))[0]
        self.dtype = min(seconds, key=seconds.__getitem__)
        self.network = ResNet18(self.dtype)

    @torch.inference_mode()
    def __call__(self, X: np.ndarray) -> np.ndarray:
        parts = []
        for batch in torch.from_numpy(X.reshape(*X.shape[:3], -1)).split(16):
            x = batch.permute(0, 3, 1, 2).float()
            if self.enlarge > 1:
                x = functional.interpolate(x, scale_factor=self.enlarge, mode="bilinear")
            x = standardized(x).to(self.dtype, memory_format=torch.channels_last)
            parts.append(functional.normalize(self.network(x).float()))
        return torch.cat(parts).numpy()


class SmallCNN:
    """Five 3×3 convolutions with batch norm, in bfloat16, under one cycle of AdamW."""

    def __init__(self, epochs: float) -> None:
        self.epochs = epochs

    def fit(self, X: np.ndarray, y: np.ndarray) -> "SmallCNN":
        torch.manual_seed(0)
        layers: list[nn.Module] = []
        widths = (3, 32, 64, 96, 128, 128)
        for depth in range(5):
            layers += [
                nn.Conv2d(widths[depth], widths[depth + 1], 3, padding=1, bias=False),
                nn.BatchNorm2d(widths[depth + 1]),
            ]
            layers += [nn.MaxPool2d(2)] * (depth in (0, 2, 3)) + [nn.ReLU(inplace=True)]
        layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(128, int(y.max()) + 1)]
        self.network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        images, labels = torch.from_numpy(X), torch.from_numpy(y).long()
        order = torch.cat([torch.randperm(len(X)) for _ in range(int(np.ceil(self.epochs)))])
        batches = order[: int(self.epochs * len(X))].split(125)
        optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=len(batches))
        for rows in batches:
            batch = images[rows]
            batch[::2] = batch[::2].flip(2)
            loss = functional.cross_entropy(self._logits(batch), labels[rows], label_smoothing=0.1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        return self

    def _logits(self, batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return self.network((batch.permute(0, 3, 1, 2).float() - 120) / 64).float()

    @torch.inference_mode()
    def predict(self, X: np.ndarray) -> np.ndarray:
        """Add the scores of each image and its mirror image."""
        self.network.eval()
        batches = torch.from_numpy(X).split(125)
        return (
            torch.cat([self._logits(x) + self._logits(x.flip(2)) for x in batches])
            .argmax(dim=1)
            .numpy()
        )
