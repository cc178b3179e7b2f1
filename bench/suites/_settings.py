"""The networks that several suites time."""

from typing import Any

LARGE: dict[str, Any] = {"n_filters": (40, 8), "filter_size": 5, "block_size": 8}
SMALL: dict[str, Any] = {"n_filters": (12, 8), "filter_size": 3, "block_size": 8}
MNIST: dict[str, Any] = {"n_filters": (8, 8), "filter_size": 7, "block_size": 7}
