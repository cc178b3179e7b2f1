"""What each effort may spend, and the networks that it chooses among."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallowfast.features.pooled import KMeansNet
from shallowfast.models import SYMMETRIES, Layer, Symmetry

# What candidates share, unless their preset says otherwise.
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
RAW, DETAIL = "raw contrast and colour", "strongest small details"
# Ways of coding patches, in the order in which efforts take them up.
PATCH_PRESETS: dict[str, dict[str, Any]] = {
    "normalised contrast": _SMALL | _NORMALISED,
    RAW: _SMALL | _RAW,
    "blind to lighting": _SMALL | {"contrast_floor": 1e-5, "alpha": 0.25},
    "normalised contrast, larger filters": _LARGE | _NORMALISED,
    "raw contrast and colour, larger filters": _LARGE | _RAW,
    # Two layers that keep each pattern's strongest response, which a mean would dilute.
    DETAIL: {
        "n_features": (32, 256),
        "filter_size": (5, 3),
        "n_components": 20,
        "subsample": 4,
        "normalize_patches": False,
        "whitening": 0.1,
        "alpha": 1.5,
        "pooling": "max",
        "second_order": None,
        "stratify": True,  # no filter could match the defects of a rare class without seeing some
    },
}
_GRIDS = (1, 2, 3, 4, 6)
_MIN_CELL_SIDE = 5  # pixels
MIN_RESOLUTION = 20
# The budgets never push the resolution or the second order below these.
_SAFE_RESOLUTION, MIN_ORDER = 32, 32
_MAX_WEIGHTS = 2**28
_MIN_DETAIL_SIDE = 48  # in smaller images, every detail is large enough for the other presets
# Up to this many images, accuracy is scarcer than time: see `Effort.for_set`.
_MAX_SMALL_SET = 2000
# On images of at least the first size, networks of at least the second shrink their maps fourfold.
# That halves their time and loses no accuracy.
_MIN_COARSE_SIDE, _MIN_COARSE_RESOLUTION = 80, 40
_MIN_NETWORK_COST = 10_500
_COST_PER_PIXEL = 2  # what a model may spend on each pixel of an image, in units of `Effort.cost`


@dataclass(frozen=True)
class Candidate:
    """The settings of one network that the search may choose."""

    preset: str
    resolution: int
    symmetry: Symmetry = None
    grid: int = 1
    sees_brightness: bool = False

    def network(self, second_order: int, channels: int, **settings: Any) -> KMeansNet:
        own: dict[str, Any] = _SHARED | {
            "resolution": self.resolution,
            "symmetry": self.symmetry,
            "pyramid": (self.grid,),
            "second_order": second_order,
            "normalize_exposure": not self.sees_brightness,
        }
        own |= PATCH_PRESETS[self.preset] | settings
        if np.max(own["filter_size"]) > (largest := math.isqrt(Layer.MAX_PATCH_VALUES // channels)):
            own["filter_size"] = min(largest, 3)
        return KMeansNet(**own)


@dataclass(frozen=True)
class Effort:
    """The limits of the search and of the final model."""

    n_presets: int  # how many of the patch presets are tried
    scales: tuple[float, ...]  # the resolutions to try, as shares of the highest
    max_resolution: int
    max_cost: float  # of predicting one image with all networks, but for small details
    max_total_pixels: float  # of all training images, at the highest resolution
    max_search_images: int
    max_networks: int
    max_second_order: int
    max_feature_bytes: float  # of all training images
    detail_steps: tuple[int, ...]  # the resolutions at which to look for small details
    max_side: int  # to which image files should be shrunk
    cost_multiples: tuple[float, ...]  # the values of C to try, as multiples of the default
    small_set: dict[str, Any]  # the limits that differ for a small training set
    min_log_order: int = 0  # above 0, networks of at least this order take matrix logarithms
    min_coarse_resolution: float = math.inf

    @property
    def is_for_small_set(self) -> bool:
        return self.min_log_order > 0

    @property
    def max_network_cost(self) -> float:
        """The most that one network may cost. It leaves room for others, where that is ample."""
        share = 0.4 if self.is_for_small_set else 1
        return min(self.max_cost, max(share * self.max_cost, _MIN_NETWORK_COST))

    def for_set(self, side: float, n_images: int, n_classes: int) -> "Effort":
        """Return the limits for a training set.

        A small set gets more and finer networks, with matrix logarithms, as far as its images are
        large enough for the time to predict to stay small beside that of a deep network.
        """
        if n_images > _MAX_SMALL_SET:
            return self
        small = replace(self, **self.small_set)
        max_cost = min(max(self.max_cost, _COST_PER_PIXEL * side**2), small.max_cost)
        order = self.order_for(n_images, n_classes, 1)
        coarse = _MIN_COARSE_RESOLUTION if side >= _MIN_COARSE_SIDE else math.inf
        return replace(small, max_cost=max_cost, min_log_order=order, min_coarse_resolution=coarse)

    def settings(self, candidate: Candidate) -> dict[str, Any]:
        """Return the parameters of a candidate's network that follow from the limits."""
        if not self.is_for_small_set or candidate.preset == DETAIL:
            return {}
        return {
            "subsample": 4 if candidate.resolution >= self.min_coarse_resolution else 2,
            "matrix_log": _log_cost(candidate, self.min_log_order) < self.max_cost / 2,
        }

    def cost(self, candidate: Candidate, order: int = 0) -> float:
        """Return the time to predict. Its unit is one pixel of a plain network of order 48."""
        pixels = candidate.resolution**2 * len(SYMMETRIES[candidate.symmetry])
        if not (own := self.settings(candidate)):
            return pixels
        order = order or self.min_log_order
        per_pixel = 0.36 + (1.26 + 0.027 * order) / own["subsample"] ** 2
        return pixels * per_pixel + own["matrix_log"] * _log_cost(candidate, order)

    def final_order(self, candidates: list[Candidate], n_images: int, n_classes: int) -> int:
        """Return the chosen networks' second order. Logarithms profit from all that time allows."""
        cells = sum(x.grid**2 for x in candidates)
        order = self.order_for(n_images, n_classes, cells)
        highest = self.order_for(n_images, n_classes, cells, self.max_second_order)
        paired = [x for x in candidates if x.preset != DETAIL]
        while self.is_for_small_set and order + 16 <= highest:
            if sum(self.cost(x, order + 16) for x in paired) > self.max_cost:
                break
            order += 16
        return order

    def resolutions(self, side: float, n_images: int) -> list[int]:
        """Return the resolutions to try on images of about ``side`` pixels squared."""
        affordable = max(math.sqrt(self.max_total_pixels / n_images), _SAFE_RESOLUTION)
        finest = min(side, self.max_resolution, affordable)
        wanted = {round(finest * scale) for scale in self.scales}
        allowed = {x for x in wanted if x >= MIN_RESOLUTION} or {MIN_RESOLUTION}
        return sorted(allowed, reverse=True)

    def detail_resolutions(self, side: float, n_images: int) -> list[int]:
        """Return the resolutions at which to look for small details, from the lowest."""
        highest = int(min(side, math.sqrt(self.max_total_pixels / n_images)))
        # The step that comes near the highest resolution becomes that resolution.
        steps = {x if 1.25 * x < highest else highest for x in self.detail_steps}
        return sorted(x for x in steps if x >= _MIN_DETAIL_SIDE)

    def order_for(self, n_images: int, n_classes: int, cells: int, useful: int = 0) -> int:
        """Return the second order: higher for more images, as far as their features fit memory."""
        useful = useful or round(2 + n_images ** (1 / 3) / 4) * 16
        pairs = min(self.max_feature_bytes / n_images, _MAX_WEIGHTS / max(n_classes, 16)) / cells
        fitting = int(math.sqrt(2 * pairs + 0.25) - 0.5) // 8 * 8
        return max(min(useful, fitting, self.max_second_order), MIN_ORDER)

    def grids(self, resolution: int, n_images: int, n_classes: int) -> list[int]:
        """Return the grids to try. Where memory is short, a higher order beats a grid past 3×3."""
        full = self.order_for(n_images, n_classes, 1)
        return [
            grid
            for grid in _GRIDS
            if grid * _MIN_CELL_SIDE <= resolution
            and (
                grid <= 3
                or self.order_for(n_images, n_classes, self.max_networks * grid**2) == full
            )
        ]


def _log_cost(candidate: Candidate, order: int) -> float:
    return candidate.grid**2 * order**2 * (order + 48) / 1830


EFFORTS = {
    "fast": Effort(
        n_presets=3,
        scales=(1, 0.5),
        max_resolution=80,
        max_cost=2**13,
        max_total_pixels=1e8,
        max_search_images=400,
        max_networks=1,
        max_second_order=64,
        max_feature_bytes=1e9,
        detail_steps=(128,),
        max_side=256,
        cost_multiples=(1,),
        small_set={"max_resolution": 100, "max_cost": 10_500},
    ),
    "balanced": Effort(
        n_presets=4,
        scales=(1, 0.7, 0.5),
        max_resolution=90,
        max_cost=10_500,
        max_total_pixels=4e8,
        max_search_images=800,
        max_networks=2,
        max_second_order=96,
        max_feature_bytes=3.2e9,
        detail_steps=(128, 256, 512),
        max_side=768,
        cost_multiples=(0.2, 1),
        small_set={
            "scales": (1, 0.7, 0.5, 0.35),
            "max_resolution": 128,
            "max_cost": 28_000,
            "max_networks": 3,
        },
    ),
    "best": Effort(
        n_presets=5,
        scales=(1, 0.7, 0.5, 0.35),
        max_resolution=180,
        max_cost=2**17,
        max_total_pixels=2e9,
        max_search_images=1500,
        max_networks=4,
        max_second_order=128,
        max_feature_bytes=8.5e9,
        detail_steps=(128, 256, 512, 1024),
        max_side=1280,
        cost_multiples=(0.05, 0.3, 1, 3),
        small_set={"scales": (1, 0.7, 0.5, 0.35, 0.25), "max_networks": 6},
    ),
}


def describe(net: KMeansNet) -> str:
    """Return a chosen network's settings in words."""
    own, grid = net.get_params(), net.pyramid[0]
    presets = [
        name
        for name, preset in PATCH_PRESETS.items()
        if all(own[key] == value for key, value in preset.items() if key != "filter_size")
    ]
    symmetry = f"symmetry {net.symmetry!r}" if net.symmetry else "no symmetry"
    parts = [*presets[:1], f"resolution {net.resolution}, grid {grid}×{grid}, {symmetry}"]
    parts += [f"second order {net.second_order}"] if net.second_order else []
    return "; ".join(parts if net.normalize_exposure else [*parts, "depends on the exposure"])
