"""Networks that code every patch against many filters and pool the codes."""

from shallowfast.features.pooled._cdsae import CDSAE
from shallowfast.features.pooled._cosine import CosineCKN
from shallowfast.features.pooled._kmeans import KMeansNet
from shallowfast.features.pooled._network import PooledNetwork

__all__ = ["CDSAE", "CosineCKN", "KMeansNet", "PooledNetwork"]
