"""How a classifier did on held-out images, class by class, in figures and in words."""

import math
from dataclasses import dataclass

import numpy as np

from shallowfast._support.text import printable

_MAX_LISTED_CLASSES, _MAX_NAMED_CLASSES = 20, 5
# With fewer held-out images than both of these, holding one out weakens the model markedly.
_FEW_PER_CLASS, _FEW_IN_ALL = 4, 1000


@dataclass(frozen=True)
class Validation:
    """The arrays have an entry per class. Figures that rest on no image are NaN."""

    classes: np.ndarray
    class_sizes: np.ndarray
    recall: np.ndarray
    n_held_out: int
    accuracy: float
    balanced_accuracy: float
    beats_guessing: bool
    n_near_copies: int

    def lines(self, kind: str = "Estimated") -> list[str]:
        """Return the accuracy, a table of the classes and the remarks, safe for a terminal."""
        if not self.n_held_out:
            return ["No class has two distinct images or groups to validate on.", *self.remarks()]
        listed = np.sort(np.argsort(self.recall, kind="stable")[:_MAX_LISTED_CLASSES])
        table = [("Class", "Images", "Recall")] + [
            (printable(str(self.classes[i])), f"{self.class_sizes[i]:,}", _percent(self.recall[i]))
            for i in listed
        ]
        width, n_others = max(len(row[0]) for row in table), len(self.classes) - len(listed)
        return [
            f"{kind} accuracy: {_percent(self.accuracy)} (balanced accuracy: "
            f"{_percent(self.balanced_accuracy)}), from {self.n_held_out:,} held-out images.",
            *(f"  {name:<{width}}  {size:>7}  {recall:>6}" for name, size, recall in table),
            *(
                [f"  These have the lowest recall; {n_others:,} more are not listed."]
                * (n_others > 0)
            ),
            *self.remarks(),
        ]

    def remarks(self) -> list[str]:
        """Return what a reader must know before trusting the figures."""
        remarks, left_out = [], self.classes[np.isnan(self.recall)]
        n_validated = len(self.classes) - len(left_out)
        if n_validated > 1 and not self.beats_guessing:
            remarks.append(
                "On this evidence the model is no better than guessing, which has a balanced "
                f"accuracy of {1 / n_validated:.1%}."
            )
        if self.n_near_copies:
            copies = "near copy" if self.n_near_copies == 1 else "near copies"
            remarks.append(
                f"Found {self.n_near_copies:,} {copies}. Copies are held out with their originals."
            )
        if n_validated and len(left_out):
            names = [printable(str(x)) for x in left_out[:_MAX_NAMED_CLASSES]]
            listing = ", ".join(names + ["…"] * (len(left_out) > len(names)))
            remarks.append(f"The estimate leaves out {len(left_out):,} class(es): {listing}.")
        if 0 < self.n_held_out < _FEW_IN_ALL and self.class_sizes.mean() < _FEW_PER_CLASS:
            remarks.append("With so few images per class, the estimate is likely to be too low.")
        return remarks

    def as_dict(self) -> dict[str, object]:
        """Return the figures as JSON data, with None for NaN."""
        return {
            "accuracy": _or_none(self.accuracy),
            "balanced_accuracy": _or_none(self.balanced_accuracy),
            "n_images": self.n_held_out,
            "classes": self.classes.tolist(),
            "class_sizes": self.class_sizes.tolist(),
            "recall": [_or_none(x) for x in self.recall.tolist()],
            "beats_guessing": self.beats_guessing,
            "n_near_copies": self.n_near_copies,
        }


def summarize_validation(
    classes: np.ndarray,
    labels: np.ndarray,
    held_rows: np.ndarray,
    predicted: np.ndarray,
    *,
    groups: np.ndarray | None = None,
    n_near_copies: int = 0,
    optimism: tuple[float, float] = (0.0, 0.0),
) -> Validation:
    """Summarize the predictions for ``held_rows``. They and ``labels`` index ``classes``.

    ``optimism`` is taken off the accuracy and the balanced accuracy.
    """
    held, count = labels[held_rows], len(classes)
    held_sizes, hits = (np.bincount(x, minlength=count) for x in (held, held[predicted == held]))
    is_validated = held_sizes > 0
    recall = np.where(is_validated, hits / held_sizes.clip(1), np.nan)
    accuracy = balanced = needed = math.nan
    if len(held):
        accuracy = max(float(hits.sum() / len(held)) - optimism[0], 0.0)
        balanced = max(float(recall[is_validated].mean()) - optimism[1], 0.0)
        # A guesser's balanced accuracy plus two standard errors, counting each group once.
        units = held_rows if groups is None else groups[held_rows]
        n_units = np.bincount(np.unique([held, units], axis=1)[0], minlength=count)[is_validated]
        chance = 1 / len(n_units)
        needed = chance + 2 * chance * math.sqrt(chance * (1 - chance) * np.sum(1 / n_units))
    return Validation(
        classes,
        np.bincount(labels, minlength=count),
        recall,
        len(held),
        accuracy,
        balanced,
        balanced >= min(needed, 1),
        n_near_copies,
    )


def _percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value
