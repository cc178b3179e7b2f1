"""Reading the training images, fitting on them, and validating on a share that is held out."""

import itertools
import math
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_outlier_detector

import shallowfast.io as io
from shallowfast._base import composition
from shallowfast._data.folds import hold_out
from shallowfast._data.groups import find_groups, first_of_group
from shallowfast._data.images import check_images
from shallowfast._data.labels import check_labels, check_sample_weight
from shallowfast._data.validation import Validation, summarize_validation
from shallowfast._support.errors import ImageError
from shallowfast._support.threads import thread_count, using_jobs
from shallowfast.io import Catalog, Decoded, Pixels, Preparation, count_sizes, for_estimator
from shallowfast.pipeline._parts import training_parts
from shallowfast.pipeline._routing import fit_routed
from shallowfast.pipeline._streaming import take

if TYPE_CHECKING:
    from shallowfast.pipeline._pipeline import ImagePipeline

# With size="auto", images stay larger than usual only while all of them fit in this, as 8-bit RGB.
_MAX_TRAINING_BYTES = 10**9


@dataclass(eq=False, repr=False)
class TrainingSet:
    """Prepared images in memory, as `ImagePipeline.read` returns them.

    With ``skip_bad``, `fit` moves those that the estimator refuses to ``failures``.
    """

    catalog: Catalog  # their paths, labels and groups
    images: Pixels
    sample_weight: np.ndarray | None
    unlabeled: Pixels | None
    preparation: Preparation
    n_resized: int
    failures: dict[str, str]  # the cause for each path that `skip_bad` left out

    def _drop(self, causes: dict[int, str]) -> None:
        """Take rows out of everything but the images."""
        labels, rows = self.catalog.complete_labels, list(causes)
        self.failures = self.failures | self.catalog.error(causes).causes
        self.catalog = self.catalog.without(rows)
        if self.sample_weight is not None:
            self.sample_weight = np.delete(self.sample_weight, rows)
        if labels is not None and len(lost := np.setdiff1d(labels, np.delete(labels, rows))):
            names = ", ".join(map(str, lost))
            warnings.warn(f"These classes have no readable image: {names}.", stacklevel=4)


def as_fitted(estimator: BaseEstimator) -> Preparation:
    """Return the size and colour that an estimator's networks have been fitted on, if any."""
    reader = next(composition.image_readers(estimator))
    size, channels = (getattr(reader, x, None) for x in ("image_size_", "n_channels_"))
    color = next((name for name, count in io.CHANNELS.items() if count == channels), None)
    return Preparation(size and tuple(size), False, color)


def read(
    model: "ImagePipeline", catalog: Catalog, unlabeled: Catalog | None, weights: ArrayLike | None
) -> TrainingSet:
    weights = None if weights is None else check_sample_weight(weights, len(catalog))
    if is_outlier_detector(model.estimator):
        # A defect may be a few pixels wide, so fewer images are better than smaller ones.
        model = clone(model).set_params(size=None if model.size == "auto" else model.size)
        catalog = training_parts(catalog, io.check_preparation(model.size, model.crop, None))
    catalogs = [catalog] if unlabeled is None else [catalog, unlabeled]
    if not any(getattr(x, "image_shape", 0) for x in composition.image_readers(model.estimator)):
        catalog.require_channels_last()
    frozen = as_fitted(clone(model.estimator))  # Only frozen networks stay fitted in a clone.
    size = frozen.size if frozen.size and isinstance(model.size, str) else model.size
    color = frozen.color if frozen.color and model.color == "auto" else model.color
    asked = io.check_preparation(size, model.crop, color, model.channel_order)
    if isinstance(size, str) and isinstance(asked.size, int):
        affordable = math.isqrt(_MAX_TRAINING_BYTES // (3 * sum(map(len, catalogs))))
        wanted = min(composition.max_side(model.estimator), affordable)
        asked = replace(asked, size=max(asked.size, wanted))

    sets = [_decode(model, x, asked) for x in catalogs]
    if isinstance(size, str):
        asked = _settle_size(model.estimator, asked, sets[0])
        for index, own in enumerate(catalogs):
            if not all(map(asked.keeps, count_sizes(sets[index].images))):
                # From the files again: resampling twice would differ from what predict does.
                sets[index] = _decode(model, own, asked)
    preparation = io.settle_pixels(asked, color, [x.images for x in sets])
    images, *others = (io.converted(x.images, preparation) for x in sets)
    failures = {} if unlabeled is None else unlabeled.error(sets[1].errors).causes
    extra, n_resized = others[0] if others else None, sum(x.n_resized for x in sets)
    data = TrainingSet(catalog, images, weights, extra, preparation, n_resized, failures)
    if sets[0].errors:
        data._drop(sets[0].errors)
    return data


def _decode(model: "ImagePipeline", catalog: Catalog, preparation: Preparation) -> Decoded:
    decoded = io.read_readable(catalog, preparation, model.n_jobs, model.verbose)
    decoded = _without_odd_channels(decoded, model.color == "auto")
    if decoded.errors and not (model.skip_bad and len(decoded.images)):
        raise catalog.error(decoded.errors)
    return decoded


def _without_odd_channels(decoded: Decoded, joins_grey_and_rgb: bool) -> Decoded:
    """Turn the images whose number of channels is not the most common one into errors."""
    if not isinstance(images := decoded.images, list) or not images:
        return decoded
    counts = np.array([3 if joins_grey_and_rgb and x.shape[2] == 1 else x.shape[2] for x in images])
    is_odd = counts != np.bincount(counts).argmax()
    rows = np.delete(np.arange(len(decoded)), list(decoded.errors))[is_odd].tolist()
    odd = zip(rows, itertools.compress(images, is_odd), strict=True)
    causes = {row: f"it has {x.shape[2]} channel(s), unlike most images" for row, x in odd}
    return Decoded(
        take(images, np.flatnonzero(~is_odd)), decoded.errors | causes, decoded.n_resized
    )


def _settle_size(estimator: BaseEstimator, limit: Preparation, decoded: Decoded) -> Preparation:
    """Return what brings later images to the scale of those that were read under a limit."""
    sizes = count_sizes(decoded.images)
    if composition.needs_one_size(estimator) or (len(sizes) == 1 and not decoded.n_resized):
        by_area = sorted(sizes.elements(), key=lambda size: (size[0] * size[1], size))
        return replace(limit, size=by_area[len(by_area) // 2])
    return limit if decoded.n_resized else replace(limit, size=max(map(max, sizes)))


def fit_estimator(model: "ImagePipeline", data: TrainingSet) -> BaseEstimator:
    """Return a fitted clone of the pipeline's estimator. An image that it refuses is named."""
    groups = data.catalog.groups
    try:
        return fit_routed(
            model.estimator,
            model,
            for_estimator(data.images),
            data.catalog.complete_labels,  # A transformer may hold a supervised network.
            groups=None if groups is None else first_of_group(groups, len(groups)),
            X_unlabeled=None if data.unlabeled is None else for_estimator(data.unlabeled),
            sample_weight=data.sample_weight,
        )
    except ImageError as error:
        if max(error.causes) >= len(data.catalog):  # one of the unlabelled images
            raise
        # If half of the images are refused, the fault is in the settings.
        if not model.skip_bad or 2 * len(error.causes) >= len(data.catalog):
            raise data.catalog.error(error.causes) from None
        data.images = take(data.images, np.delete(np.arange(len(data.catalog)), list(error.causes)))
        data._drop(error.causes)
    return fit_estimator(model, data)


def validate(model: "ImagePipeline", data: TrainingSet, share: float) -> Validation:
    classes, labels = check_labels(data.catalog.require_labels(), len(data.catalog), "Validation")
    images, threads = check_images(data.images), thread_count(model.n_jobs)
    groups, n_near_copies = find_groups(images, data.catalog.groups, threads, labels)
    is_held = hold_out(labels, groups, share, np.random.default_rng(0))
    held, rest = np.flatnonzero(is_held), np.flatnonzero(~is_held)
    predicted = np.zeros(0, int)
    if len(held):
        weights = None if data.sample_weight is None else data.sample_weight[rest]
        fewer = replace(data, catalog=data.catalog[rest], images=take(data.images, rest))
        estimator = fit_estimator(model, replace(fewer, sample_weight=weights))
        with using_jobs(model.n_jobs):
            chosen = estimator.predict(for_estimator(take(data.images, held)))
        predicted = np.searchsorted(classes, chosen)
    return summarize_validation(
        classes, labels, held, predicted, groups=groups, n_near_copies=n_near_copies
    )
