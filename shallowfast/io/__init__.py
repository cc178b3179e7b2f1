"""Folders, tables and decoding. Nothing here knows an estimator."""

from shallowfast.io._catalog import Catalog, ImageFileError
from shallowfast.io._decoding import Decoded, decode, decode_batches, in_order
from shallowfast.io._loading import read_all, read_readable
from shallowfast.io._preparation import (
    CHANNELS,
    Pixels,
    Preparation,
    check_preparation,
    converted,
    count_sizes,
    for_estimator,
    settle_pixels,
)
from shallowfast.io._sources import ImageSet, list_images

__all__ = [
    "CHANNELS",
    "Catalog",
    "Decoded",
    "ImageFileError",
    "ImageSet",
    "Pixels",
    "Preparation",
    "check_preparation",
    "converted",
    "count_sizes",
    "decode",
    "decode_batches",
    "for_estimator",
    "in_order",
    "list_images",
    "read_all",
    "read_readable",
    "settle_pixels",
]
