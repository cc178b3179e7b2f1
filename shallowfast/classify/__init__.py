"""The classifiers."""

from shallowfast.classify._clustered import ClusteredPLSNetClassifier
from shallowfast.classify._neighbors import NearestNeighborClassifier

__all__ = ["ClusteredPLSNetClassifier", "NearestNeighborClassifier"]
