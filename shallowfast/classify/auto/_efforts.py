"""What each effort may spend, and the networks that it chooses among."""

import math
from dataclasses import dataclass
from typing import Any

from shallowfast.features.pooled import KMeansNet
from shallowfast.models import SYMMETRIES

# What every candidate shares: one small dictionary under second-order pooling.
_SHARED: dict[str, Any] = {
    "coding": "soft_threshold",
    "dictionary": "spherical",
    "pooling": "gaussian",
    "sqrt": True,
    "norm": "l2",
    "precision": "int8",
    "n_patches": 20_000,
}
_SMALL = {"filter_size": 3, "n_features": 32, "n_components": 32}
_LARGE = {"filter_size": 5, "n_features": 64, "n_components": 48}
_NORMALISED = {"contrast_floor": 0.02, "alpha": 0.5}
_RAW = {"normalize_patches": False, "whitening": 0.01, "alpha": 0.25}
# Ways of coding patches, in the order in which efforts take them up.
LOOKS: dict[str, dict[str, Any]] = {
    "normalised contrast": _SMALL | _NORMALISED,
    "raw contrast and colour": _SMALL | _RAW,
    "blind to lighting": _SMALL | {"contrast_floor": 1e-5, "alpha": 0.25},
    "normalised contrast, larger filters": _LARGE | _NORMALISED,
    "raw contrast and colour, larger filters": _LARGE | _RAW,
}
_GRIDS = (1, 2, 3, 4, 6)
_LEAST_CELL = 5  # pixels
LEAST_RESOLUTION = 20
# However many the images, they keep this resolution and this second order.
_SAFE_RESOLUTION, LEAST_ORDER = 32, 32
_MOST_WEIGHTS = 2**28


@dataclass(frozen=True)
class Candidate:
    look: str
    resolution: int
    symmetry: str | None
    grid: int

    @property
    def pixels(self) -> int:
        """The pixels that it reads of each image, which sets the time to predict."""
        return self.resolution**2 * len(SYMMETRIES[self.symmetry])

    def network(self, second_order: int, **settings: Any) -> KMeansNet:
        net = KMeansNet(resolution=self.resolution, symmetry=self.symmetry, pyramid=(self.grid,))
        return net.set_params(**_SHARED | LOOKS[self.look] | settings, second_order=second_order)


@dataclass(frozen=True)
class Effort:
    looks: int
    scales: tuple[float, ...]  # of the finest resolution, for the candidates
    finest: int  # resolution
    pixels: int  # that the networks read of an image, over all their views
    total_pixels: float  # of all training images, at the finest resolution
    searched: int  # images that candidates are compared on
    networks: int
    second_order: int
    feature_bytes: float  # of all training images
    cost_multiples: tuple[float, ...]

    def resolutions(self, side: float, n_images: int) -> list[int]:
        """Return the resolutions to try on images of about ``side`` pixels squared."""
        affordable = max(math.sqrt(self.total_pixels / n_images), _SAFE_RESOLUTION)
        finest = min(side, self.finest, affordable)
        wanted = {round(finest * scale) for scale in self.scales}
        allowed = {x for x in wanted if x >= LEAST_RESOLUTION} or {LEAST_RESOLUTION}
        return sorted(allowed, reverse=True)

    def order_for(self, n_images: int, n_classes: int, cells: int) -> int:
        """Return the second order that so many images repay, and that their memory allows."""
        useful = round(2 + n_images ** (1 / 3) / 4) * 16
        pairs = min(self.feature_bytes / n_images, _MOST_WEIGHTS / max(n_classes, 16)) / cells
        fitting = int(math.sqrt(2 * pairs + 0.25) - 0.5) // 8 * 8
        return max(min(useful, fitting, self.second_order), LEAST_ORDER)

    def grids(self, resolution: int, n_images: int, n_classes: int) -> list[int]:
        """Return the grids to try. Where memory is short, a higher order beats a grid past 3×3."""
        full = self.order_for(n_images, n_classes, 1)
        return [
            grid
            for grid in _GRIDS
            if grid * _LEAST_CELL <= resolution
            and (grid <= 3 or self.order_for(n_images, n_classes, self.networks * grid**2) == full)
        ]


EFFORTS = {
    "fast": Effort(3, (1, 0.5), 80, 2**13, 1e8, 400, 1, 64, 1e9, (1,)),
    "balanced": Effort(4, (1, 0.7, 0.5), 90, 10_500, 4e8, 800, 2, 96, 3.2e9, (0.2, 1)),
    "best": Effort(5, (1, 0.7, 0.5, 0.35), 180, 2**17, 2e9, 1500, 4, 128, 8.5e9, (0.05, 0.3, 1, 3)),
}


def describe(net: KMeansNet) -> str:
    """Return a chosen network's settings in words."""
    own = net.get_params()
    looks = [name for name, look in LOOKS.items() if look.items() <= own.items()]
    grid = net.pyramid[0]
    symmetry = f"symmetry {net.symmetry!r}" if net.symmetry else "no symmetry"
    layout = f"resolution {net.resolution}, grid {grid}×{grid}, {symmetry}"
    return "; ".join([*looks[:1], layout, f"second order {net.second_order}"])
