"""Classifiers that write a sample as a mix of the training samples."""

from shallowfast.classify.sparse._independent import CRC, SRC
from shallowfast.classify.sparse._joint import LowRankSRC, WeightedLowRankSRC

__all__ = ["CRC", "SRC", "LowRankSRC", "WeightedLowRankSRC"]
