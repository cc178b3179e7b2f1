"""Made-up parts to inspect."""

import numpy as np
from scipy import ndimage

SIDE = 80


def _plate():
    plate = np.full((SIDE, SIDE), 50.0)
    plate[22:58, 26:54] = 170
    plate[28:36, 31:39] = plate[46:52, 31:50] = 90
    plate[18:22, 44:54] = 220
    return plate


def part(rng, arrangement="aligned", defect=None, size=(SIDE, SIDE)):
    """Return an 8-bit image, and the row and column of its defect."""
    if arrangement == "texture":
        image, spot = (
            128 + 90 * ndimage.gaussian_filter(rng.normal(size=size), 1.5),
            np.minimum((50, 30), np.subtract(size, 1)),
        )
    else:
        image, spot = _plate(), (41, 46) if defect != "missing" else (32, 35)
    marker = np.zeros_like(image)
    marker[*spot] = 1
    if defect == "spot":
        image[spot[0] - 2 : spot[0] + 2, spot[1] - 2 : spot[1] + 2] = 10
    elif defect == "missing":  # Every neighbourhood still looks like some other one.
        image[28:36, 31:39] = 170
    planes = ndimage.gaussian_filter([image, marker], (0, 0.7, 0.7))
    if arrangement == "turned":
        planes = ndimage.rotate(planes, rng.uniform(0, 360), (1, 2), False, order=1, mode="nearest")
    if arrangement in ("shifted", "turned"):
        planes = np.array(
            [
                ndimage.shift(x, s, order=1, mode="nearest")
                for s in [rng.uniform(-9, 9, 2)]
                for x in planes
            ]
        )
    image = planes[0] + rng.normal(0, 3, image.shape)
    return image.clip(0, 255).astype(np.uint8), np.unravel_index(planes[1].argmax(), image.shape)


def parts(count, arrangement="aligned", defect=None, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([part(rng, arrangement, defect)[0] for _ in range(count)])
