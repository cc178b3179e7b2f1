"""Image features, classifiers and defect detectors that train in seconds on a CPU."""

import importlib
import pkgutil

import lazy_loader

# Python started in a checkout finds these sources first, and the core in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

# threadpoolctl limits only the libraries that are loaded when its block starts.
importlib.import_module("shallowfast._support.threads")

# The names in __init__.pyi load on first use, so that a program imports only what it needs.
_load_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    return _load_name(name)
