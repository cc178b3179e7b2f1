"""A row of output for every image, whatever became of it."""

from collections.abc import Generator
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_outlier_detector

from shallowfast._base.composition import decider
from shallowfast.io import list_images
from shallowfast.pipeline._pipeline import ImagePipeline, is_uniform
from shallowfast.pipeline._streaming import Scheduler, Source


class Prediction(NamedTuple):
    """One image's result. An unknown image has no ``label``, and one that failed no ``score``."""

    path: str
    label: str | float | None
    score: float | None
    error: str | None

    @property
    def status(self) -> Literal["ok", "unknown", "error"]:
        return "error" if self.error is not None else "unknown" if self.label is None else "ok"


def predict_files(
    model: BaseEstimator, source: Source, *, scheduler: Scheduler = None
) -> Generator[Prediction, None, None]:
    """Yield ``(path, label, score, error)`` for each image, in order, reading a batch at a time.

    ``score`` is the label's probability if the model has ``predict_proba``. Otherwise it is the
    margin: by how much the label's ``decision_function`` leads that of the runner-up. An image for
    which the model's ``is_unknown`` is true has the label None, and the score of a blind guess.
    A detector's label is "pass" or, with a score above 1, "fail".

    Parameters
    ----------
    model : fitted `ImagePipeline` or classifier
    source : paths or images
    scheduler : str or ``distributed.Client``, optional
        A Dask cluster whose workers see the files under the same paths.
    """
    with closing(predict_batches(model, source, scheduler=scheduler)) as batches:
        for predictions, _ in batches:
            yield from predictions


def predict_batches(
    model: BaseEstimator, source: Source, *, scheduler: Scheduler = None
) -> Generator[tuple[list[Prediction], int], None, None]:
    """Yield the rows of `predict_files` in lists, each with the number of images it resized."""
    pipeline = ImagePipeline.from_fitted(model)
    method = "predict_proba" if hasattr(pipeline, "predict_proba") else "decision_function"
    if not hasattr(pipeline, method):
        raise ValueError(
            f"This {type(pipeline.estimator_).__name__} is not a classifier with scores, so it "
            "cannot predict. It may have features to extract."
        )
    catalog = list_images(source)
    with closing(pipeline._stream(method, catalog, scheduler)) as batches:
        for batch, (values, errors, n_resized) in batches:
            results = iter([] if values is None else _decide(pipeline, method, values))
            predictions = [
                Prediction(path, None, None, errors[row])
                if row in errors
                else Prediction(path, *next(results), None)
                for row, path in enumerate(catalog.paths[batch.start : batch.stop])
            ]
            yield predictions, n_resized


def _decide(model: ImagePipeline, method: str, values: np.ndarray) -> list[tuple[str, float]]:
    """Return each row's label and score."""
    if is_outlier_detector(model):
        return [("fail" if x < 0 else "pass", 1 - x) for x in values.tolist()]
    if values.ndim == 1:  # two classes
        values = np.column_stack([np.zeros_like(values), values])
    runner_up, inner = np.partition(values, -2, axis=1)[:, -2], decider(model.estimator_)
    chosen = inner.decide(values) if hasattr(inner, "decide") else values.argmax(axis=1)
    labels, best = model.classes_[chosen].astype(object), values[np.arange(len(values)), chosen]
    if hasattr(model, "is_unknown"):
        labels[is_uniform(values)] = None
    scores = best if method == "predict_proba" else best - runner_up
    return list(zip(labels.tolist(), scores.tolist(), strict=True))
