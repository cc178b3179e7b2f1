"""Every public name of the package."""

from shallowfast import ops, plot
from shallowfast._presets import PRESETS, preset
from shallowfast._runtime import instruction_set
from shallowfast.auto._classifier import AutoClassifier
from shallowfast.embedding import (
    LPP,
    MMC,
    NPE,
    SDE,
    USSL,
    FuzzyGraphEmbedding,
    FuzzySparseGraphEmbedding,
)
from shallowfast.files._catalog import ImageSet
from shallowfast.files._extraction import Extraction
from shallowfast.files._loading import ImageFileError, load_images
from shallowfast.files._pipeline import ImagePipeline
from shallowfast.files._predictions import predict_files
from shallowfast.hashing._ensemble import ClusteredPLSNetClassifier
from shallowfast.hashing._flows import CCANet, DFSNet
from shallowfast.hashing._supervised import DCCNet, LDANet, OSNet, PLSNet
from shallowfast.hashing._unsupervised import CFRELM, DCTNet, PCANet, RandNet
from shallowfast.matching._neighbours import NearestNeighborClassifier
from shallowfast.matching._verification import pair_distances, verify_pairs
from shallowfast.matching._whitening import WhitenedPCA
from shallowfast.pooled._cdsae import CDSAE
from shallowfast.pooled._cosine import CosineCKN
from shallowfast.pooled._kmeans import KMeansNet
from shallowfast.saving import ModelFileError, load, save
from shallowfast.sparse import CRC, SRC, LowRankSRC, WeightedLowRankSRC
from shallowfast.svm._classifier import ShallowClassifier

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
    "ClusteredPLSNetClassifier",
    "CosineCKN",
    "DCCNet",
    "DCTNet",
    "DFSNet",
    "Extraction",
    "FuzzyGraphEmbedding",
    "FuzzySparseGraphEmbedding",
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
    "RandNet",
    "ShallowClassifier",
    "WeightedLowRankSRC",
    "WhitenedPCA",
    "instruction_set",
    "load",
    "load_images",
    "ops",
    "pair_distances",
    "plot",
    "predict_files",
    "preset",
    "save",
    "verify_pairs",
]
