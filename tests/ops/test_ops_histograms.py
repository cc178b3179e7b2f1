import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles
from shallowfast import ops
from shallowfast._linalg import histograms


def draw_codes(rng, bits, shape):
    return (rng.uniform(size=shape) ** 3 * 2**bits).astype(np.int64)


def check(codes, bits, **options):
    matrix = ops.block_histograms(codes, bits, **options)
    matrix.check_format()
    assert matrix.dtype == np.float32
    assert matrix.data.all()
    assert all((np.diff(row.indices) > 0).all() for row in matrix)
    assert_allclose(matrix.toarray(), oracles.histograms(codes, bits, **options), rtol=2e-6)


@pytest.mark.parametrize("norm", [None, "l2", "hellinger", "tied_rank"])
def test_block_histograms(isa, rng, norm):
    for _ in range(40):
        bits, size = rng.integers(1, 12), rng.integers(4, 40, 2)
        if rng.random() < 0.7:
            block = tuple(rng.integers(size // 5 + 1, size + 1).tolist())
            options = {"block_size": block, "block_overlap": rng.choice([0, 0.3, 0.5, 0.75]).item()}
        else:
            options = {"grid": tuple(rng.integers(1, 5, 2).tolist())}
        pyramid = [None, None, (4, 2, 1), (3,)][rng.integers(4)]
        check(draw_codes(rng, bits, (2, 2, *size)), bits, pyramid=pyramid, norm=norm, **options)


@pytest.mark.parametrize("options", [{"block_size": (5, 6)}, {"grid": (3, 2)}])
@pytest.mark.parametrize("pyramid", [None, (2, 1)])
def test_sixteen_bits(isa, rng, options, pyramid):
    codes = draw_codes(rng, 16, (2, 1, 11, 13))
    codes[0, 0, 0, :2] = 65535
    check(codes, 16, pyramid=pyramid, **options)


@pytest.mark.parametrize("block", [(15, 17), (16, 16), (255, 257), (256, 256), (260, 300)])
def test_counters_hold_a_whole_block(isa, block):
    check(np.full((1, 1, 270, 300), 3), 2, block_size=block)


@pytest.mark.parametrize("options", [{"block_size": (12, 30)}, {"grid": (7, 3)}])
def test_one_large_map_is_shared_between_threads(isa, rng, options):
    codes = draw_codes(rng, 4, (1, 1, 600, 700))
    check(codes, 4, **options)
    one, many = (ops.block_histograms(codes, 4, n_jobs=n, **options) for n in (1, 5))
    assert (one != many).nnz == 0


def test_more_entries_than_32_bits_hold(monkeypatch, rng):
    codes = draw_codes(rng, 2, (50, 2, 8, 8))
    expected = ops.block_histograms(codes, 2, 4)
    assert expected.indices.dtype == np.int32
    monkeypatch.setattr(histograms, "_MAX_INT32", expected.nnz - 1)
    matrix = ops.block_histograms(codes, 2, 4)
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int64
    assert_array_equal(matrix.toarray(), expected.toarray())


def test_more_columns_than_32_bits_hold():
    matrix = ops.block_histograms(np.full((1, 3, 128, 128), 65535), 16, 1)
    assert_array_equal(matrix.indices, np.arange(1, 3 * 128 * 128 + 1) * 65536 - 1)


@pytest.mark.parametrize(
    ("codes", "options", "message"),
    [
        (np.full((1, 1, 8, 8), 16), {}, "from 0 to 15"),
        (np.full((1, 1, 8, 8), -1), {}, "from 0 to 15"),
        (np.zeros((1, 1, 8, 8)), {}, "must be integers"),
        (np.zeros((1, 1, 8, 8), int), {"block_size": 9}, "smaller than a block"),
        (np.zeros((1, 1, 8, 8), int), {"grid": 9}, "smaller than the grid"),
        (np.zeros((1, 1, 8, 8), int), {"block_size": 4, "grid": 2}, "only one"),
        (np.zeros((1, 1, 8, 8), int), {"block_size": 4, "block_overlap": 1}, "fraction"),
        (np.zeros((1, 1, 8, 8), int), {"pyramid": (2, 0)}, "pyramid level"),
        (np.zeros((1, 1, 8, 8), int), {"norm": "l1"}, "norm must be one of"),
    ],
)
def test_bad_arguments(codes, options, message):
    with pytest.raises(ValueError, match=message):
        ops.block_histograms(codes, 4, **options)
