"""Files through a model, on one machine or on Dask."""

from shallowfast.pipeline._inspection import inspect_files
from shallowfast.pipeline._pipeline import ImagePipeline, as_text
from shallowfast.pipeline._review import Entry, Review, ReviewList
from shallowfast.pipeline._streaming import Source

__all__ = ["Entry", "ImagePipeline", "Review", "ReviewList", "Source", "as_text", "inspect_files"]
