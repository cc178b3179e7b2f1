import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet

from shallowfast import ops
from shallowfast._linalg import coding_problem as _coding_problem
from shallowfast._linalg import rows as _rows

DTYPES = [np.float32, np.float64]


def correlated(rng, n, width):
    """Unit rows that share one strong direction, as images do."""
    rows = rng.normal(size=(n, width)) + 2
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def objectives(Y, D, A, alpha, ridge=0):
    A = A.astype(np.float64)
    return (((Y - A @ D) ** 2).sum(1) + ridge * (A**2).sum(1)) / 2 + alpha * np.abs(A).sum(1)


def optimality_error(Y, D, A, thresholds, ridge=0, graph=None):
    slopes = (Y - A @ D) @ D.T - ridge * A
    if graph is not None:
        both = graph + graph.T
        slopes -= (np.diag(both.sum(1)) - both) @ A
    return np.where(A, np.abs(slopes - thresholds * np.sign(A)), np.abs(slopes) - thresholds).max()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "weight_shape"),
    [
        *(((n,), (n,)) for n in (0, 1, 15, 16, 33, 200_001)),
        ((), ()),
        ((7, 5), None),
        ((7, 5), (7, 1)),
        ((30_001, 3), (3,)),
        ((9_000,), ()),
        ((3, 2, 5_000), (5_000,)),
    ],
)
def test_soft_threshold(isa, rng, dtype, shape, weight_shape):
    x = rng.normal(size=shape).astype(dtype)
    weights = None if weight_shape is None else rng.random(weight_shape).astype(dtype)
    limits = dtype(0.7) * (1 if weights is None else weights)
    expected = np.sign(x) * np.maximum(np.abs(x) - limits, 0)
    result = ops.soft_threshold(x, 0.7, weights)
    assert result.dtype == dtype
    assert_allclose(result, expected, atol=1e-6)
    assert_array_equal(result == 0, expected == 0)
    assert ops.soft_threshold(x, 0.7, weights, out=x) is x
    assert_array_equal(x, result)


def test_soft_threshold_of_views_and_special_values(isa):
    x = np.arange(40.0)
    assert_array_equal(ops.soft_threshold(x[::-2], 1), x[::-2] - 1)
    turned = x.reshape(2, 4, 5).transpose(1, 2, 0)[::-1]
    assert_array_equal(ops.soft_threshold(turned, 1), np.maximum(turned - 1, 0))
    assert_array_equal(ops.soft_threshold(x[:-1], 0, out=x[1:]), np.arange(39))
    assert_array_equal(ops.soft_threshold(np.float32([2, 2]), 1e300, [0, 1]), [2, 0])
    special = [np.nan, np.inf, -np.inf]
    assert_array_equal(ops.soft_threshold(special, 1), special)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 36])
def test_bad_weights(isa, bad, place):
    weights = np.ones(37)
    weights[place] = bad
    with pytest.raises(ValueError, match="not negative"):
        ops.soft_threshold(np.ones(37), 1, weights)
    with pytest.raises(ValueError, match="not negative"):
        ops.lasso(np.ones((2, 37)), np.eye(37), 1, weights)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", ["auto", "active_set", "shrinkage"])
@pytest.mark.parametrize(("alpha", "ridge"), [(0.05, 0), (0.002, 0), (0.002, 0.3)])
def test_lasso_reaches_the_objective_of_scikit_learn(rng, dtype, solver, alpha, ridge):
    Y, D = correlated(rng, 4, 60), correlated(rng, 90, 60)
    peer = ElasticNet(
        (alpha + ridge) / 60,
        l1_ratio=alpha / (alpha + ridge),
        fit_intercept=False,
        tol=1e-10,
        max_iter=10**5,
    )
    expected = objectives(Y, D, peer.fit(D.T, Y.T).coef_, alpha, ridge)
    A = ops.lasso(Y.astype(dtype), D.astype(dtype), alpha, ridge=ridge, solver=solver)
    assert A.dtype == dtype
    # With no ridge, small steps in float32 are lost to rounding a little sooner.
    rtol = 1e-4 if (dtype, solver, ridge) == (np.float32, "shrinkage", 0) else 1e-5
    assert_allclose(objectives(Y, D, A, alpha, ridge), expected, rtol=rtol)


@pytest.mark.parametrize("has_gram", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_lasso_is_optimal_on_awkward_problems(isa, monkeypatch, has_gram, seed):
    if not has_gram:
        monkeypatch.setattr(_coding_problem, "MAX_GRAM_BYTES", 0)
    rng = np.random.default_rng(seed)
    n, m, width = rng.integers(1, 9), [1, 3, 8, 65, 131, 260][seed % 6], rng.integers(1, 80)
    Y, D = correlated(rng, n, width), correlated(rng, m, width) * rng.uniform(0.3, 3, (m, 1))
    D[m // 2], D[m // 3], Y[n // 2 : -2] = D[0], 0, 0
    weights = rng.random((n, m)) * (rng.random(m) > 0.05)
    ridge = rng.choice([0, 0.01, 1])
    graph = rng.random((n, n)) * (rng.random((n, n)) < 0.2) / 20 if seed >= 6 else None
    A = ops.lasso(Y, D, 0.01, weights, ridge=ridge, graph=graph, tol=1e-13)
    assert optimality_error(Y, D, A, 0.01 * weights, ridge, graph) < 1e-6


@pytest.mark.parametrize("linked", [False, True])
def test_shrinkage_is_optimal(isa, rng, linked):
    Y, D, weights = rng.normal(size=(6, 21)), rng.normal(size=(37, 21)), rng.random((6, 37)) + 0.5
    graph = np.eye(6, k=2) if linked else None
    A = ops.lasso(Y, D, 1, weights, graph=graph, solver="shrinkage", tol=1e-10)
    assert optimality_error(Y, D, A, weights, graph=graph) < 1e-7


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_lasso_on_nearly_dependent_atoms(rng, dtype, alpha):
    D = correlated(rng, 50, 12).repeat(3, axis=0) + rng.normal(size=(150, 12)) * 1e-6
    Y = correlated(rng, 40, 12)
    A = ops.lasso(Y.astype(dtype), D.astype(dtype), alpha)
    assert optimality_error(Y, D, A, alpha) < (1e-3 if dtype is np.float32 else 1e-9)
    assert objectives(Y, D, A, alpha).max() < 1e-5 + 10 * alpha


def test_lasso_takes_sparse_matrices_and_one_signal(rng):
    Y, D = (correlated(rng, n, 40) * (rng.random((n, 40)) < 0.3) for n in (5, 30))
    expected = ops.lasso(Y, D, 0.01)
    for pair in [(sp.csc_matrix(Y), D), (Y, sp.coo_array(D)), (sp.csr_array(Y), sp.csr_array(D))]:
        assert_allclose(ops.lasso(*pair, 0.01), expected, atol=1e-9)
    assert_allclose(ops.lasso(Y[2], D, 0.01), expected[2], atol=1e-9)
    assert ops.lasso(Y[:0], D, 0.01).shape == (0, 30)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_inner_products_across_tiles(rng, dtype, convert):
    a, b = (rng.normal(size=(n, 30)).clip(0).astype(dtype) for n in (301, 2100))
    rows = convert(a)
    assert_allclose(_rows.inner_products(rows, convert(b), 2), a @ b.T, rtol=1e-5)
    assert_allclose(_rows.inner_products(rows, rows, 2), a @ a.T, rtol=1e-5)


def test_results_ignore_the_thread_count(rng):
    Y = correlated(rng, 300, 140).astype(np.float32)
    Y.flags.writeable = False
    assert_array_equal(*(ops.lasso(Y, Y[:150], 0.01, n_jobs=n) for n in (1, 3)))
    assert_array_equal(*(ops.low_rank_representation(Y, n_jobs=n)[0] for n in (1, 3)))


@pytest.mark.parametrize(
    "options", [{}, {"solver": "shrinkage"}, {"graph": np.ones((3, 3))}], ids=str
)
def test_lasso_warns_when_it_stops_early(rng, options):
    with pytest.warns(ConvergenceWarning, match="3 of 3"):
        ops.lasso(correlated(rng, 3, 60), correlated(rng, 200, 60), 1e-4, max_iter=1, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Y": np.ones((2, 4))}, "same number of columns"),
        ({"Y": np.full((2, 3), np.nan)}, "Y contains NaN"),
        ({"D": np.eye(3) * 1e200}, "too large"),
        ({"D": np.eye(3) * 1e-200}, "too small"),
        ({"D": np.ones(3)}, "2-D"),
        ({"D": np.eye(3) * 1j}, "real numbers"),
        ({"alpha": -1}, "alpha"),
        ({"ridge": 1e300}, "ridge is too large"),
        ({"weights": np.ones(2)}, "weights must have shape"),
        ({"graph": -np.ones((2, 2))}, "not negative"),
        ({"graph": np.ones((3, 3))}, "graph must have shape"),
        ({"solver": "lars"}, "solver"),
    ],
)
def test_lasso_names_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        ops.lasso(**{"Y": np.ones((2, 3)), "D": np.eye(3), "alpha": 0.1} | change)


def low_rank_objective(Z, E, lam):
    return np.linalg.norm(Z, "nuc") + lam * np.linalg.norm(E, axis=1).sum()


def reweighted_low_rank(Y, lam):
    """An unrelated solver: least squares, reweighted by smoothed versions of both norms."""
    gram, Z = Y @ Y.T, np.eye(len(Y)) / 2
    for smoothing in np.geomspace(1e-1, 1e-12, 300):
        squares, V = np.linalg.eigh(Z.T @ Z)
        nuclear = V / np.sqrt(squares.clip(0) + smoothing) @ V.T
        prices = lam / np.sqrt(((Y - Z @ Y) ** 2).sum(1) + smoothing)[:, None, None]
        Z = np.linalg.solve(nuclear + prices * gram, prices * gram[..., None])[..., 0]
    return low_rank_objective(Z, Y - Z @ Y, lam)


@pytest.mark.parametrize("shape", [(14, 30), (18, 5)])
@pytest.mark.parametrize("lam", [0.01, 0.4, 1.5, 100])
def test_low_rank_solvers_reach_the_minimum(rng, shape, lam):
    Y = correlated(rng, *shape)
    Y[1], Y[2] = Y[0], 0
    expected = reweighted_low_rank(Y, lam)
    for solver in ("admm", "inexact_alm", "exact_alm"):
        for tol in (1e-3, 1e-6):
            Z, E = ops.low_rank_representation(Y, lam, solver=solver, tol=tol)
            assert_allclose(Z @ Y + E, Y, atol=1e-9)
            assert 0.999 * expected < low_rank_objective(Z, E, lam) <= (1 + tol) * expected


def test_low_rank_finds_subspaces_and_outliers(rng):
    Y = np.vstack([rng.normal(size=(30, 2)) @ rng.normal(size=(2, 80)) for _ in range(3)])
    Y[[5, 50]] = rng.normal(size=(2, 80))
    Y /= np.linalg.norm(Y, axis=1, keepdims=True)
    Z, E = ops.low_rank_representation(sp.csr_array(Y), 0.5, tol=1e-6)
    assert_array_equal(np.flatnonzero(np.linalg.norm(E, axis=1) > 0.1), [5, 50])
    assert np.abs(Z[60:, :60]).max() < 0.1 * np.abs(Z[60:, 60:]).max()


def test_low_rank_edge_cases(rng):
    assert not np.any(ops.low_rank_representation(np.zeros((3, 3))))
    assert_allclose(ops.low_rank_representation([[3, 4]])[0], [[1]], rtol=1e-3)
    with pytest.raises(ValueError, match="lam"):
        ops.low_rank_representation(np.eye(3), 0)
    with pytest.warns(ConvergenceWarning):
        ops.low_rank_representation(correlated(rng, 30, 20), max_iter=1)


@pytest.mark.parametrize(("y_scale", "d_scale"), [(1e-25, 1e-25), (1e25, 1e25), (1e12, 1e-12)])
def test_float32_of_any_scale_gives_the_float64_answer(rng, y_scale, d_scale):
    Y, D = rng.normal(size=(9, 12)), rng.normal(size=(20, 12))
    signals, atoms = np.float32(Y * y_scale), np.float32(D * d_scale)
    codes = ops.lasso(signals, atoms, 0.5 * y_scale * d_scale)
    Z, E = ops.low_rank_representation(signals, 0.2 / y_scale)
    assert codes.dtype == Z.dtype == E.dtype == np.float32
    assert_allclose(codes * (d_scale / y_scale), ops.lasso(Y, D, 0.5), atol=1e-4)
    for found, expected in zip((Z, E / y_scale), ops.low_rank_representation(Y, 0.2), strict=True):
        assert_allclose(found, expected, atol=1e-4)
