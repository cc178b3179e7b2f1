"""Folders, tables and decoding. Nothing here knows an estimator."""

from shallowfast.io._arrays import array_file
from shallowfast.io._catalog import Catalog, given_column
from shallowfast.io._decoders import Crew, decode_ahead
from shallowfast.io._decoding import Decoded, Items, Pixels, decode
from shallowfast.io._folders import SYSTEM_NAMES
from shallowfast.io._loading import (
    ImageFileError,
    check_preparation,
    column_of,
    complete_labels,
    converted,
    count_sizes,
    for_estimator,
    read_all,
    read_readable,
    read_sample,
    require_labels,
    settle_pixels,
)
from shallowfast.io._ordered import in_order
from shallowfast.io._preparation import CHANNELS, WHITE_OF_BITS, Preparation

__all__ = [
    "CHANNELS",
    "SYSTEM_NAMES",
    "WHITE_OF_BITS",
    "Catalog",
    "Crew",
    "Decoded",
    "ImageFileError",
    "Items",
    "Pixels",
    "Preparation",
    "array_file",
    "check_preparation",
    "column_of",
    "complete_labels",
    "converted",
    "count_sizes",
    "decode",
    "decode_ahead",
    "for_estimator",
    "given_column",
    "in_order",
    "read_all",
    "read_readable",
    "read_sample",
    "require_labels",
    "settle_pixels",
]
