"""The linear SVM that trains on any network's features without storing them."""

from shallowfast.classify.svm._classifier import ShallowClassifier
from shallowfast.classify.svm._cost import Trial

__all__ = ["ShallowClassifier", "Trial"]
