"""The fitted anomaly detector, and its steps."""

from shallowfast.models.anomaly._alignment import Alignment, Pose, move, outline
from shallowfast.models.anomaly._detector import (
    Arrangement,
    DetectorModel,
    Inspection,
    Viewer,
    map_images,
)
from shallowfast.models.anomaly._pyramid import (
    N_CONTEXT_CELLS,
    Cells,
    level_size,
    nearest_places,
    smooth,
    stretch,
)
from shallowfast.models.anomaly._references import (
    N_COMPONENTS,
    Gaussians,
    LevelModel,
    Prototypes,
    Tolerance,
    distance_map,
)

__all__ = [
    "N_COMPONENTS",
    "N_CONTEXT_CELLS",
    "Alignment",
    "Arrangement",
    "Cells",
    "DetectorModel",
    "Gaussians",
    "Inspection",
    "LevelModel",
    "Pose",
    "Prototypes",
    "Tolerance",
    "Viewer",
    "distance_map",
    "level_size",
    "map_images",
    "move",
    "nearest_places",
    "outline",
    "smooth",
    "stretch",
]
