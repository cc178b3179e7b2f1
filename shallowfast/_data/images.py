"""Images as users hand them over, checked once and put in the one form that the kernels read."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from shallowfast import _core
from shallowfast._data import dask_arrays
from shallowfast._support.checks import is_integer, is_sequence

# Larger images keep the threads busy one at a time, so a list of them need not be copied.
_LARGEST_STACKED_IMAGE = 2**18
# Of a Dask array: the bytes fetched at a time, and the sets of images summed in one pass over it.
_FETCHED_BYTES, _SETS_A_PASS = 2**27, 128


class Group(NamedTuple):
    """Images of one size."""

    rows: np.ndarray  # their places among all the images, ascending
    pixels: np.ndarray  # (n, height, width, channels); or a Dask array, in blocks of whole images


@dataclass(frozen=True)
class Images:
    """A sequence of images that have the same channels, grouped by size. Never empty.

    Pixels are read through `batches`, `sums` and `map`, which also work where they are on Dask.
    """

    groups: tuple[Group, ...]

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Images":
        return cls((Group(np.arange(len(pixels)), pixels),))

    def __len__(self) -> int:
        return sum(len(group.rows) for group in self.groups)

    @property
    def channels(self) -> int:
        return self.groups[0].pixels.shape[3]

    @property
    def sizes(self) -> set[tuple[int, int]]:
        return {(pixels.shape[1], pixels.shape[2]) for _, pixels in self.groups}

    @property
    def area(self) -> int:
        """The number of pixels in all images."""
        return sum(pixels.size for _, pixels in self.groups) // self.channels

    @property
    def is_lazy(self) -> bool:
        return any(dask_arrays.is_dask(pixels) for _, pixels in self.groups)

    def fetched(self) -> "Images":
        """Return the images in memory, or refuse by their size."""
        return Images(tuple(Group(rows, dask_arrays.fetch(pixels)) for rows, pixels in self.groups))

    def take(self, rows: np.ndarray) -> "Images":
        """Return the images at ``rows``, in that order. A run of neighbours is not copied."""
        groups = []
        for own_rows, pixels in self.groups:
            places = np.minimum(np.searchsorted(own_rows, rows), len(own_rows) - 1)
            found = np.flatnonzero(own_rows[places] == rows)
            if len(found):
                places = places[found]
                is_run = (np.diff(places) == 1).all()
                groups.append(
                    Group(found, pixels[places[0] : places[-1] + 1] if is_run else pixels[places])
                )
        return Images(tuple(groups))

    def batches(self, area: float, rows: np.ndarray | None = None) -> Iterator[Group]:
        """Yield the images (or those at ``rows``) in groups of about ``area`` pixels."""
        for own_rows, pixels in self.groups:
            step = max(1, int(area // (pixels.shape[1] * pixels.shape[2])))
            if dask_arrays.is_dask(pixels):
                yield from _fetched_batches(own_rows, pixels, places_of(own_rows, rows), step)
            elif rows is None:
                for start in range(0, len(pixels), step):
                    yield Group(own_rows[start : start + step], pixels[start : start + step])
            else:
                places = places_of(own_rows, rows)
                for start in range(0, len(places), step):
                    chosen = places[start : start + step]
                    yield Group(own_rows[chosen], pixels[chosen])

    def sums(
        self,
        function: Callable[[np.ndarray, int], Any],
        area: float,
        row_sets: Sequence[np.ndarray | None],
        threads: int,
    ) -> Iterator[Any]:
        """Yield the sum of ``function(pixels, threads)`` over the batches of each set of rows.

        None is all rows. Dask's workers sum their own blocks, so the function must pickle.
        """
        local = Images(tuple(x for x in self.groups if not dask_arrays.is_dask(x.pixels)))
        on_worker = functools.partial(_sum_of_block, function, area)
        for start in range(0, len(row_sets), _SETS_A_PASS):
            some = row_sets[start : start + _SETS_A_PASS]
            remote = [
                dask_arrays.add_up(pixels, on_worker, [places_of(own_rows, rows) for rows in some])
                for own_rows, pixels in self.groups
                if dask_arrays.is_dask(pixels)
            ]
            for rows, *parts in zip(some, *remote, strict=True):
                own = dask_arrays.total(function(x, threads) for _, x in local.batches(area, rows))
                yield dask_arrays.total([own, *parts])

    def mirrored(self) -> "Images":
        return Images(tuple(Group(rows, pixels[:, :, ::-1]) for rows, pixels in self.groups))

    def __add__(self, other: "Images") -> "Images":
        offset = len(self)
        return Images(self.groups + tuple(Group(rows + offset, x) for rows, x in other.groups))

    def map(self, function: Callable[[np.ndarray], Any], area: float = 2**62) -> Any:
        """Apply a function to batches of pixels, and stack the rows that it returns, in order."""
        rows, results = [], []
        for group in self.groups:
            rows.append(group.rows)
            if dask_arrays.is_dask(group.pixels):
                on_worker = functools.partial(_map_block, function, area)
                results += dask_arrays.map_rows(group.pixels, on_worker, np.arange(len(group.rows)))
            else:
                results += [function(x) for _, x in Images((group,)).batches(area)]
        if len(results) == 1:
            return results[0]
        is_sparse = sparse.issparse(results[0])
        stacked = sparse.vstack(results, format="csr") if is_sparse else np.concatenate(results)
        order = np.concatenate(rows)
        return stacked if (np.diff(order) > 0).all() else stacked[np.argsort(order)]

    def single_array(self, purpose: str) -> np.ndarray:
        self.require_one_size(purpose)
        return self.fetched().map(lambda pixels: pixels)

    def require_one_size(self, purpose: str) -> None:
        if len(self.sizes) > 1:
            raise ValueError(
                f"{purpose} needs images of one size, but these have {len(self.sizes)} sizes. "
                "Resize them, or pass each size in a call of its own."
            )

    def require_finite(self) -> None:
        floats = tuple(group for group in self.groups if group.pixels.dtype.kind == "f")
        next(Images(floats).sums(_check_extremes, 2**20, [None], 1))

    def require_size(self, size: tuple[int, int], what: str, mend: str) -> None:
        for height, width in self.sizes:
            if height < size[0] or width < size[1]:
                raise ValueError(
                    f"An image of {height}×{width} pixels is smaller than {what} of "
                    f"{size[0]}×{size[1]}. Use larger images or {mend}."
                )


def places_of(own_rows: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """Return where a group has the images at ``rows``; for None, all its places."""
    if rows is None:
        return np.arange(len(own_rows))
    return np.flatnonzero(np.isin(own_rows, rows, kind="table"))


def _fetched_batches(
    own_rows: np.ndarray, pixels: Any, places: np.ndarray, step: int
) -> Iterator[Group]:
    """Fetch many batches at once, so that workers read side by side and blocks are seldom cut."""
    most = max(_FETCHED_BYTES * len(pixels) // pixels.nbytes, 1)
    step = min(step, most)
    for first in range(0, len(places), most // step * step):
        chosen = places[first : first + most // step * step]
        fetched = dask_arrays.fetch(pixels, chosen)
        for start in range(0, len(chosen), step):
            yield Group(own_rows[chosen[start : start + step]], fetched[start : start + step])


def _sum_of_block(function: Any, area: float, block: np.ndarray, rows: np.ndarray) -> Any:
    picked = None if len(rows) == len(block) else rows
    return next(Images.of(block).sums(function, area, [picked], 1))  # Dask runs one block a core


def _map_block(function: Any, area: float, block: np.ndarray, rows: np.ndarray) -> Any:
    return Images.of(block).map(function, area)


def _check_extremes(pixels: np.ndarray, threads: int) -> None:
    check_pixel_values(np.array([pixels.min(), pixels.max()]))


def check_images(X: Any, image_shape: Any = None) -> Images:
    """Check an array or a list of images. The kernels check the values as they read them."""
    if isinstance(X, Images):
        return X
    if sparse.issparse(X._meta if dask_arrays.is_dask(X) else X):
        raise TypeError("Images cannot be a sparse matrix. Use X.toarray() and image_shape=.")
    if dask_arrays.is_dask(X):
        return Images.of(_check_batch(dask_arrays.in_row_blocks(X), image_shape))
    is_list = isinstance(X, list | tuple) or (getattr(X, "dtype", 0) == np.object_ and X.ndim == 1)
    if is_list and len(X) and np.ndim(next(iter(X))) >= 2:
        if any(getattr(image, "mode", None) in ("P", "PA") for image in X):
            raise ValueError(
                "The pixels of a palette image are indices. Use image.convert('RGB'), or "
                "shallowfast.load_images(images)."
            )
        return _group_by_size([np.asarray(image) for image in X], image_shape)
    return Images.of(_check_batch(np.asarray(X), image_shape))


def check_pixel_values(values: np.ndarray) -> None:
    """Refuse pixels that the kernels would refuse, in their words."""
    _core.correlate(values.reshape(1, 1, -1, 1), [], False, 1)


def _group_by_size(images: list[np.ndarray], image_shape: Any) -> Images:
    members: dict[Any, list[int]] = {}
    for row, image in enumerate(images):
        alone = row if image.size > _LARGEST_STACKED_IMAGE else None
        members.setdefault((image.shape, image.dtype, alone), []).append(row)
    groups = []
    for rows in members.values():
        batch = images[rows[0]][None] if len(rows) == 1 else np.stack([images[i] for i in rows])
        groups.append(Group(np.array(rows), _check_batch(batch, image_shape)))
        if (channels := groups[-1].pixels.shape[3]) != groups[0].pixels.shape[3]:
            raise ValueError(
                f"Image {rows[0]} has {channels} channel(s), but image 0 has "
                f"{groups[0].pixels.shape[3]}. Convert all images to one colour mode."
            )
    return Images(tuple(groups))


def _check_batch(X: np.ndarray, image_shape: Any) -> np.ndarray:
    if X.ndim > 0 and len(X) == 0:
        raise ValueError("There are no images: X has 0 samples. Pass at least one.")
    X = _readable(X)
    if image_shape is not None and X.ndim > 1:
        X = _reshape(X, image_shape)
    elif X.ndim == 2:
        raise ValueError(
            f"X is a 2-D array of shape {X.shape}, and images are (n, height, width) or "
            "(n, height, width, channels). For one image pass X[None]. For flattened images give "
            "the network image_shape=(height, width), and for signals image_shape=(1, -1)."
        )
    if X.ndim not in (3, 4) or X.size == 0:
        raise ValueError(
            "Images must be (n, height, width) or (n, height, width, channels) with no empty axis, "
            f"but X has shape {X.shape}. Reshape your data."
        )
    return X[..., None] if X.ndim == 3 else X


def check_image_shape(image_shape: Any) -> None:
    if not (
        is_sequence(image_shape)
        and len(image_shape) in (2, 3)
        and all(map(is_integer, image_shape))
    ):
        raise ValueError(f"image_shape must be (h, w) or (h, w, channels), not {image_shape!r}.")


def _reshape(X: np.ndarray, image_shape: Any) -> np.ndarray:
    check_image_shape(image_shape)
    if X.ndim == 2:
        try:
            return X.reshape(len(X), *image_shape)
        except ValueError:
            pass
    elif all(
        wanted in (-1, got)
        for wanted, got in zip((*image_shape, 1), (*X.shape[1:], 1), strict=False)
    ):
        return X
    raise ValueError(f"X has shape {X.shape}, which does not fit image_shape={image_shape!r}.")


def _readable(X: Any) -> np.ndarray:
    """Convert the few kinds of array that the kernels do not read as they are."""
    if dask_arrays.is_dask(X):
        return X.map_blocks(_readable, meta=_readable(np.empty((0,) * X.ndim, X.dtype)))
    X = np.asarray(X)
    kind = X.dtype.kind
    if kind not in "biufO":
        raise ValueError(f"Pixels must be real numbers, but X has dtype {X.dtype}.")
    if kind == "b":
        return X.view(np.uint8)
    if kind in "iu" or X.dtype.char in "fd":
        if X.dtype.isnative and X.flags.aligned:
            return X
        return X.astype(X.dtype.newbyteorder("="))
    try:
        return X.astype(np.float32 if X.dtype.char == "e" else np.float64)
    except OverflowError:
        raise ValueError("X holds integers too large to be pixels.") from None
