"""Finding and locating defects, having seen only good parts."""

from shallowfast.anomaly._detector import AnomalyDetector

__all__ = ["AnomalyDetector"]
