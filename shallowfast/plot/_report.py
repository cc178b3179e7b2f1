"""A review as one HTML page, which needs no other file, no network and no script."""

import base64
import copy
import functools
import io
import itertools
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from shallowfast._support.atomic import atomic_write
from shallowfast._support.text import printable
from shallowfast.io import Preparation, decode, for_estimator
from shallowfast.models.anomaly import Inspection
from shallowfast.pipeline import Entry, ImagePipeline, Review, ReviewList, as_text, inspect_files
from shallowfast.plot._anomalies import heat_map
from shallowfast.plot._attribution import evidence_map, has_evidence
from shallowfast.plot._canvas import as_picture

# These bound the size of a page.
MAX_ENTRIES, MAX_ROWS, _MAX_PER_GROUP, _MAX_TEXT_LENGTH = 100, 100, 4, 300
_SIDE, _HEAT_MAP_SIDE = 192, 256


def write_report(review: Review, path: str | os.PathLike[str]) -> None:
    """Write a review as a page of thumbnails, or as data if the name ends in ``.json``.

    The page shows the first 100 images of each list. It needs no matplotlib.
    """
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(review.as_dict(), indent=2, allow_nan=False) + "\n"
    else:
        text = _render(review)
    with atomic_write(path) as file:
        file.write(text.encode())


def _render(review: Review) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_as_plain_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = resources.files("shallowfast.plot").joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        review=review,
        estimator=" ".join(repr(review.model.estimator).split()),
        tables={name: (_worst_rows(rows), len(rows)) for name, rows in review.tables.items()},
        cards={name: _cards(x.entries) for name, x in review.lists.items()},
        pictures=functools.partial(_pictures, copy.copy(review.model).set_params(verbose=False)),
        has_evidence=has_evidence(review.model.estimator_),
        has_probabilities=hasattr(review.model, "predict_proba"),
        split_path=os.path.split,
    )


def _as_plain_text(value: object) -> object:
    """Spell out bytes and control characters, and shorten a long text. Escaping follows."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, str):
        return value
    text, half = printable(value), _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half]}…{text[-half:]}"


def _worst_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda x: 2 if x.get("recall") is None else x["recall"])[:MAX_ROWS]


def _cards(entries: list[Entry]) -> list[tuple[list[Entry], int]]:
    """Return the entries to show in each box, and how many more it stands for."""
    cards, n_shown = [], 0
    for _, members in itertools.groupby(entries, lambda x: x.row if x.group is None else x.group):
        group = list(members)
        # One copy of each label comes first, so that a conflict shows.
        firsts = list({x.label: x for x in reversed(group)}.values())[::-1]
        shown = list(dict.fromkeys(firsts + group))[:_MAX_PER_GROUP]
        if (n_shown := n_shown + len(shown)) > MAX_ENTRIES:
            break
        cards.append((shown, len(group) - len(shown)))
    return cards


def _pictures(model: ImagePipeline, images: ReviewList, entry: Entry) -> list[bytes]:
    """Return an image's thumbnail and overlay as JPEG; none if it cannot be read."""
    if images.catalog is None:
        return []
    shows_evidence = images.overlay == "evidence" and has_evidence(model.estimator_)
    as_it_is = Preparation(None if images.overlay else 2 * _SIDE, channel_order=model.channel_order)
    one = images.catalog[entry.row : entry.row + 1]
    if (decoded := decode(one, model.preparation_ if shows_evidence else as_it_is)).errors:
        return []
    picture = as_picture(decoded.images[0])
    if images.overlay == "heat map":
        (verdict,) = inspect_files(model, one)
        pictures = _worst_spot(picture, verdict.inspection) if verdict.inspection else []
    else:
        pictures = [_fitted(picture, _SIDE)]
    if shows_evidence:
        pictures.append(_with_evidence(model, for_estimator(decoded.images)[0], entry, pictures[0]))
    return list(map(_jpeg, pictures))


def _worst_spot(picture: Image.Image, inspection: Inspection) -> list[Image.Image]:
    """Return the heat map, and a close-up, since a defect may be too small for a thumbnail."""
    small, (left, top, right, bottom) = _fitted(picture, _HEAT_MAP_SIDE), inspection.box
    side = max(2 * (right - left), 2 * (bottom - top), min(picture.size) // 6)
    size = np.minimum(side, picture.size)
    corner = np.clip(([left + right, top + bottom] - size) // 2, 0, picture.size - size)
    close_up = _fitted(picture.crop((*corner.tolist(), *(corner + size).tolist())), _SIDE)
    return [heat_map(np.asarray(small), inspection.resized((small.height, small.width))), close_up]


def _fitted(picture: Image.Image, side: int) -> Image.Image:
    """Resize the longer side. Enlarged pixels stay square."""
    scale = side / max(picture.size)
    width, height = (max(round(x * scale), 1) for x in picture.size)
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS
    return picture.resize((width, height), method)


def _with_evidence(
    model: ImagePipeline, pixels: np.ndarray, entry: Entry, picture: Image.Image
) -> Image.Image:
    """Tint red what speaks for the predicted class over the true one, and blue the reverse."""
    classes = dict(zip(as_text(model.classes_).tolist(), model.classes_.tolist(), strict=True))
    shares = evidence_map(model.estimator_, pixels, classes[entry.predicted])
    if entry.label in classes:
        shares = shares - evidence_map(model.estimator_, pixels, classes[entry.label])
    blurred = ndimage.gaussian_filter(shares, 0.03 * min(shares.shape)).astype(np.float32)
    values = np.asarray(Image.fromarray(blurred).resize(picture.size, Image.Resampling.BILINEAR))
    opacity = 0.65 * np.minimum(np.abs(values) / (np.quantile(np.abs(values), 0.99) or 1), 1)
    tint = np.where(values[..., None] > 0, (255, 30, 30), (20, 90, 255)).astype(np.uint8)
    mask = Image.fromarray((255 * opacity).astype(np.uint8))
    return Image.composite(Image.fromarray(tint), picture.convert("L").convert("RGB"), mask)


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "jpeg", quality=80)
    return file.getvalue()
