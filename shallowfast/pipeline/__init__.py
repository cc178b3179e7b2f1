"""Files through a model, on one machine or on Dask."""

from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._streaming import Source

__all__ = ["ImagePipeline", "Source"]
