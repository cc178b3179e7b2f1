"""PCA, k-means, neighbour search and feature matrices."""

import pkgutil

# In a checkout, the compiled modules are in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)
