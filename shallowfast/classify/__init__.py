"""The classifiers."""

from shallowfast.classify._neighbors import Gallery

__all__ = ["Gallery"]
