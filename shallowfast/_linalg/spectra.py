"""The former home of `covariance`."""

from shallowfast._linalg.pca import covariance as covariance
