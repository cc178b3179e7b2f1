"""Pictures that look like images: filters, codes, saliency and evidence."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage
from sklearn.base import BaseEstimator

from shallowfast._data.images import check_images
from shallowfast._support.checks import check_integer, check_number
from shallowfast._support.types import ImagesLike
from shallowfast.features.hashing import HashNetwork
from shallowfast.features.pooled import PooledNetwork
from shallowfast.ops import saliency as saliency_of
from shallowfast.pipeline import Source
from shallowfast.plot._attribution import class_index, evidence_map
from shallowfast.plot._canvas import centred_colours, label_text, new_figure, show, show_image
from shallowfast.plot._parts import as_seen, networks_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SALIENCY_IMAGES = 16
_FILTERS_PER_ROW, _MAPS_PER_ROW = 16, 5


def filters(model: BaseEstimator, most: int = 64) -> "Figure":
    """Draw the first ``most`` filters of each stage of a network, or of a model's networks.

    Mid-grey is zero, and each filter has its own contrast. Three channels of an image are shown
    as colour; of any other number, a filter's strongest is shown. A pooled network's filters are
    its ``dictionaries_``.
    """
    most = check_integer("most", most, 1, 4096)
    banks = [bank for net in networks_in(model) for bank in _banks(net)]
    across = min(max(_FILTERS_PER_ROW, math.isqrt(most)), most, max(len(x) for _, x, _ in banks))
    mosaics = [_mosaic(bank[:most], is_colour, across) for _, bank, is_colour in banks]
    width = min(max(0.55 * across, 5), 12)
    heights = [np.clip(width * len(x) / x.shape[1], 0.3, width) for x in mosaics]
    figure = new_figure(width, sum(heights) + 0.35 * len(banks))
    panels = figure.subplots(len(banks), squeeze=False, height_ratios=heights)[:, 0]
    for axes, mosaic, (name, bank, _) in zip(panels, mosaics, banks, strict=True):
        count = f"{most} of {len(bank):,}" if len(bank) > most else len(bank)
        title = f"{name}: {count} filters of {bank.shape[2]}×{bank.shape[3]}"
        show(axes, mosaic, title, interpolation="nearest")
        axes.set_aspect("equal")
    return figure


def codes(model: BaseEstimator, image: Source, most: int = 19) -> "Figure":
    """Draw an image and its first ``most`` maps of codes, under a model's first hash network."""
    net = next((x for x in networks_in(model) if isinstance(x, HashNetwork)), None)
    if net is None:
        raise TypeError(f"Only hash networks make codes, and this {type(model).__name__} has none.")
    images = net.model_.read(as_seen(model, image)[1])
    maps = net.encode(images)[0][: check_integer("most", most, 1, 256)]
    figure, panels = _panels(1 + len(maps), _MAPS_PER_ROW, maps.shape[1:], 1.8)
    show_image(panels[0], images.groups[0].pixels[0], "Image")
    for index, (axes, own) in enumerate(zip(panels[1:], maps, strict=True)):
        drawn = show(axes, own, f"Map {index}", vmin=0, vmax=2**net.model_.bits - 1, cmap="viridis")
    figure.colorbar(drawn, ax=panels, label="Code", shrink=0.8, aspect=30)
    return figure


def saliency(X: ImagesLike) -> "Figure":
    """Draw up to 16 images, each beside its `ops.saliency`."""
    images = check_images(X)
    if len(images) > MAX_SALIENCY_IMAGES:
        raise ValueError(
            f"A figure holds {MAX_SALIENCY_IMAGES} images, and X has {len(images):,}. Pass fewer; "
            "for one image, pass X[None]."
        )
    figure, panels = _panels(2 * len(images), 4, max(images.sizes), 2.2)
    for row in range(len(images)):
        pixels = images.take(np.array([row])).single_array("saliency")
        salient = saliency_of(pixels)[0]
        show_image(panels[2 * row], pixels[0], f"Image {row}")
        show(panels[2 * row + 1], salient, f"Saliency, up to {salient.max():.2f}", cmap="magma")
    return figure


def evidence(
    model: BaseEstimator, image: Source, label: object = None, smoothing: float = 0.03
) -> "Figure":
    """Draw an image beside its `evidence_map`: red speaks for the class, and blue against it.

    The map is blurred by a Gaussian whose deviation is ``smoothing`` times the image's shorter
    side. With 0, each pixel shows its own share.
    """
    smoothing = min(check_number("smoothing", smoothing), 1)
    model, X = as_seen(model, image)
    index = class_index(model, X, label)
    shares = evidence_map(model, X[0], model.classes_[index])
    pixels = networks_in(model)[0].model_.read(X).groups[0].pixels[0]
    blurred = ndimage.gaussian_filter(shares, smoothing * min(shares.shape))
    figure, (left, middle, right) = _panels(3, 3, shares.shape, 3)
    colours = centred_colours(blurred)
    show_image(left, pixels, "Image")
    show_image(middle, pixels.mean(axis=2, keepdims=True))
    strength = 0.6 * np.minimum(np.abs(blurred) / colours["vmax"], 1)
    title = f"Evidence for {label_text(model.classes_[index])}"
    show(middle, np.sign(blurred), title, alpha=strength, cmap="bwr", vmin=-1, vmax=1)
    drawn = show(right, blurred, f"Sum {shares.sum():+.2f}", **colours)
    figure.colorbar(drawn, ax=right, label="Score per pixel", shrink=0.8, format="%.1e")
    return figure


def _panels(count: int, across: int, size: Any, inches: float) -> tuple["Figure", list[Any]]:
    across = min(across, count)
    down, height = -(-count // across), inches * np.clip(size[0] / size[1], 0.3, 2)
    figure = new_figure(inches * across + 1, (height + 0.35) * down)
    return figure, [figure.add_subplot(down, across, 1 + index) for index in range(count)]


def _banks(net: Any) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Yield each stage's name and filters, and whether their channels are colours."""
    name, unit = type(net).__name__, "layer" if isinstance(net, PooledNetwork) else "stage"
    if hasattr(net, "flows_"):
        cascades = [(f"{name} ({label_text(flow.name)})", flow.filters_) for flow in net.flows_]
    else:
        cascades = [(name, net.dictionaries_ if unit == "layer" else net.filters_)]
    for title, stages in cascades:
        for depth, bank in enumerate(stages):
            yield f"{title}, {unit} {depth + 1}", bank, depth == 0 and bank.shape[1] == 3


def _mosaic(bank: np.ndarray, is_colour: bool, across: int) -> np.ndarray:
    """Lay filters out in rows, as one RGB image with white between them."""
    if not is_colour:
        strongest = np.square(bank).sum(axis=(2, 3)).argmax(axis=1)
        bank = bank[np.arange(len(bank)), strongest, None]
    # Short of white, so that a flat filter stands out from the page.
    peaks = np.abs(bank).max(axis=(1, 2, 3), keepdims=True)
    tiles = (0.5 + 0.42 * bank / np.where(peaks > 0, peaks, 1)).transpose(0, 2, 3, 1)
    tiles = tiles.repeat(4, axis=1).repeat(4, axis=2)
    height, width = np.add(tiles.shape[1:3], 2)
    cells = np.ones((-(-len(tiles) // across) * across, height, width, 3))
    cells[: len(tiles), 1:-1, 1:-1] = tiles
    return cells.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)
