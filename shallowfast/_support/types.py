"""The types that public signatures use."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Size: TypeAlias = tuple[int, int]  # height and width, or rows and columns
Pair: TypeAlias = int | Size  # one number stands for both
FilterSizes: TypeAlias = int | Sequence[Pair]  # for all stages, or one entry per stage
# An array (NumPy or Dask) of images, or a list of images of any sizes.
ImagesLike: TypeAlias = ArrayLike | Sequence[ArrayLike]
MatrixLike: TypeAlias = "ArrayLike | sparray | spmatrix"
SamplesLike: TypeAlias = "ImagesLike | sparray | spmatrix"
Seed: TypeAlias = "int | np.random.RandomState | None"
ClassWeight: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None
Precision: TypeAlias = Literal["float32", "int8"]
