"""Files through an anomaly detector: a verdict for each, and figures against the truth."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import roc_auc_score

from shallowfast._support.ranges import split
from shallowfast.anomaly import AnomalyDetector
from shallowfast.io import Catalog, ImageFileError, Pixels, Preparation, list_images, read_all
from shallowfast.models.anomaly import Inspection
from shallowfast.pipeline._parts import find_bad_parts
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._streaming import Job, Scheduler, Source

_N_BINS = 2**14  # of the pixels' scores


class Verdict(NamedTuple):
    """One image's result. It has an ``inspection``, or else an ``error``."""

    path: str
    inspection: Inspection | None
    error: str | None

    @property
    def label(self) -> Literal["pass", "fail"] | None:
        if self.inspection is None:
            return None
        return "fail" if self.inspection.score > 1 else "pass"


def inspect_files(
    model: BaseEstimator, source: Source, *, scheduler: Scheduler = None
) -> Generator[Verdict, None, None]:
    """Yield a `Verdict` for each image, in order, reading a batch at a time.

    Boxes and maps are in the pixels of the file, even if the model resizes it.

    Parameters
    ----------
    model : fitted `AnomalyDetector`, or an `ImagePipeline` around one
    source : paths or images
    scheduler : str or ``distributed.Client``, optional
        A Dask cluster whose workers see the files under the same paths.
    """
    pipeline, catalog = ImagePipeline.from_fitted(model), list_images(source)
    if not isinstance(detector := pipeline.estimator_, AnomalyDetector):
        raise ValueError(f"This {type(detector).__name__} is not an AnomalyDetector.")
    function = partial(_inspect, detector, pipeline.preparation_)
    unresized = replace(pipeline.preparation_, size=None)
    job = Job(unresized, function, pipeline.n_jobs, pipeline.verbose)
    ranges = split(range(len(catalog)), job.batch_size(catalog), even=False)
    with closing(job.stream(catalog, ranges, scheduler, "Inspecting")) as batches:
        for batch, (values, errors, _) in batches:
            results = iter(values or ())
            for row, path in enumerate(catalog.paths[batch.start : batch.stop]):
                yield Verdict(path, None if row in errors else next(results), errors.get(row))


def _inspect(
    detector: AnomalyDetector, preparation: Preparation, images: Pixels
) -> list[Inspection]:
    sizes = [(x.shape[0], x.shape[1]) for x in images]
    if not all(map(preparation.keeps, sizes)):
        images = [preparation.resize(np.atleast_3d(x), x.shape[:2]) for x in images]
    return [x.resized(size) for x, size in zip(detector.inspect(images), sizes, strict=True)]


@dataclass(frozen=True)
class DetectorEvaluation:
    """What `evaluate_detector` found. Images that could not be read are left out."""

    image_auroc: float | None  # None without both good and bad parts
    pixel_auroc: float | None  # over the good parts and those with masks; None without masks
    n_good: int
    n_false_alarms: int
    n_bad: int
    n_misses: int
    n_masks: int
    classes: dict[str, tuple[int, int]]  # for each label, its images and those of them that fail
    good_scores: list[float]
    bad_scores: list[float]
    failures: dict[str, str]
    good_parts: Catalog = field(compare=False)  # the images of good_scores
    bad_parts: Catalog = field(compare=False)


def evaluate_detector(
    model: BaseEstimator, source: Source, y: ArrayLike | None = None, *, good: object = None
) -> DetectorEvaluation:
    """Compare a detector's verdicts with ``y``, or else with the source's own labels.

    ``good`` is the label of the good parts, unless that is good, ok, normal or pass, or 1 beside
    -1. The mask of ``test/KIND/NAME.jpg`` is ``ground_truth/KIND/NAME_mask.png`` or ``NAME.png``.
    """
    catalog = list_images(source).labelled(y)
    labels = catalog.require_labels()
    is_bad, scores = find_bad_parts(labels, good), np.full(len(catalog), np.nan)
    counts, n_masks, failures = np.zeros((2, _N_BINS), np.int64), 0, {}
    masks = [_find_mask(x) if bad else None for x, bad in zip(catalog.paths, is_bad, strict=True)]
    has_masks = any(masks)
    for row, (path, inspection, error) in enumerate(inspect_files(model, catalog)):
        if inspection is None:
            failures[path] = str(error)
            continue
        scores[row] = inspection.score
        if (mask := masks[row]) or (has_masks and not is_bad[row]):
            values = inspection.anomaly_map()
            bins = ((_N_BINS - 1) * values / (1 + values)).astype(np.intp)
            if mask:
                bins += _N_BINS * _read_mask(mask, inspection.size)
                n_masks += 1
            counts += np.bincount(bins.ravel(), minlength=counts.size).reshape(2, -1)
    if not (is_read := ~np.isnan(scores)).any():
        raise ImageFileError(failures)
    names, is_bad, scores = labels[is_read].astype(str), is_bad[is_read], scores[is_read]
    fails, pixel_auroc = scores > 1, None
    if counts.any(axis=1).all():
        truth, values = np.indices(counts.shape).reshape(2, -1)
        pixel_auroc = float(roc_auc_score(truth, values, sample_weight=counts.ravel()))
    return DetectorEvaluation(
        image_auroc=float(roc_auc_score(is_bad, scores)) if 0 < is_bad.mean() < 1 else None,
        pixel_auroc=pixel_auroc,
        n_good=int(np.sum(~is_bad)),
        n_false_alarms=int(np.sum(~is_bad & fails)),
        n_bad=int(np.sum(is_bad)),
        n_misses=int(np.sum(is_bad & ~fails)),
        n_masks=n_masks,
        classes={
            name: (int(np.sum(names == name)), int(fails[names == name].sum()))
            for name in np.unique(names).tolist()
        },
        good_scores=scores[~is_bad].tolist(),
        bad_scores=scores[is_bad].tolist(),
        failures=failures,
        good_parts=catalog[np.flatnonzero(is_read)[~is_bad]],
        bad_parts=catalog[np.flatnonzero(is_read)[is_bad]],
    )


def _find_mask(path: str) -> Path | None:
    image = Path(path).absolute()
    folder = image.parent.parent.parent / "ground_truth" / image.parent.name
    candidates = (folder / f"{image.stem}{ending}.png" for ending in ("_mask", ""))
    return next((x for x in candidates if x.is_file()), None)


def _read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    mask = read_all(list_images(path), Preparation(), 1).images[0].max(axis=2)
    if mask.shape != size:
        raise ValueError(
            f"{path} is {mask.shape[0]}×{mask.shape[1]} pixels, but its image {size[0]}×{size[1]}."
        )
    # A mask is 0 and white, perhaps with soft edges, or else holds small class numbers.
    return mask > (mask.max() // 2 if mask.max() > 127 else 0)
