"""Every picture that a model allows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from shallowfast._base import composition
from shallowfast._base.network import ImageNetwork
from shallowfast.anomaly import AnomalyDetector
from shallowfast.io import for_estimator, list_images, read_all
from shallowfast.pipeline import ImagePipeline, Source
from shallowfast.plot._anomalies import anomalies, score_histogram
from shallowfast.plot._attribution import has_evidence
from shallowfast.plot._charts import coefficients, mds
from shallowfast.plot._maps import codes, evidence, filters, saliency

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_SAMPLES = 300


def overview(model: BaseEstimator, source: Source | None = None) -> Iterator[tuple[str, "Figure"]]:
    """Yield the name and the figure of each picture that a fitted model allows.

    A source adds the pictures of its first image and, if it has labels, those of up to 300 images.
    """
    pipeline = ImagePipeline.from_fitted(model)
    estimator = pipeline.estimator_
    if isinstance(estimator, AnomalyDetector):
        yield "scores", score_histogram(estimator.good_scores_, estimator.bad_scores_)
        if source is not None:
            yield "anomalies", anomalies(pipeline, list_images(source)[:1])
        return
    if any(isinstance(x, ImageNetwork) for x in composition.image_readers(estimator)):
        yield "filters", filters(estimator)
    if source is None:
        return
    sample = list_images(source).sample(_MAX_SAMPLES)
    pixels, labels = read_all(sample, pipeline.preparation_).images, sample.complete_labels
    images = for_estimator(pixels)
    if composition.hash_networks(estimator):
        yield "codes", codes(estimator, images[0])
    if pixels[0].shape[2] <= 4:  # Saliency compares colours.
        yield "saliency", saliency([images[0]])
    if has_evidence(estimator):
        yield "evidence", evidence(estimator, images[0])
    if labels is None:
        return
    if len(labels) >= 3 and (makers := composition.feature_makers(estimator)):
        yield "mds", mds(composition.side_by_side(makers, "transform", None, images), labels)
    if hasattr(estimator, "coefficients"):
        atoms = estimator.classes_[estimator.atom_classes_]
        yield "coefficients", coefficients(estimator.coefficients(images), labels, atoms)
