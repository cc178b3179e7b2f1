"""Against filters and features that the authors' MATLAB PCANet computed."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shallowfast as sf

FOLDER = Path(
    os.environ.get("SHALLOWFAST_REFERENCE", Path(__file__).parents[3] / "shared/reference")
)


@pytest.mark.parametrize("name", ["grey", "rgb", "rgb_pyramid"])
def test_pcanet_matches_matlab(isa, name):
    path = FOLDER / "pcanet" / f"{name}.npz"
    if not path.exists():
        pytest.skip(
            "the MATLAB results are not distributed; set SHALLOWFAST_REFERENCE to their folder"
        )
    stored = np.load(path)
    net = sf.PCANet(
        stored["n_filters"],
        stored["filter_size"],
        stored["block_size"],
        stored["block_overlap"].item(),
        pyramid=stored["pyramid"],
    ).fit(stored["X"])
    filters = [stored["filters_0"], stored["filters_1"]]
    for ours, theirs in zip(net.filters_, filters, strict=True):
        signs = np.sign(np.einsum("fchw,fchw->f", ours, theirs))
        assert_allclose(ours * signs[:, None, None, None], theirs, atol=2e-6)

    net.filters_ = filters
    features = net.transform(stored["X"]).toarray()
    expected = stored["features"].reshape(len(features), -1)
    if stored["pyramid"].size:
        features /= np.linalg.norm(features, axis=1, keepdims=True)
    assert np.abs(features - expected).sum() <= 1e-4 * expected.sum()
