"""The classifiers."""

from shallowfast.classify._clustered import VOTINGS, ClusteredMember, ClusteredPLSNetClassifier
from shallowfast.classify._neighbors import NearestNeighborClassifier

__all__ = ["VOTINGS", "ClusteredMember", "ClusteredPLSNetClassifier", "NearestNeighborClassifier"]
