"""A review: a summary of some work, and lists of the images that a person should look at."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from shallowfast.io import Catalog
from shallowfast.pipeline._pipeline import ImagePipeline, as_text
from shallowfast.pipeline._predictions import Prediction


class Entry(NamedTuple):
    """One image of a list. Labels are text, and what does not apply is None."""

    row: int  # in the list's catalog
    path: str
    label: str | None = None  # as it was given
    predicted: str | None = None
    score: float | None = None
    group: int | None = None  # shared by the copies of one picture
    error: str | None = None


@dataclass(frozen=True, eq=False)
class ReviewList:
    """Images of one kind, the most urgent first."""

    title: str
    advice: str
    entries: list[Entry]
    catalog: Catalog | None  # None if the images cannot be shown
    overlay: Literal["evidence", "heat map"] | None = None
    n_omitted: int = 0  # the further images of this kind


@dataclass(frozen=True, eq=False, repr=False)
class Review:
    """What `review_training`, `review_evaluation` and `review_predictions` return.

    Attributes
    ----------
    summary : dict
        Counts are ints, and shares are floats.
    notes : list of str
    tables : dict of str to list of dict
    lists : dict of str to ReviewList
        Each has a ``title``, and ``entries`` that are named tuples.
    """

    title: str
    model: ImagePipeline
    summary: dict[str, int | float | None]
    notes: list[str]
    tables: dict[str, list[dict[str, Any]]]
    lists: dict[str, ReviewList]

    def as_dict(self) -> dict[str, Any]:
        """Return everything but the model, as JSON data."""
        lists = {
            name: {
                "n_images": len(x.entries) + x.n_omitted,
                "entries": [_known_fields(entry) for entry in x.entries],
            }
            for name, x in self.lists.items()
        }
        return {"summary": self.summary, "notes": self.notes, "tables": self.tables, "lists": lists}


def _known_fields(entry: Entry) -> dict[str, Any]:
    return {key: x for key, x in entry._asdict().items() if x is not None and key != "row"}


def predicted_text(label: object) -> str | None:
    return None if label is None else str(as_text(np.array([label]))[0])


def predicted_entry(row: int, prediction: Prediction) -> Entry:
    """Return the entry of an image that has no given label. Unknown images show no score."""
    score = None if prediction.label is None else prediction.score
    return Entry(row, prediction.path, predicted=predicted_text(prediction.label), score=score)


def list_scored(title: str, advice: str, catalog: Catalog, scores: dict[int, float]) -> ReviewList:
    """Return a list of a detector's parts, in the order of ``scores``, whose keys are rows."""
    labels = None if catalog.labels is None else as_text(catalog.labels).tolist()
    entries = [
        Entry(row, catalog.paths[row], labels and labels[row], score=score)
        for row, score in scores.items()
    ]
    return ReviewList(title, advice, entries, catalog, "heat map")


def list_errors(causes: Iterable[tuple[str, str]], n_omitted: int = 0) -> ReviewList:
    entries = [Entry(row, path, error=cause) for row, (path, cause) in enumerate(causes)]
    advice = "These were left out. Mend or remove them."
    return ReviewList("Files that cannot be used", advice, entries, None, n_omitted=n_omitted)
