"""Fitted models: immutable values that need only NumPy and the compiled core."""

from shallowfast.models._linear import GramModel, WeightModel
from shallowfast.models._views import SYMMETRIES, View

__all__ = ["SYMMETRIES", "GramModel", "View", "WeightModel"]
