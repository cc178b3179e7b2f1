"""The face protocol: whitened PCA, the nearest neighbour and the verification of pairs."""
