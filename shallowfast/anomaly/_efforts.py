"""What each effort spends."""

import math
from typing import NamedTuple


class Effort(NamedTuple):
    max_images: int  # that are learned from
    max_pixels: int  # in those
    n_prototypes: int  # at the finest levels; coarser ones can afford more
    max_area: float  # larger levels of the pyramid are passed over
    max_dense_area: float  # larger images have cells of 8 pixels at full resolution, not of 4


EFFORTS = {
    "fast": Effort(
        max_images=48,
        max_pixels=2**25,
        n_prototypes=48,
        max_area=448**2,
        max_dense_area=448**2,
    ),
    "balanced": Effort(
        max_images=160,
        max_pixels=2**26,
        n_prototypes=64,
        max_area=math.inf,
        max_dense_area=448**2,
    ),
    "best": Effort(
        max_images=400,
        max_pixels=2**27,
        n_prototypes=256,
        max_area=math.inf,
        max_dense_area=1024**2,
    ),
}
