"""PCANet against a plain NumPy version, and that version against the authors' MATLAB code.

The first comparison runs everywhere. The second needs MATLAB's results, which are not distributed.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import oracles
import shallowfast as sf

FOLDER = Path(
    os.environ.get("SHALLOWFAST_REFERENCE", Path(__file__).parents[3] / "shared/reference")
)


def assert_is_pcanet(X, filters, features, block_size, block_overlap, pyramid):
    """Check each stage's filters, up to their signs, and the features that they give."""
    for stage, bank in enumerate(filters):
        maps = oracles.responses(X, filters[:stage]) if stage else oracles.planes(X)
        maps = maps.reshape(-1, bank.shape[1], *maps.shape[2:])
        patches = oracles.patches(maps, bank.shape[2:])
        patches = (patches - patches.mean(axis=(4, 5), keepdims=True)).reshape(-1, bank[0].size)
        axes = np.linalg.eigh(patches.T @ patches)[1].T[::-1]
        oracles.assert_same_up_to_sign(bank, axes[: len(bank)], 2e-6)
    codes, bits = oracles.hash_codes(X, filters), len(filters[-1])
    expected = oracles.histograms(codes, bits, block_size, block_overlap, pyramid=pyramid)
    expected, features = (x / np.linalg.norm(x, axis=1)[:, None] for x in (expected, features))
    assert np.abs(features - expected).sum() <= 1e-4 * expected.sum()


@pytest.mark.parametrize(("channels", "pyramid"), [((), None), ((3,), None), ((3,), (4, 2, 1))])
def test_pcanet_is_the_numpy_version(isa, channels, pyramid):
    X = oracles.textures(8, (20, 24, *channels))[0]
    net = sf.PCANet((4, 5), (5, 3), (6, 8), 0.5, pyramid=pyramid).fit(X)
    assert_is_pcanet(X, net.filters_, net.transform(X).toarray(), (6, 8), 0.5, pyramid)


@pytest.mark.parametrize("name", ["grey", "rgb", "rgb_pyramid"])
def test_matlab_is_the_numpy_version(name):
    path = FOLDER / "pcanet" / f"{name}.npz"
    if not path.exists():
        pytest.skip("set SHALLOWFAST_REFERENCE to the folder of MATLAB's results")
    stored = np.load(path)
    assert_is_pcanet(
        stored["X"],
        [stored["filters_0"], stored["filters_1"]],
        stored["features"].reshape(len(stored["X"]), -1),
        stored["block_size"].tolist(),
        stored["block_overlap"].item(),
        stored["pyramid"].tolist(),
    )
