"""Classifiers that write a sample as a mix of the training samples."""

from shallowfast.sparse._independent import CRC, SRC
from shallowfast.sparse._joint import LowRankSRC, WeightedLowRankSRC

__all__ = ["CRC", "SRC", "LowRankSRC", "WeightedLowRankSRC"]
