"""Linear embeddings, each defined by graphs on the training samples."""

from shallowfast.embedding._classic import LPP, MMC, NPE
from shallowfast.embedding._fuzzy import FuzzyGraphEmbedding, FuzzySparseGraphEmbedding
from shallowfast.embedding._sparse import SDE, USSL

__all__ = ["LPP", "MMC", "NPE", "SDE", "USSL", "FuzzyGraphEmbedding", "FuzzySparseGraphEmbedding"]
