"""Linear embeddings, each defined by graphs on the training samples."""

from shallowfast.features.embedding._base import GraphEmbedding
from shallowfast.features.embedding._classic import LPP, MMC, NPE
from shallowfast.features.embedding._fuzzy import FuzzyGraphEmbedding, FuzzySparseGraphEmbedding
from shallowfast.features.embedding._sparse import SDE, USSL

__all__ = [
    "LPP",
    "MMC",
    "NPE",
    "SDE",
    "USSL",
    "FuzzyGraphEmbedding",
    "FuzzySparseGraphEmbedding",
    "GraphEmbedding",
]
