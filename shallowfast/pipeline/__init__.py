"""Files through a model, on one machine or on Dask."""

from shallowfast.pipeline._evaluation import Evaluation, evaluate_files
from shallowfast.pipeline._extraction import Extraction
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._predictions import predict_batches
from shallowfast.pipeline._validation import Estimate, estimate_accuracy

__all__ = [
    "Estimate",
    "Evaluation",
    "Extraction",
    "ImagePipeline",
    "estimate_accuracy",
    "evaluate_files",
    "predict_batches",
]
