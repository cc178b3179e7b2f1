"""The error for images that a model cannot take."""

from typing import Any

import numpy as np


class ImageError(ValueError):
    """Some images of a call are refused. Without them, the others would get past this check.

    Attributes
    ----------
    causes : dict
        The reason for each refused image, by its index in the call.
    """

    def __init__(self, causes: dict[int, str]) -> None:
        self.causes = dict(sorted(causes.items()))
        index, cause = next(iter(self.causes.items()))
        others = f" (and {len(causes) - 1:,} more)" if len(causes) > 1 else ""
        super().__init__(f"Image {index}{others}: {cause}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.causes,)

    def among(self, rows: np.ndarray) -> "ImageError":
        """Return this error for a larger call, in which its images are at ``rows``."""
        return ImageError({int(rows[index]): cause for index, cause in self.causes.items()})
