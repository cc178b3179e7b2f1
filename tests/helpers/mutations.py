"""Seeded ways to spoil an argument. SHALLOWFAST_MUTATIONS sets how long the tests try them."""

import os

import numpy as np
from scipy import sparse

MUTATIONS = int(os.environ.get("SHALLOWFAST_MUTATIONS", 40))
DTYPES = [*"?bBhHiIqQefdg", ">u2", ">f8", "c8", "O", "U3", "m8[s]"]
ODD_NUMBERS = [
    *(0, 1, 2, 3, -1, -2, 15, 16, 17, 63, 65, 255, 1025, 2**16, 2**31 - 1, 2**31, 2**63, 10**400),
    *(-(2**63), 0.0, 0.5, 0.999999, -1.5, 1e-300, 1e-40, 1e18, 1e29, 1e300, np.nan, np.inf),
    *(np.int8(127), np.int8(-128), np.uint8(3), np.uint64(2**64 - 1), np.float16(2), True, 1j),
]
ODD_OBJECTS = [None, "", "max", b"3", (), [[]], [1, [2]], {}, {1: 2}, range(3), object(), np.sum]


def pick(rng, options):
    return options[rng.integers(len(options))]


def rearranged(rng, x):
    """Return the same values, laid out differently in memory."""
    match rng.integers(5):
        case 0:
            return np.array(x, order="F")
        case 1:
            return np.flip(np.flip(x).copy())
        case 2:
            return np.stack([x, x, x], axis=-1)[..., 1]
        case 3:
            return x.astype(x.dtype.newbyteorder())
        case _:  # unaligned and read-only
            return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def reshaped(rng, x):
    axis = rng.integers(x.ndim)
    length = pick(rng, [0, 1, 2, x.shape[axis] - 1, x.shape[axis] + 1, 17, 33])
    resized = x.take(np.arange(length), axis, mode="wrap")
    repeated = np.broadcast_to(x.take([0], axis), x.shape)
    others = [x.T, x[0], x[None], x[..., None], x.ravel(), x.ravel()[0], repeated]
    return pick(rng, [resized] * 5 + others)


def with_extremes(rng, x):
    x = x.astype(pick(rng, [x.dtype, "f4", "f8", "i8"]))
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        values = [np.nan, np.inf, -np.inf, limits.smallest_subnormal, 1e-20, 1e12, 1e19, 9e29]
    else:
        limits, values = np.iinfo(x.dtype), [1]
    share = pick(rng, [1 / x.size, 0.5, 1])
    x[rng.random(x.shape) < share] = pick(rng, [*values, 0, limits.min, limits.max])
    return x


def in_another_container(rng, x):
    if x.ndim == 2:
        return pick(rng, [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])(x)
    return pick(rng, [x.tolist(), list(x), [x[0], x[-1].T], [x[0], None], np.ma.masked_less(x, 1)])


def retyped(rng, x):
    return x.astype(pick(rng, DTYPES))


def mutated(rng, value):
    if rng.random() < 0.12:
        return pick(rng, pick(rng, [ODD_OBJECTS, ODD_NUMBERS]))
    if isinstance(value, np.ndarray):
        return pick(rng, [reshaped, with_extremes, retyped, in_another_container])(rng, value)
    if isinstance(value, list | tuple) and value:
        entries, at = list(value), rng.integers(len(value))
        entries[at : at + 1] = pick(rng, [[], [value[at]] * 2, *[[mutated(rng, value[at])]] * 4])
        return type(value)(entries)
    number = pick(rng, ODD_NUMBERS)
    return pick(rng, [number] * 4 + [(number, 1), (number,), np.array(number), np.full(2, number)])
