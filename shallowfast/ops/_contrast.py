"""Local contrast normalisation."""

import numpy as np
from numpy.typing import ArrayLike

from shallowfast import _core
from shallowfast._support.checks import check_window
from shallowfast._support.memory import require_memory
from shallowfast._support.threads import thread_count
from shallowfast.ops._pooling import check_maps
from shallowfast.ops._scale import at_ordinary_scale


def local_contrast_normalize(
    maps: ArrayLike, window: int = 9, *, n_jobs: int | None = None
) -> np.ndarray:
    """Subtract the local mean and divide by the local deviation (Jarrett et al. 2009).

    With ``w`` a Gaussian that sums to 1 over the window and all maps, ``v = x − w∗x``,
    ``σ = √(w∗v²)``, and the result is ``v / max(σ, the image's mean σ)``.

    Parameters
    ----------
    maps : array of shape (n, maps, H, W)
    window : odd int
        The Gaussian's side; its deviation is a quarter of that. At the borders, the part that is
        inside sums to 1.

    Returns
    -------
    float32 array of shape (n, maps, H, W)
        Zero for an image that has no contrast.
    """
    maps, window = at_ordinary_scale(check_maps(maps)), check_window("window", window)
    require_memory(4 * maps.size, "The normalised maps", "Pass fewer images per call.")
    return _core.normalize_contrast(maps.transpose(0, 2, 3, 1), window, thread_count(n_jobs))
