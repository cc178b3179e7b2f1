"""The transformers."""

from shallowfast.features._whitening import WhitenedPCA

__all__ = ["WhitenedPCA"]
