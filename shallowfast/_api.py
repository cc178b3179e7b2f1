"""Every public name of the package."""

from shallowfast import ops
from shallowfast._runtime import instruction_set
from shallowfast.hashing._unsupervised import DCTNet, PCANet, RandNet
from shallowfast.svm._classifier import ShallowClassifier

__all__ = [
    "DCTNet",
    "PCANet",
    "RandNet",
    "ShallowClassifier",
    "instruction_set",
    "ops",
]
