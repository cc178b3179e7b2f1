"""A row of output for every image, whatever became of it."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from shallowfast.io import list_images
from shallowfast.pipeline._pipeline import ImagePipeline


class Prediction(NamedTuple):
    """One image's result. With an ``error``, ``label`` and ``score`` are None."""

    path: str
    label: Any
    score: float | None
    error: str | None


def predict_files(
    model: Any, source: Any, *, scheduler: Any = None
) -> Generator[Prediction, None, None]:
    """Yield ``(path, label, score, error)`` for each image, in order and in constant memory.

    ``score`` is the label's probability if the model has ``predict_proba``. Otherwise it is the
    margin: by how much the label's ``decision_function`` leads that of the runner-up.

    Parameters
    ----------
    model : fitted `ImagePipeline` or classifier
    source : paths or images
    scheduler : str or ``distributed.Client``, optional
        A Dask cluster whose workers see the files under the same paths.
    """
    with closing(predict_batches(model, source, scheduler)) as batches:
        for predictions, _ in batches:
            yield from predictions


def score_method(model: ImagePipeline) -> str:
    for method in ("predict_proba", "decision_function"):
        if hasattr(model, method):
            return method
    raise ValueError(
        f"This {type(model.estimator_).__name__} is not a classifier with scores, so it cannot "
        "predict. It may have features to extract."
    )


def predict_batches(
    model: Any, source: Any, scheduler: Any = None
) -> Generator[tuple[list[Prediction], int], None, None]:
    """Yield each batch's predictions, and the number of its images that were resized."""
    pipeline = ImagePipeline.from_fitted(model)
    method, catalog = score_method(pipeline), list_images(source)
    with closing(pipeline._stream(method, catalog, scheduler)) as batches:
        for batch, outcome in batches:
            results = iter(_decide(outcome.values, pipeline.classes_, method == "predict_proba"))
            predictions = [
                Prediction(path, None, None, outcome.errors[row])
                if row in outcome.errors
                else Prediction(path, *next(results), None)
                for row, path in enumerate(catalog.paths[batch.start : batch.stop])
            ]
            yield predictions, outcome.n_resized


def _decide(values: Any, classes: np.ndarray, are_probabilities: bool) -> list[tuple[Any, float]]:
    if values is None:
        return []
    if values.ndim == 1:  # two classes
        values = np.column_stack([np.zeros_like(values), values])
    runner_up, best = np.partition(values, -2, axis=1)[:, -2:].T
    scores = best if are_probabilities else best - runner_up
    return list(zip(classes[values.argmax(axis=1)].tolist(), scores.tolist(), strict=True))
