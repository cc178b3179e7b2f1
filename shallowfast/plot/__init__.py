"""Pictures of filters, codes, features and decisions. Drawing needs the ``plot`` extra.

The functions return a ``matplotlib.figure.Figure``, and leave pyplot's state alone.
"""

from shallowfast.plot._attribution import evidence_map
from shallowfast.plot._charts import coefficients, confusion_matrix, mds
from shallowfast.plot._maps import codes, evidence, filters, saliency
from shallowfast.plot._overview import overview

__all__ = [
    "codes",
    "coefficients",
    "confusion_matrix",
    "evidence",
    "evidence_map",
    "filters",
    "mds",
    "overview",
    "saliency",
]
