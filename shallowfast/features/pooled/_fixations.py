"""Training samples from where an eye would look, and a few from where it would not."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shallowfast._data.images import Images
from shallowfast.ops import saliency

_FIXATED, _IGNORED = 0.05, 0.30  # the shares of an image at either end of its saliency
_FIXATED_SAMPLES = 0.8
# A large image gives more patches than a small one, because its saliency costs more.
_PIXELS_PER_PATCH, _ENOUGH_PATCHES = 32, 1024
_BATCH_AREA = 2**18


def _choose(
    saliency: np.ndarray, count: int, repeats: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return ``count`` places in each row of saliencies; without repeats, maybe fewer."""
    places = saliency.shape[1]
    top, bottom = math.ceil(_FIXATED * places), math.ceil(_IGNORED * places)
    order = np.argsort(saliency, axis=1, kind="stable")
    count = count if repeats else min(count, int(top / _FIXATED_SAMPLES))
    fixated = math.ceil(_FIXATED_SAMPLES * count)
    chosen = []
    for pool, wanted in ((order[:, -top:], fixated), (order[:, :bottom], count - fixated)):
        chosen.append(rng.permuted(pool, axis=1)[:, np.arange(wanted) % pool.shape[1]])
    return np.hstack(chosen)


def sample_by_saliency(
    images: Images,
    size: tuple[int, int],
    count: int,
    scattered: bool,
    rng: np.random.Generator,
    threads: int,
) -> np.ndarray:
    """Return at most ``count`` samples, as float32 ``(samples, h, w, channels)``.

    A sample is the patch around a chosen point or, if ``scattered``, the pixels at an image's
    ``h * w`` chosen points.
    """
    (h, w), points = size, math.prod(size)
    if not scattered:
        by_area = min(images.area // len(images) // _PIXELS_PER_PATCH, _ENOUGH_PATCHES)
        points = max(points, by_area, math.ceil(count / len(images)))
    order, used = rng.permutation(len(images)), 0
    samples: list[np.ndarray] = []
    while used < len(images) and (missing := count - sum(map(len, samples))) > 0:
        rows = np.sort(order[used : used + (missing if scattered else math.ceil(missing / points))])
        used += len(rows)
        for _, pixels in images.batches(_BATCH_AREA, rows):
            windows = sliding_window_view(pixels, size, axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
            n, height, width = windows.shape[:3]
            maps = saliency(pixels, n_jobs=threads)
            centres = maps[:, h // 2 :, w // 2 :][:, :height, :width]
            y, x = np.divmod(_choose(centres.reshape(n, -1), points, scattered, rng), width)
            chosen = (np.arange(n)[:, None], y, x)
            drawn = windows[*chosen, h // 2, w // 2] if scattered else windows[chosen]
            samples.append(drawn.reshape(-1, h, w, images.channels).astype(np.float32))
    return rng.permutation(np.concatenate(samples))[:count]
