"""Models in files that hold only data, and that every later release opens."""

from shallowfast.saving._container import ModelFileError
from shallowfast.saving._files import FORMAT_VERSION, describe, load, save

__all__ = ["FORMAT_VERSION", "ModelFileError", "describe", "load", "save"]
