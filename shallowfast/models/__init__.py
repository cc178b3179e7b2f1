"""Fitted models: immutable values that need only NumPy and the compiled core.

``fit`` builds one and assigns it to ``model_``. Running, saving and explaining all read it.
"""

from shallowfast.models._classifiers import (
    CalibratedClassifier,
    Classifier,
    Ensemble,
    LinearClassifier,
    all_classes,
    best_classes,
)
from shallowfast.models._feature_maps import FeatureMaps, feature_maps
from shallowfast.models._features import Features, ImageFeatures, Projection, Samples
from shallowfast.models._geometry import SYMMETRIES, Geometry, Symmetry, View
from shallowfast.models._hash import MAX_POOL_SIZE, Flow, HashModel
from shallowfast.models._input import ImageInput, PixelScale
from shallowfast.models._layer import Coding, Layer, whiten
from shallowfast.models._novelty import NoveltyTest, Subspace, pixel_statistics
from shallowfast.models._pooled import PooledModel, batch_area, forward, prepare
from shallowfast.models._threshold import Threshold
from shallowfast.models._weights import CodeRows, DualWeights, PanelWeights, Weights

__all__ = [
    "MAX_POOL_SIZE",
    "SYMMETRIES",
    "CalibratedClassifier",
    "Classifier",
    "CodeRows",
    "Coding",
    "DualWeights",
    "Ensemble",
    "FeatureMaps",
    "Features",
    "Flow",
    "Geometry",
    "HashModel",
    "ImageFeatures",
    "ImageInput",
    "Layer",
    "LinearClassifier",
    "NoveltyTest",
    "PanelWeights",
    "PixelScale",
    "PooledModel",
    "Projection",
    "Samples",
    "Subspace",
    "Symmetry",
    "Threshold",
    "View",
    "Weights",
    "all_classes",
    "batch_area",
    "best_classes",
    "feature_maps",
    "forward",
    "pixel_statistics",
    "prepare",
    "whiten",
]
