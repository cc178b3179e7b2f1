"""Every public name of the package."""

from shallowfast import ops, plot
from shallowfast._support.errors import ImageError
from shallowfast._support.memory import available_memory
from shallowfast._support.threads import instruction_set, thread_count
from shallowfast.classify._clustered import ClusteredPLSNetClassifier
from shallowfast.classify._neighbors import NearestNeighborClassifier
from shallowfast.classify._presets import PRESETS, preset
from shallowfast.classify._verification import pair_distances, verify_pairs
from shallowfast.classify.auto._classifier import AutoClassifier
from shallowfast.classify.sparse import CRC, SRC, LowRankSRC, WeightedLowRankSRC
from shallowfast.classify.svm._classifier import ShallowClassifier
from shallowfast.features._whitening import WhitenedPCA
from shallowfast.features.embedding import (
    LPP,
    MMC,
    NPE,
    SDE,
    USSL,
    FuzzyGraphEmbedding,
    FuzzySparseGraphEmbedding,
)
from shallowfast.features.hashing._flows import CCANet, DFSNet
from shallowfast.features.hashing._supervised import DCCNet, LDANet, OSNet, PLSNet
from shallowfast.features.hashing._unsupervised import CFRELM, DCTNet, PCANet, RandNet
from shallowfast.features.pooled._cdsae import CDSAE
from shallowfast.features.pooled._cosine import CosineCKN
from shallowfast.features.pooled._kmeans import KMeansNet
from shallowfast.io._catalog import Catalog, ImageFileError
from shallowfast.io._loading import load_images
from shallowfast.io._sources import ImageSet, list_images
from shallowfast.pipeline._evaluation import Evaluation, evaluate_files
from shallowfast.pipeline._extraction import Extraction
from shallowfast.pipeline._pipeline import ImagePipeline
from shallowfast.pipeline._predictions import Prediction, predict_batches, predict_files
from shallowfast.pipeline._training import TrainingSet
from shallowfast.saving import ModelFileError, describe, load, save

__all__ = [
    "CDSAE",
    "CFRELM",
    "CRC",
    "LPP",
    "MMC",
    "NPE",
    "PRESETS",
    "SDE",
    "SRC",
    "USSL",
    "AutoClassifier",
    "CCANet",
    "Catalog",
    "ClusteredPLSNetClassifier",
    "CosineCKN",
    "DCCNet",
    "DCTNet",
    "DFSNet",
    "Evaluation",
    "Extraction",
    "FuzzyGraphEmbedding",
    "FuzzySparseGraphEmbedding",
    "ImageError",
    "ImageFileError",
    "ImagePipeline",
    "ImageSet",
    "KMeansNet",
    "LDANet",
    "LowRankSRC",
    "ModelFileError",
    "NearestNeighborClassifier",
    "OSNet",
    "PCANet",
    "PLSNet",
    "Prediction",
    "RandNet",
    "ShallowClassifier",
    "TrainingSet",
    "WeightedLowRankSRC",
    "WhitenedPCA",
    "available_memory",
    "describe",
    "evaluate_files",
    "instruction_set",
    "list_images",
    "load",
    "load_images",
    "ops",
    "pair_distances",
    "plot",
    "predict_batches",
    "predict_files",
    "preset",
    "save",
    "thread_count",
    "verify_pairs",
]
