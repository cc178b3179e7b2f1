"""Predicting one class as soon as it is likely enough, even where another is likelier."""

import numpy as np

from shallowfast._support.expect import expect
from shallowfast._support.model import Model


class Threshold(Model):
    """Class number ``index`` also wins wherever its probability exceeds ``probability``."""

    index: int
    probability: float

    def validate(self) -> None:
        expect(self.index >= 0 and 0 < self.probability < 1, "the threshold is out of range")

    def favour(self, scores: np.ndarray) -> np.ndarray:
        """Raise the class's scores so that they lead wherever it wins.

        ``scores`` are logits, with a column per class or one that favours the second of two.
        """
        needed = np.log(self.probability) - np.log1p(-self.probability)
        if scores.shape[1] == 1:
            return scores + min(needed, 0) * (1 - 2 * self.index)
        raised, others = scores.copy(), np.delete(scores, self.index, axis=1)
        lift = others.max(axis=1) - np.logaddexp.reduce(others, axis=1) - needed
        raised[:, self.index] += np.maximum(lift, 0)
        return raised
