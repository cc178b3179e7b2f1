"""A model's predictions, set against the true labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from shallowfast.io import Catalog, ImageFileError
from shallowfast.pipeline._pipeline import ImagePipeline, label_text
from shallowfast.pipeline._predictions import predict_batches


@dataclass(frozen=True)
class ClassFigures:
    """A share of no images is None."""

    label: str
    n_images: int
    precision: float | None
    recall: float | None
    f1: float


@dataclass(frozen=True)
class Evaluation:
    truth: np.ndarray
    predicted: np.ndarray
    classes: list[str]  # those that occur on either side
    confusions: sparse.csr_array  # true classes by predicted ones
    unknown_classes: list[str]
    failures: dict[str, str]
    n_resized: int

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.truth == self.predicted))

    def by_class(self) -> list[ClassFigures]:
        counts = (
            self.confusions.diagonal(),
            self.confusions.sum(axis=1),
            self.confusions.sum(axis=0),
        )
        return [
            ClassFigures(
                label,
                true,
                right / chosen if chosen else None,
                right / true if true else None,
                2 * right / (true + chosen),
            )
            for label, right, true, chosen in zip(
                self.classes, *(x.tolist() for x in counts), strict=True
            )
        ]

    def commonest_mistakes(self, most: int) -> list[tuple[str, str, int]]:
        cells = self.confusions.tocoo()
        mistakes = [
            (self.classes[true], self.classes[chosen], int(count))
            for true, chosen, count in zip(cells.row, cells.col, cells.data, strict=True)
            if true != chosen
        ]
        return sorted(mistakes, key=lambda mistake: -mistake[2])[:most]


def evaluate_files(model: ImagePipeline, catalog: Catalog, labels: Any = None) -> Evaluation:
    """Compare labels as text, and leave out the images that fail."""
    truth = label_text(catalog.labelled(labels).require_labels())
    known = label_text(model.classes_).tolist() if hasattr(model, "classes_") else None
    if known is not None and set(known).isdisjoint(truth.tolist()):
        raise ValueError(
            f"None of the labels ({', '.join(np.unique(truth)[:3])}, …) is a class of the model "
            f"({', '.join(known[:3])}, …)."
        )
    chosen, is_read, n_resized = [], [], 0
    failures: dict[str, str] = {}
    for predictions, resized in predict_batches(model, catalog):
        chosen += [x.label for x in predictions if x.error is None]
        is_read += [x.error is None for x in predictions]
        failures |= {x.path: x.error for x in predictions if x.error is not None}
        n_resized += resized
    if not chosen:
        raise ImageFileError(failures)
    truth, predicted = truth[is_read], label_text(np.array(chosen))
    classes, places = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    if all(map(str.isdecimal, classes)):  # 9 before 10
        order = np.argsort([len(name) for name in classes], kind="stable")
        classes, places = classes[order], np.argsort(order)[places]
    confusions = sparse.csr_array(
        (np.ones(len(truth), np.int64), tuple(places.reshape(2, -1))), shape=(len(classes),) * 2
    )
    unknown = sorted(set(truth.tolist()).difference(known or ()))
    return Evaluation(truth, predicted, classes.tolist(), confusions, unknown, failures, n_resized)
