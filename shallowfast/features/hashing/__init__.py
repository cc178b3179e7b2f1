"""Networks that hash the signs of their last stage and count the codes in blocks."""

from shallowfast.features.hashing._ensemble import clustered_networks
from shallowfast.features.hashing._flows import DFSNet
from shallowfast.features.hashing._network import HashNetwork, MeanRemoval
from shallowfast.features.hashing._supervised import PLSNet
from shallowfast.features.hashing._unsupervised import PCANet

__all__ = ["DFSNet", "HashNetwork", "MeanRemoval", "PCANet", "PLSNet", "clustered_networks"]
