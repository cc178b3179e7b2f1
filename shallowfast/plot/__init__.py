"""Pictures of filters, codes, features and decisions. Drawing needs the ``plot`` extra.

The functions return a ``matplotlib.figure.Figure``, and leave pyplot's state alone.
"""

from shallowfast.plot._anomalies import anomalies, heat_map, score_histogram
from shallowfast.plot._attribution import evidence_map
from shallowfast.plot._charts import coefficients, confusion_matrix, mds
from shallowfast.plot._maps import codes, evidence, filters, saliency
from shallowfast.plot._overview import overview

__all__ = [
    "anomalies",
    "codes",
    "coefficients",
    "confusion_matrix",
    "evidence",
    "evidence_map",
    "filters",
    "heat_map",
    "mds",
    "overview",
    "saliency",
    "score_histogram",
]
