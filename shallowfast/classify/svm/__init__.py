"""The linear SVM that trains on any network's features without storing them."""

from shallowfast.classify.svm._classifier import ShallowClassifier, check_cost, train
from shallowfast.classify.svm._cost import CVPlan

__all__ = ["CVPlan", "ShallowClassifier", "check_cost", "train"]
