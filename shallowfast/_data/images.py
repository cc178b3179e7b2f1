"""Images as users hand them over, checked once and put in the one form that the kernels read."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shallowfast import _core
from shallowfast._data import dask_arrays
from shallowfast._data.stacking import is_sparse, stack
from shallowfast._support.checks import is_integer, is_sequence
from shallowfast._support.errors import ImageError
from shallowfast._support.memory import require_memory

# Larger images keep the threads busy one at a time, so a list of them need not be copied.
_MAX_STACKED_VALUES = 2**18
# Of a Dask array: the bytes fetched at a time, and the sets of images summed in one pass over it.
_FETCHED_BYTES, _SETS_PER_PASS = 2**27, 128


class Batch(NamedTuple):
    """Images of one size."""

    rows: np.ndarray  # their places among all the images, ascending
    pixels: np.ndarray  # (n, height, width, channels); or a Dask array, in blocks of whole images


class Images:
    """A sequence of images that have the same channels, grouped by size. Never empty.

    Pixels are read through `batches`, `sums` and `map`, which also work where they are on Dask.
    """

    def __init__(self, groups: tuple[Batch, ...]) -> None:
        self.groups, self.count, self.sizes = groups, 0, set[tuple[int, int]]()
        self.is_lazy = False  # whether any are in a Dask array
        self.checked_scale: object = None  # the last scale that a model found them to be on
        for rows, pixels in groups:
            self.count += len(rows)
            self.is_lazy |= not isinstance(pixels, np.ndarray)
            self.sizes.add((pixels.shape[1], pixels.shape[2]))

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Images":
        return cls((Batch(np.arange(len(pixels)), pixels),))

    def __len__(self) -> int:
        return self.count

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.single_array("An array"), dtype, copy=copy)

    @property
    def channels(self) -> int:
        return self.groups[0].pixels.shape[3]

    @property
    def area(self) -> int:
        """The number of pixels in all images."""
        return sum(pixels.size for _, pixels in self.groups) // self.channels

    @functools.cached_property
    def extremes(self) -> np.ndarray:
        """Each image's lowest and highest pixel. Reading this refuses NaN and infinity."""
        extremes = self.map(_extremes)
        if not (is_usable := np.abs(extremes) <= _core.MAX_PIXEL).all():
            cause = (
                f"It contains NaN, infinity or a value beyond {_core.MAX_PIXEL:.0e}. Replace such "
                "pixels, for example with numpy.nan_to_num."
            )
            raise ImageError(dict.fromkeys((~is_usable).nonzero()[0].tolist(), cause))
        return extremes

    def fetched(self) -> "Images":
        """Return the images in memory, or refuse by their size."""
        fetched = tuple(Batch(rows, dask_arrays.fetch(pixels)) for rows, pixels in self.groups)
        return Images(fetched) if self.is_lazy else self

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
                    Batch(found, pixels[places[0] : places[-1] + 1] if is_run else pixels[places])
                )
        return Images(tuple(groups))

    def batches(self, area: float, rows: np.ndarray | None = None) -> Iterator[Batch]:
        """Yield the images (or those at ``rows``) in groups of about ``area`` pixels."""
        for own_rows, pixels in self.groups:
            step = max(1, int(area // (pixels.shape[1] * pixels.shape[2])))
            if dask_arrays.is_dask(pixels):
                yield from _fetched_batches(own_rows, pixels, places_of(own_rows, rows), step)
            elif rows is None:
                for start in range(0, len(pixels), step):
                    yield Batch(own_rows[start : start + step], pixels[start : start + step])
            else:
                places = places_of(own_rows, rows)
                for start in range(0, len(places), step):
                    chosen = places[start : start + step]
                    yield Batch(own_rows[chosen], pixels[chosen])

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
        for start in range(0, len(row_sets), _SETS_PER_PASS):
            some = row_sets[start : start + _SETS_PER_PASS]
            remote = [
                dask_arrays.add_up(pixels, on_worker, [places_of(own_rows, rows) for rows in some])
                for own_rows, pixels in self.groups
                if dask_arrays.is_dask(pixels)
            ]
            for rows, *parts in zip(some, *remote, strict=True):
                own = dask_arrays.total(function(x, threads) for _, x in local.batches(area, rows))
                yield dask_arrays.total([own, *parts])

    def mirrored(self) -> "Images":
        return Images(tuple(Batch(rows, pixels[:, :, ::-1]) for rows, pixels in self.groups))

    def minus(self, level: float) -> "Images":
        """Return the images less a constant, which takes a copy unless that is 0."""
        if level and not self.is_lazy:
            what = "The images less their common offset"
            require_memory(4 * self.area * self.channels, what, "Subtract it yourself.")
        return (
            Images(tuple(Batch(i, subtract(x, level)) for i, x in self.groups)) if level else self
        )

    def __add__(self, other: "Images") -> "Images":
        offset = len(self)
        return Images(self.groups + tuple(Batch(rows + offset, x) for rows, x in other.groups))

    def map(self, function: Callable[[np.ndarray], Any], area: float = 2**62) -> Any:
        """Apply a function to batches of pixels, and stack the rows that it returns, in order."""
        results = []
        for group in self.groups:
            if dask_arrays.is_dask(group.pixels):
                on_worker = functools.partial(_map_block, function, area)
                results += dask_arrays.map_rows(group.pixels, on_worker, np.arange(len(group.rows)))
            elif area >= group.pixels.size:
                results.append(function(group.pixels))
            else:
                results += [function(x) for _, x in Images((group,)).batches(area)]
        return results[0] if len(results) == 1 else self.in_order(results)

    def in_order(self, parts: list[Any]) -> Any:
        """Stack rows that follow the order of the groups, and put them in that of the images."""
        order = np.concatenate([group.rows for group in self.groups])
        return stack(parts) if (np.diff(order) > 0).all() else stack(parts)[np.argsort(order)]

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
        if any(pixels.dtype.kind == "f" for _, pixels in self.groups):
            self.extremes  # noqa: B018

    def require_channels(self, channels: int) -> None:
        causes = {
            row: f"It has {pixels.shape[3]} channel(s), and must have {channels}. Convert all "
            "images to one colour mode."
            for rows, pixels in self.groups
            if pixels.shape[3] != channels
            for row in rows.tolist()
        }
        if causes:
            raise ImageError(causes)

    def refuse_sizes(self, objection: Callable[[int, int], str | None]) -> None:
        """Refuse the images whose height and width the function gives a reason against."""
        causes = {}
        for rows, pixels in self.groups:
            if cause := objection(pixels.shape[1], pixels.shape[2]):
                causes.update(dict.fromkeys(rows.tolist(), cause))
        if causes:
            raise ImageError(causes)

    def require_size(self, size: tuple[int, int], what: str, remedy: str) -> None:
        self.refuse_sizes(functools.partial(too_small, size, what, remedy))


def too_small(size: tuple[int, int], what: str, remedy: str, height: int, width: int) -> str | None:
    """Return the reason to refuse an image that is smaller than ``size``."""
    if height >= size[0] and width >= size[1]:
        return None
    return (
        f"An image of {height}×{width} pixels is smaller than {what} of {size[0]}×{size[1]}. Use "
        f"larger images or {remedy}."
    )


def subtract(pixels: np.ndarray, level: float) -> np.ndarray:
    """Return ``pixels - level`` as float32, without losing the digits of a wider type."""
    exact = np.result_type(pixels.dtype, np.float32).type
    return (pixels - exact(level)).astype(np.float32, copy=False)


def places_of(own_rows: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """Return where a group has the images at ``rows``; for None, all its places."""
    if rows is None:
        return np.arange(len(own_rows))
    return np.flatnonzero(np.isin(own_rows, rows, kind="table"))


def _fetched_batches(
    own_rows: np.ndarray, pixels: Any, places: np.ndarray, step: int
) -> Iterator[Batch]:
    """Fetch many batches at once, so that workers read side by side and blocks are seldom cut."""
    most = max(_FETCHED_BYTES * len(pixels) // pixels.nbytes, 1)
    step = min(step, most)
    for first in range(0, len(places), most // step * step):
        chosen = places[first : first + most // step * step]
        fetched = dask_arrays.fetch(pixels, chosen)
        for start in range(0, len(chosen), step):
            yield Batch(own_rows[chosen[start : start + step]], fetched[start : start + step])


def _sum_of_block(function: Any, area: float, block: np.ndarray, rows: np.ndarray) -> Any:
    picked = None if len(rows) == len(block) else rows
    return next(Images.of(block).sums(function, area, [picked], 1))  # Dask runs one block per core


def _map_block(function: Any, area: float, block: np.ndarray, rows: np.ndarray) -> Any:
    return Images.of(block).map(function, area)


def _extremes(pixels: np.ndarray) -> np.ndarray:
    # NumPy reduces several times as fast forwards.
    if min(pixels.strides[1:]) < 0:
        pixels = np.flip(pixels, tuple(axis for axis in (1, 2, 3) if pixels.strides[axis] < 0))
    lows, highs = np.minimum.reduce(pixels, (1, 2, 3)), np.maximum.reduce(pixels, (1, 2, 3))
    return np.array([lows, highs], np.float64).T


def check_images(X: Any, image_shape: Any = None, channels: int | None = None) -> Images:
    """Check an array or a list of images. The kernels check the values as they read them.

    All images must have the given number of channels, or else as many as the first.
    """
    if isinstance(X, Images):
        return X
    if type(X) is np.ndarray and X.dtype.kind != "O":
        images = Images.of(_check_batch(X, image_shape))
    elif is_sparse(X._meta if dask_arrays.is_dask(X) else X):
        raise TypeError("Images cannot be a sparse matrix. Use X.toarray() and image_shape=.")
    elif dask_arrays.is_dask(X):
        images = Images.of(_check_batch(dask_arrays.in_row_blocks(X), image_shape))
    else:
        X = [X] if hasattr(X, "getbands") else X  # one Pillow image
        is_list = isinstance(X, list | tuple) or (getattr(X, "dtype", 0) == "O" and X.ndim == 1)
        if is_list and len(X) and np.ndim(next(iter(X))) >= 2:
            images = _group_by_size(X, image_shape)
        else:
            images = Images.of(_check_batch(np.asarray(X), image_shape))
    first = images.groups[0].pixels.shape[3]
    if len(images.groups) > 1 or channels not in (None, first):
        if channels not in (None, first) and len(images.groups) == 1:
            require_channels_last(images)
        images.require_channels(channels or first)
    return images


def require_channels_last(images: Images) -> None:
    height, width, channels = shape = images.groups[0].pixels.shape[1:]
    if channels > max(height, 4) and (height <= 4 or width == channels):
        cause = (
            f"Images of shape {shape} look channels-first, and must be (height, width, "
            f"channels). Pass X.transpose(0, 2, 3, 1) or, if they really have {channels} "
            f"channels, set image_shape={shape}."
        )
        raise ImageError(dict.fromkeys(images.groups[0].rows.tolist(), cause))


def join_views(X: Any) -> Any:
    """Turn a tuple of two views of the same images into one array, with the channels of both."""
    if not isinstance(X, tuple) or len(X) != 2:
        return X
    first, second = (check_images(view).single_array("A view") for view in X)
    if len(first) != len(second):
        raise ValueError(
            f"The views have {len(first)} and {len(second)} images. Pass two views of each."
        )
    if first.shape[1:3] != second.shape[1:3]:
        raise ValueError(
            f"The views' sizes are {first.shape[1:3]} and {second.shape[1:3]}. Resize one."
        )
    return np.concatenate([first, second], axis=3)


def _group_by_size(X: Any, image_shape: Any) -> Images:
    images, members, causes = [np.asarray(x) for x in X], dict[Any, list[int]](), {}
    for row, (given, image) in enumerate(zip(X, images, strict=True)):
        alone = row if image.size > _MAX_STACKED_VALUES else None
        members.setdefault((image.shape, image.dtype, alone), []).append(row)
        if getattr(given, "mode", None) in ("P", "PA"):
            causes[row] = (
                "The pixels of a palette image are indices. Use image.convert('RGB'), or "
                "shallowfast.load_images(images)."
            )
    groups = []
    for rows in members.values():
        batch = images[rows[0]][None] if len(rows) == 1 else np.stack([images[i] for i in rows])
        try:
            groups.append(Batch(np.array(rows), _check_batch(batch, image_shape)))
        except ValueError as error:
            causes.update(dict.fromkeys(rows, str(error)))
    if causes:
        raise ImageError(causes)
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
    if not isinstance(X, np.ndarray) and dask_arrays.is_dask(X):
        return X.map_blocks(_readable, meta=_readable(np.empty((0,) * X.ndim, X.dtype)))
    X = np.asarray(X)
    kind = X.dtype.kind
    if kind in "US" or (kind == "O" and X.size and isinstance(X.flat[0], str | os.PathLike)):
        raise ValueError(
            "Pixels must be real numbers, but X holds text or paths. For files, wrap the estimator "
            "in shallowfast.ImagePipeline, or read them with shallowfast.load_images."
        )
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
