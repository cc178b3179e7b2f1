"""Files through a model, on one machine or on Dask."""

from shallowfast.pipeline._evaluation import Evaluation, evaluate_files
from shallowfast.pipeline._extraction import Extraction
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._predictions import Prediction, predict_batches, predict_files
from shallowfast.pipeline._streaming import Source
from shallowfast.pipeline._training import TrainingSet

__all__ = [
    "Evaluation",
    "Extraction",
    "ImagePipeline",
    "Prediction",
    "Source",
    "TrainingSet",
    "evaluate_files",
    "predict_batches",
    "predict_files",
]
