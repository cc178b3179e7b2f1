"""Every function of `ops`, on random calls with one argument spoilt or laid out oddly."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from mutations import MUTATIONS, mutated, pick, rearranged
from shallowfast import ops

FUNCTIONS = [name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))]


def valid_arguments(rng, name):
    """Return a value for each parameter, in sizes that leave the vectors ragged tails."""

    def between(low, high):
        return int(rng.integers(low, high + 1))

    def pair():
        return between(1, min(height, 5)), between(1, min(width, 5))

    def floats(*shape):
        return rng.normal(size=shape).astype(precision)

    def filters(*shape):
        mix, each = floats(*shape, 1, 1), (*shape[:-1], 1)
        return mix * floats(*each, between(1, 5), 1) * floats(*each, 1, between(1, 5))

    n, height, width, channels = between(1, 3), between(1, 12), between(1, 36), between(1, 4)
    precision, bits, count = pick(rng, ["f4", "f8"]), between(1, 16), between(1, 20)
    pixels = rng.integers(256, size=(n, height, width, channels))
    stages = [filters(3, channels), pick(rng, [filters(bits, 1), filters(3, bits, 1)])]
    X = pixels.astype(pick(rng, ["u1", "u2", "i4", "f4", "f8"]))
    maps, rows = floats(n, channels, height, width), floats(height, width)
    blocks = pick(rng, [{"block_size": pair(), "grid": None}, {"block_size": None, "grid": pair()}])
    return {"n_jobs": 2} | {
        "block_histograms": {
            "codes": rng.integers(2**bits, size=maps.shape, dtype="u2" if bits > 8 else "u1"),
            "bits": bits,
            "block_overlap": rng.random(),
            "pyramid": pick(rng, [None, (2, 1)]),
            "norm": pick(rng, [None, "l2", "hellinger", "tied_rank"]),
            **blocks,
        },
        "correlate": {"X": X, "filters": filters(count, channels)},
        "extract_patches": {"X": X, "size": pair(), "stride": pair()},
        "hash_codes": {
            "X": X,
            "filters": stages,
            "separable": pick(rng, [False, True]),
            "precision": pick(rng, ["float32", "int8"]),
        },
        "lasso": {
            "Y": rows,
            "D": floats(count, width),
            "alpha": 0.5,
            "weights": pick(rng, [None, abs(floats(count)), abs(floats(height, count))]),
            "ridge": pick(rng, [0, 0.5]),
            "graph": pick(rng, [None, None, abs(floats(height, height))]),
            "solver": pick(rng, ["auto", "active_set", "shrinkage"]),
            "tol": 1e-4,
            "max_iter": 30,
        },
        "local_contrast_normalize": {"maps": maps, "window": pick(rng, [1, 3, 9, 41])},
        "low_rank_representation": {
            "Y": rows,
            "lam": 0.3,
            "solver": pick(rng, ["admm", "inexact_alm", "exact_alm"]),
            "tol": 1e-2,
            "max_iter": 10,
        },
        "patch_moments": {
            "X": X,
            "size": pair(),
            "filters": stages[: between(0, 2)],
            "per_map": pick(rng, [False, True]),
        },
        "pyramid_pool": {
            "maps": maps,
            "levels": (pair(), 1),
            "pooling": pick(rng, ["mean", "max", "gaussian"]),
            "center_bias": pick(rng, [None, 0.5]),
        },
        "saliency": {"X": X, "n_neighbors": count},
        "separable_correlate": {
            "X": X,
            "columns": floats(count, between(1, 7)),
            "rows": floats(count, between(1, 7)),
            "mix": floats(count, channels),
        },
        "soft_threshold": {
            "x": rows,
            "threshold": 0.5,
            "weights": pick(rng, [None, abs(floats(width)), abs(floats(height, 1))]),
            "out": pick(rng, [None, np.empty_like(rows)]),
        },
    }[name]


def call(name, arguments):
    """Return the function's results as a list of arrays."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = getattr(ops, name)(**arguments)
    if isinstance(result, ops.Moments):
        return [result.sum, result.second]
    if sparse.issparse(result):
        result.check_format()
        return [result.data, result.indices, result.indptr]
    return list(result) if isinstance(result, tuple) else [result]


def inputs_of(arguments):
    return pickle.dumps(
        [x for key, x in arguments.items() if key != "out" and type(x) is np.ndarray]
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_spoilt_argument_gives_a_clear_error_or_a_finite_result(name, isa):
    parameters, refused = list(inspect.signature(getattr(ops, name)).parameters), 0
    for seed in range(4 * MUTATIONS):
        rng = np.random.default_rng([seed, *f"{name} {isa}".encode()])
        arguments = valid_arguments(rng, name)
        key = pick(rng, parameters + parameters[:1])
        with warnings.catch_warnings(action="ignore"):
            arguments[key] = mutated(rng, arguments[key])
        before, case = inputs_of(arguments), f"seed {seed}: {key}={arguments[key]!r:.200}"
        try:
            results = call(name, arguments)
        except (ValueError, TypeError) as error:
            assert "incompatible function arguments" not in str(error), case  # noqa: PT017
            refused += 1
        except Exception as error:
            error.add_note(case)
            raise
        else:
            keeps_nan = name == "soft_threshold" and key == "x"
            assert keeps_nan or all(np.isfinite(x).all() for x in results), case
        assert inputs_of(arguments) == before, case
    assert 0 < refused < 4 * MUTATIONS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_strides_alignment_and_byte_order_change_nothing(name, isa):
    for seed in range(MUTATIONS // 2):
        rng = np.random.default_rng([seed, *f"{name} {isa}".encode()])
        arguments = valid_arguments(rng, name)
        expected = call(name, copy.deepcopy(arguments))
        for key, value in arguments.items():
            if isinstance(value, np.ndarray) and key != "out":
                arguments[key] = rearranged(rng, value)
            elif isinstance(value, list):
                arguments[key] = [rearranged(rng, x) for x in value]
        # An iterative solver can stop a step apart when BLAS adds in another order.
        tolerance = 0.02 if "max_iter" in arguments else 0
        for result, wanted in zip(call(name, arguments), expected, strict=True):
            assert_allclose(result, wanted, rtol=0, atol=tolerance, err_msg=f"seed {seed}")


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("correlate", "X", [[[10**400]]], "too large to be pixels"),
        ("lasso", "ridge", 10**400, "ridge must be a finite"),
        ("lasso", "graph", np.full((2, 2), 1e38), "too large for float32"),
        ("patch_moments", "filters", 3, "one array for each stage"),
        ("soft_threshold", "weights", 1e300, "weights must be finite"),
    ],
    ids=lambda value: f"{value!s:.15}",
)
def test_what_mutations_have_found(name, key, value, message, rng):
    rows = np.ones((2, 3), np.float32)
    fixed = {
        "lasso": {"Y": rows, "D": rows, "weights": None},
        "soft_threshold": {"x": rows, "out": None},
    }
    with pytest.raises(ValueError, match=message):
        call(name, valid_arguments(rng, name) | fixed.get(name, {}) | {key: value})
