"""What a linear model may ask of whatever makes its features."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np

from shallowfast._data.images import Images
from shallowfast._linalg.matrices import Matrix, StoredMatrix
from shallowfast._support.errors import ImageError
from shallowfast._support.expect import FLOATS, expect_array
from shallowfast._support.model import Model
from shallowfast._support.progress import progress
from shallowfast.models._input import ImageInput
from shallowfast.models._weights import Weights

# A batch is large enough that reading the weights costs little beside it, and small enough that
# the allocator hands the same memory out again.
_BATCH_BYTES = 30 * 2**20
_FIRST_BATCH_ROWS, _MAX_BATCH_ROWS = 16, 2048
_PROBED_ROWS = 4


class Samples(Protocol):
    """Checked input: `Images`, or the rows that another library's transformer takes."""

    def __len__(self) -> int: ...
    def __add__(self, other: Self) -> Self: ...
    def take(self, rows: np.ndarray) -> Self: ...
    def mirrored(self) -> Self: ...
    def fetched(self) -> Self: ...


class Features(Model):
    """A fitted map from samples to feature vectors."""

    @property
    def n_outputs(self) -> int | None:
        """The number of features. Another library's transformer may not tell."""
        return None

    @property
    def min_auto_cost(self) -> float:
        """The lower limit of the SVM's rule for C on these features."""
        return 1.0

    @property
    def has_evidence(self) -> bool:
        """Whether the features have places in the image."""
        return False

    def read(self, X: Any) -> Any:
        """Check ``X``, and return it as `Samples`."""
        raise NotImplementedError

    def matrix(self, samples: Any, threads: int, verbose: bool = False) -> Matrix:
        """Return the features in the form that a linear model multiplies by fastest."""
        raise NotImplementedError

    def evidence(self, weights: np.ndarray, image: Any, threads: int) -> np.ndarray:
        """Split one image's ``features @ weights`` among its pixels, with nothing left over."""
        raise NotImplementedError

    def row_bytes(self, samples: Any) -> float:
        """Return what one sample's features take, or a safe guess."""
        return _BATCH_BYTES / _FIRST_BATCH_ROWS

    def probe(self, samples: Samples, threads: int) -> Matrix:
        """Return the features of a few samples, which tell the size of all."""
        rows = np.unique(np.linspace(0, len(samples) - 1, _PROBED_ROWS, dtype=int))
        return self.matrix(samples.take(rows), threads)

    def apply(
        self, function: Callable[[Matrix], np.ndarray], samples: Any, threads: int, verbose: bool
    ) -> np.ndarray:
        """Stack what a function makes of the features, which are held a bounded batch at a time."""
        count = len(samples)
        if count == 1 or count <= (size := _batch_rows(self.row_bytes(samples))):
            return _finite(function(self.matrix(samples, threads)))
        parts, start = [], 0
        with progress("Applying", count, verbose) as advance:
            while start < count:
                rows = np.arange(start, min(start + size, count))
                try:
                    matrix = self.matrix(samples.take(rows), threads)
                    parts.append(_finite(function(matrix)))
                except ImageError as error:
                    raise error.among(rows) from None
                advance(len(rows))
                start, size = start + size, _batch_rows(matrix.n_bytes / len(rows))
        return np.concatenate(parts)


class ImageFeatures(Features):
    """A fitted hash or pooled network."""

    input: ImageInput

    @property
    def has_evidence(self) -> bool:
        return True

    def read(self, X: Any) -> Images:
        return self.input.read(X)

    def transform(self, images: Images, threads: int, verbose: bool = False) -> Any:
        """Return float32 features, one row per image."""
        raise NotImplementedError


class Projection(Features):
    """``features @ weights - offset``, as in a whitened PCA."""

    features: Features
    weights: Weights
    offset: np.ndarray

    def validate(self) -> None:
        (count,) = expect_array("offset", self.offset, FLOATS, None)
        self.weights.require_shape(self.features.n_outputs, count)

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    @property
    def has_evidence(self) -> bool:
        return self.features.has_evidence

    def read(self, X: Any) -> Samples:
        return self.features.read(X)

    def transform(self, samples: Samples, threads: int, verbose: bool = False) -> np.ndarray:
        def project(matrix: Matrix) -> np.ndarray:
            scores = self.weights.score(matrix)[:, : self.n_outputs]
            return (scores - self.offset).astype(np.float32)

        return self.features.apply(project, samples, threads, verbose)

    def matrix(self, samples: Samples, threads: int, verbose: bool = False) -> Matrix:
        return StoredMatrix(self.transform(samples, threads, verbose), threads)

    def row_bytes(self, samples: Samples) -> float:
        return 4 * self.n_outputs

    def evidence(self, weights: np.ndarray, image: Samples, threads: int) -> np.ndarray:
        shares = self.features.evidence(self.weights.combined(weights), image, threads)
        # Centring takes the same from every image, so it belongs to no pixel more than another.
        return shares - self.offset @ weights / shares.size


def _batch_rows(row_bytes: float) -> int:
    return max(1, min(int(_BATCH_BYTES / max(row_bytes, 1)), _MAX_BATCH_ROWS))


def _finite(results: np.ndarray) -> np.ndarray:
    """A bad feature spoils its row's results, so the features need no check of their own."""
    if not (is_finite := np.isfinite(results)).all():
        cause = "It contains NaN, infinity or a value too large for float32."
        raise ImageError(dict.fromkeys((~is_finite).nonzero()[0].tolist(), cause))
    return results
