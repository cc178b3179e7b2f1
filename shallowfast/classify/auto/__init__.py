"""The classifier that chooses its own settings."""

from shallowfast.classify.auto._classifier import AutoClassifier

__all__ = ["AutoClassifier"]
