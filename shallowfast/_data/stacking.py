"""Joining dense or sparse results. SciPy is slow to import, so dense ones never load it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def is_sparse(value: object) -> bool:
    # A sparse matrix cannot exist before its module has been imported.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(value)


def stack(parts: Sequence[Any], axis: int = 0) -> Any:
    """Concatenate along an axis, as CSR if any part is sparse. A single part is not copied."""
    if len(parts) == 1:
        return parts[0]
    if not any(map(is_sparse, parts)):
        return np.concatenate(parts, axis)
    from scipy import sparse

    return (sparse.hstack if axis else sparse.vstack)(parts, format="csr")
