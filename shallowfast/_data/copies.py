"""Finding near copies: versions of one picture that are darker, shifted, blurred or saved again.

Both steps read the low frequencies of a grey thumbnail. Exposure and blur scale each ring of
frequencies by one factor, which is divided out, and a shift changes only the phases. So the
magnitudes propose pairs, and a pair is accepted if its spectra correlate once they are aligned.
Since fine detail counts as much as the outline, parts that only look alike stay apart.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from shallowfast._data.images import Images
from shallowfast._data.windows import resample
from shallowfast._support.ranges import even_slices
from shallowfast._support.tasks import map_tasks

_MIN_SIDE, _MAX_SIDE = 8, 96  # of the thumbnails
_MAX_SHIFT = 0.14  # as a share of the side
_IMAGES_PER_BUCKET = 512
_PAIRS_PER_STEP = 256
# A search goes on while at least this share of what it tries turns out to be copies.
_MIN_YIELD = 0.005
# Pairs that correlate less than this are different pictures in any set.
_CLEARLY_DIFFERENT = 0.7


def join(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the groups after joining that of each row in ``first`` to that of its partner."""
    links = sparse.coo_array(
        (np.ones(len(first)), (groups[first], groups[second])), (len(groups),) * 2
    )
    return sparse.csgraph.connected_components(links, directed=False)[1][groups]


def join_near_copies(
    images: Images, groups: np.ndarray, labels: np.ndarray, threads: int
) -> np.ndarray:
    """Return the groups after joining near copies of one class. Both arrays count from 0.

    In each round, every image is compared with the most similar one outside its group, within a
    random bucket of similar images. The time is therefore about linear in the number of images.
    """
    sizes = np.concatenate([np.tile(x.shape[1:3], (len(x), 1)) for _, x in images.groups])
    height, width = np.quantile(sizes, 0.5, axis=0, method="higher").tolist()
    if (side := min(height, width, _MAX_SIDE)) < _MIN_SIDE:
        return groups
    shrink = functools.partial(_thumbnails, usual_size=(height, width), side=side, threads=threads)
    spectra, rng = _Spectra(images.map(shrink, 2**19), threads), np.random.default_rng(0)
    classes = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    threshold = spectra.threshold(classes, labels, rng)
    while True:
        projections = spectra.descriptors[rng.choice(len(labels), 32)] @ spectra.descriptors.T
        buckets = [bucket for rows in classes for bucket in _buckets(projections, rows, rng)]
        before = groups.max()
        for pairs in spectra.proposals(buckets, groups):
            copies = pairs[spectra.correlations(pairs) > threshold]
            groups = join(groups, *copies.T)
            if len(copies) <= _MIN_YIELD * len(pairs):
                break
        if before - groups.max() <= _MIN_YIELD * len(groups):
            return groups


class _Spectra:
    """The thumbnails' windowed Fourier transforms, for frequencies up to a quarter of the side."""

    def __init__(self, thumbnails: np.ndarray, threads: int) -> None:
        self.thumbnails, self.threads = thumbnails, threads
        side = thumbnails.shape[1]
        self.band = band = max(side // 4, 3)
        frequencies = np.arange(-band, band + 1)
        radii = np.rint(np.hypot(frequencies[:, None], frequencies[band:]))
        radii[: band + 1, 0] = 0  # these mirror the other half of their column
        self.rings = (radii.reshape(-1, 1) == np.arange(2, band + 1)).astype(np.float32)
        # To align a pair, each image's window moves half of the way and shrinks to their overlap.
        shifts = np.linspace(-_MAX_SHIFT / 2, _MAX_SHIFT / 2, 8 * band + 1)[:, None]
        places = (np.arange(side) + 0.5) / side - 0.5 - shifts
        margins = 1 - np.abs(places) / (0.5 - np.abs(shifts))
        windows = np.sin(np.pi * margins.clip(0, 0.5))[:, None] ** 2
        waves = np.exp(-2j * np.pi * frequencies[:, None] * places[:, None])
        # The waves lose their means, so that the image's brightness does not leak into them.
        means = (windows * waves).sum(axis=2, keepdims=True) / windows.sum(axis=2, keepdims=True)
        self.bases = (windows * (waves - means * (frequencies != 0)[:, None])).astype(np.complex64)
        self.ramps = np.exp(-4j * np.pi * shifts * frequencies).astype(np.complex64)
        self.unshifted = 4 * band

        def magnitudes(rows: slice) -> np.ndarray:
            spectra = self._transform(rows, self.unshifted, self.unshifted)
            return np.abs(spectra).reshape(len(spectra), -1)[:, self.rings.any(axis=1)]

        parts = even_slices(len(thumbnails), 2**18 // side**2)
        self.descriptors = np.concatenate(map_tasks(magnitudes, parts, threads))
        self.descriptors -= self.descriptors.mean(axis=0)
        self.descriptors /= np.linalg.norm(self.descriptors, axis=1, keepdims=True) + 1e-12

    def _transform(
        self, rows: slice | np.ndarray, down: int | np.ndarray, across: int | np.ndarray
    ) -> np.ndarray:
        """Return unit-length spectra in which every ring has the same mean magnitude."""
        right = self.bases[across, self.band :].swapaxes(-1, -2).copy().view(np.float32)
        spectra = self.bases[down] @ (self.thumbnails[rows] @ right).view(np.complex64)
        magnitudes = np.abs(spectra).reshape(len(spectra), -1) + 1e-3
        gains = self.rings.mean(axis=0) / self.rings.mean(axis=0).sum() / (magnitudes @ self.rings)
        return spectra * np.sqrt(gains @ self.rings.T / magnitudes).reshape(spectra.shape)

    def correlations(self, pairs: np.ndarray) -> np.ndarray:
        """Return the correlation of each pair of rows at its best shift."""
        first, second = (self._transform(x, self.unshifted, self.unshifted) for x in pairs.T)
        peaks = (self.ramps @ (first * second.conj()) @ self.ramps[:, self.band :].T).real
        down, across = np.divmod(peaks.reshape(len(pairs), -1).argmax(axis=1), len(self.ramps))
        first = self._transform(pairs[:, 0], -1 - down, -1 - across)
        return (first * self._transform(pairs[:, 1], down, across).conj()).real.sum(axis=(1, 2))

    def threshold(
        self, classes: list[np.ndarray], labels: np.ndarray, rng: np.random.Generator
    ) -> float:
        """Return the correlation that makes a copy: higher where different images look alike."""
        pairs = []
        for row in rng.permutation(len(labels))[:32]:
            others = classes[labels[row]][:_IMAGES_PER_BUCKET]
            nearest = np.argsort(self.descriptors[others] @ self.descriptors[row])[-8:]
            pairs += [(row, other) for other in others[nearest]]
        found = self.correlations(np.array(pairs))
        # Two pairs at the limit keep the threshold strict until there is evidence for a lower one.
        alike = np.quantile([*found[found < _CLEARLY_DIFFERENT], *[_CLEARLY_DIFFERENT] * 2], 0.9)
        # Tiny images have so few frequencies that they agree by chance.
        return 1 - max(0.4 * (1 - alike) ** 3, 0.025) * min(self.band / 6, 1) ** 4

    def proposals(self, buckets: list[np.ndarray], groups: np.ndarray) -> Iterator[np.ndarray]:
        """Yield batches of pairs, best first: each row with the nearest outside its group."""
        partners, similarities = np.arange(len(groups)), np.full(len(groups), -np.inf)

        def search(rows: np.ndarray) -> None:
            own = self.descriptors[rows]
            products = own @ own.T
            products[groups[rows, None] == groups[rows]] = -np.inf
            nearest = products.argmax(axis=1)
            partners[rows] = rows[nearest]
            similarities[rows] = products[np.arange(len(rows)), nearest]

        map_tasks(search, buckets, self.threads)
        rows = np.argsort(-similarities, kind="stable")[: np.isfinite(similarities).sum()]
        rows = rows[(partners[partners[rows]] != rows) | (rows < partners[rows])]
        for part in even_slices(len(rows), _PAIRS_PER_STEP):
            yield np.column_stack([rows[part], partners[rows[part]]])


def _thumbnails(
    pixels: np.ndarray, usual_size: tuple[int, int], side: int, threads: int
) -> np.ndarray:
    """Return grey squares, each stretched to the range of a byte."""
    missing = np.subtract(usual_size, pixels.shape[1:3])
    if 0 < np.abs(missing).max() <= _MAX_SHIFT * min(usual_size):
        # A copy that was shifted by cutting off its edge must keep the scale of the original.
        pixels = pixels[:, : usual_size[0], : usual_size[1]]
        pixels = np.pad(pixels, [(0, 0), *((0, x) for x in missing.clip(0)), (0, 0)], "edge")
    planes = np.moveaxis(resample(pixels, (side, side), threads), 3, 0)
    grey = sum(planes[1:], planes[0].astype(np.float32))
    grey -= grey.min(axis=(1, 2), keepdims=True)
    grey *= 255.9 / np.maximum(grey.max(axis=(1, 2), keepdims=True), 1e-30)
    return grey.astype(np.uint8)


def _buckets(
    projections: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Halve the rows by a random one of their projections, until the parts are small."""
    if len(rows) <= _IMAGES_PER_BUCKET:
        return [rows]
    halves = np.array_split(rows[np.argsort(projections[rng.integers(len(projections)), rows])], 2)
    return [bucket for half in halves for bucket in _buckets(projections, half, rng)]
