"""The bytes of a model file: safetensors, with a checksum.

The safetensors library is not called, because it cannot stream through an open file, nor read
into arrays that start on a cache line. Either would take a second copy of a large model.
"""

import json
import math
import os
import zlib
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from shallowfast._linalg.matrices import aligned_zeros
from shallowfast._support.memory import require_memory

MAX_HEADER_BYTES = 2**25
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Every header opens with these bytes and eight hex digits: the CRC-32 of all that follows them.
_OPENING = b'{"__metadata__":{"shallowfast_crc32":"'
_DIGITS = slice(len(_OPENING), len(_OPENING) + 8)
# A piece is summed while it is still in the cache.
_PIECE_BYTES = 2**20

Tensors = dict[str, np.ndarray]


class ModelFileError(ValueError):
    """A file is not a whole model that this release can open."""


@dataclass(frozen=True)
class Header:
    metadata: dict[str, str]
    entries: dict[str, Any]  # each tensor's dtype, shape and offsets, in the order of the data
    text: bytes


def make_header(metadata: dict[str, str], tensors: Tensors) -> Header:
    # With the widest first, every tensor is aligned for readers that map the file.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    entries = _laid_out({name: (_DTYPE_NAMES[x.dtype], list(x.shape)) for name, x in ordered})
    metadata = {"shallowfast_crc32": "0" * 8} | metadata
    text = json.dumps({"__metadata__": metadata} | entries, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"its description is longer than {MAX_HEADER_BYTES:,} bytes.")
    return Header(metadata, entries, text + b" " * (-len(text) % 8))


def write(file: BinaryIO, header: Header, tensors: Tensors) -> None:
    file.write(len(header.text).to_bytes(8, "little") + header.text)
    checksum = zlib.crc32(header.text[_DIGITS.stop :])
    for name in header.entries:
        for piece in _pieces(tensors[name]):
            checksum = zlib.crc32(piece, checksum)
            file.write(piece)
    file.seek(8 + _DIGITS.start)
    file.write(b"%08x" % checksum)


def read_header(file: BinaryIO) -> Header:
    """Read the header, and check that its tensors fill exactly the rest of the file."""
    length, opening = int.from_bytes(file.read(8), "little"), file.read(len(_OPENING))
    if opening != _OPENING:
        raise ModelFileError("it is not a model saved by shallowfast, or its start is damaged.")
    left = os.fstat(file.fileno()).st_size - 8 - length
    if left < 0 or not _DIGITS.stop < length <= MAX_HEADER_BYTES:
        raise ModelFileError("it is truncated, or the length of its header is damaged.")
    text = opening + file.read(length - len(opening))
    try:
        entries = json.loads(text)
        metadata = entries.pop("__metadata__")
        expected = _laid_out({name: (x["dtype"], x["shape"]) for name, x in entries.items()})
        is_sound = entries == expected and all(type(x) is str for x in metadata.values())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        is_sound = False
    if not is_sound:
        raise ModelFileError("its header is damaged.")
    needed = max((entry["data_offsets"][1] for entry in expected.values()), default=0)
    if needed > left:
        raise ModelFileError("it is truncated: its tensors end after the file does.")
    if needed < left:
        raise ModelFileError(f"it is damaged: {left - needed:,} byte(s) follow its last tensor.")
    return Header(metadata, expected, text)


def read_tensors(file: BinaryIO, header: Header) -> Tensors:
    """Read what follows the header, and verify the checksum of both."""
    require_memory(os.fstat(file.fileno()).st_size, "The model", "Free some memory.")
    checksum, tensors = zlib.crc32(header.text[_DIGITS.stop :]), {}
    for name, entry in header.entries.items():
        start, end = entry["data_offsets"]
        data = aligned_zeros((-((start - end) // 4),)).view(np.uint8)[: end - start]
        for piece in _pieces(data):
            file.readinto(piece)  # type: ignore[attr-defined]
            checksum = zlib.crc32(piece, checksum)
        tensors[name] = data.view(DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if header.text[_DIGITS] != b"%08x" % checksum:
        raise ModelFileError("its checksum is wrong, so it was damaged or altered after saving.")
    return tensors


def _laid_out(tensors: dict[str, tuple[str, list[int]]]) -> dict[str, Any]:
    entries, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        if not (
            type(shape) is list
            and len(shape) <= 8
            and all(type(side) is int and side >= 0 for side in shape)
            and math.prod(filter(None, shape)) < 2**56
        ):
            raise ValueError(f"no tensor can have the shape of {name}.")
        start, end = end, end + math.prod(shape) * DTYPES[dtype].itemsize
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    return entries


def _pieces(array: np.ndarray) -> list[memoryview]:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return [data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
