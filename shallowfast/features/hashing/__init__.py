"""Networks that hash the signs of their last stage and count the codes in blocks."""

from shallowfast.features.hashing._banks import stacked_filters
from shallowfast.features.hashing._clustering import branches
from shallowfast.features.hashing._flows import CCANet, DFSNet, Flow
from shallowfast.features.hashing._network import MAX_PATCH_VALUES, PARAMETERS, HashNetwork
from shallowfast.features.hashing._supervised import DCCNet, LDANet, OSNet, PLSNet
from shallowfast.features.hashing._unsupervised import (
    CFRELM,
    MAX_POOL_SIZE,
    DCTNet,
    PCANet,
    RandNet,
)

__all__ = [
    "CFRELM",
    "MAX_PATCH_VALUES",
    "MAX_POOL_SIZE",
    "PARAMETERS",
    "CCANet",
    "DCCNet",
    "DCTNet",
    "DFSNet",
    "Flow",
    "HashNetwork",
    "LDANet",
    "OSNet",
    "PCANet",
    "PLSNet",
    "RandNet",
    "branches",
    "stacked_filters",
]
