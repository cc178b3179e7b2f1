"""Pictures of what an anomaly detector finds."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from sklearn.base import BaseEstimator

from shallowfast.io import Catalog, ImageFileError, Preparation, list_images, read_all
from shallowfast.models.anomaly import Inspection
from shallowfast.pipeline import ImagePipeline, Source, inspect_files
from shallowfast.plot._canvas import as_picture, new_figure, show, show_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# At each of these scores, a heat map has this red, green, blue and opacity.
_SCORES = (0.5, 1.0, 1.5)
_COLORS = ((255, 255, 0, 0), (255, 120, 0, 110), (255, 0, 0, 150))


def heat_map(image: ArrayLike, inspection: Inspection) -> Image.Image:
    """Return an image with its scores laid over it, and a box around the worst spot if it fails.

    All heat maps share one scale: yellow from a score of 0.5, orange at 1, and red at 1.5. This
    needs no matplotlib.
    """
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.shape[:2] != inspection.size:
        raise ValueError(f"The image is {pixels.shape[:2]}, but {inspection.size} was inspected.")
    picture = as_picture(pixels)
    steps = np.arange(256) * _SCORES[-1] / 255
    palette = np.transpose([np.interp(steps, _SCORES, x) for x in zip(*_COLORS, strict=True)])
    levels = np.minimum(inspection.anomaly_map() / steps[1], 255).astype(np.uint8)
    heat = Image.fromarray(palette.astype(np.uint8)[levels])
    picture.paste(heat, mask=heat)
    if inspection.score > 1:
        ImageDraw.Draw(picture).rectangle(
            inspection.box, None, "cyan", max(picture.size) // 400 + 1
        )
    return picture


def anomalies(model: BaseEstimator, image: Source) -> "Figure":
    """Draw an image beside its `heat_map`, and a detector's scores by themselves."""
    pipeline = ImagePipeline.from_fitted(model)
    catalog = image if isinstance(image, Catalog) else list_images([image])
    if len(catalog) != 1:
        raise ValueError(f"A picture is of one image, but the source holds {len(catalog):,}.")
    (verdict,) = inspect_files(pipeline, catalog)
    if (found := verdict.inspection) is None:
        raise ImageFileError({verdict.path: str(verdict.error)})
    pixels = read_all(catalog, Preparation(channel_order=pipeline.channel_order), 1).images[0]
    figure = new_figure(10, 3 * np.clip(found.size[0] / found.size[1], 0.3, 2) + 0.35)
    left, middle, right = figure.subplots(1, 3)
    show_image(left, pixels, "Image")
    show(middle, np.asarray(heat_map(pixels, found)), f"Score {found.score:.2f}: {verdict.label}")
    drawn = show(
        right, found.anomaly_map(), "Scores", cmap="inferno", vmin=0, vmax=max(found.score, 1)
    )
    figure.colorbar(drawn, ax=right, shrink=0.8)
    return figure


def score_histogram(good_scores: ArrayLike, bad_scores: ArrayLike = ()) -> "Figure":
    """Draw how a detector's scores of good and of bad parts lie about its threshold of 1."""
    good, bad = (np.maximum(np.asarray(x, float), 0.01) for x in (good_scores, bad_scores))
    both = np.concatenate([good, bad, [0.5, 2]])
    figure = new_figure(6, 3.5)
    axes, bins = figure.subplots(), np.geomspace(both.min(), both.max(), 41).tolist()
    for scores, name, color in (good, "Good", "tab:blue"), (bad, "Bad", "tab:red"):
        if len(scores):
            axes.hist(scores, bins, label=f"{name} ({len(scores):,})", color=color, alpha=0.6)
    axes.axvline(1, color="black", linestyle="--", label="Threshold")
    axes.set(xscale="log", xlabel="Score", ylabel="Images")
    axes.legend()
    return figure
