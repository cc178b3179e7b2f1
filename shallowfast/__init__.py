"""Image features and classifiers that train in seconds on a CPU."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Python started in a checkout finds these sources first, and the core in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

# threadpoolctl limits only the libraries that are loaded when its block starts.
importlib.import_module("shallowfast._support.threads")

if TYPE_CHECKING:
    from shallowfast._api import *  # noqa: F403
else:
    # Names load on first use, so that the command line starts without importing scikit-learn.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("shallowfast._api")
            if hasattr(api, name):
                globals()[name] = getattr(api, name)
                return globals()[name]
        raise AttributeError(f"module 'shallowfast' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
