"""The compiled kernels, as validated functions on arrays."""

from shallowfast._linalg.moments import Moments
from shallowfast.ops._contrast import local_contrast_normalize
from shallowfast.ops._filtering import correlate, hash_codes, separable_correlate
from shallowfast.ops._histograms import block_histograms
from shallowfast.ops._lasso import lasso
from shallowfast.ops._low_rank import low_rank_representation
from shallowfast.ops._patches import extract_patches, patch_moments
from shallowfast.ops._pooling import pyramid_pool
from shallowfast.ops._saliency import saliency
from shallowfast.ops._soft_threshold import soft_threshold

__all__ = [
    "Moments",
    "block_histograms",
    "correlate",
    "extract_patches",
    "hash_codes",
    "lasso",
    "local_contrast_normalize",
    "low_rank_representation",
    "patch_moments",
    "pyramid_pool",
    "saliency",
    "separable_correlate",
    "soft_threshold",
]
