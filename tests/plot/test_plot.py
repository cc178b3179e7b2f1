import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError

import shallowfast as sf
from model_fixtures import GREY, HASH, POOLED, example, fit
from oracles import textures
from shallowfast import plot
from shallowfast.features import _whitening
from shallowfast.models import DualWeights

X, y = textures(30, (13, 17, 3))
AWKWARD = np.array([r"$\nonsense{$", "_hidden", "$5 to $10"])


def drawn(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return figure


def assert_sums_to_scores(model, image):
    members = getattr(model, "members_", [model])
    scores = model.decision_function(image[None])[0] - np.mean([x.intercept_ for x in members], 0)
    maps = [plot.evidence_map(model, image, label) for label in model.classes_]
    assert maps[0].shape == image.shape[:2]
    expected = scores if len(scores) > 1 else [-scores[0], scores[0]]
    assert_allclose([x.sum() for x in maps], expected, atol=2e-5)
    predicted = model.classes_.tolist().index(model.predict(image[None])[0])
    assert_array_equal(plot.evidence_map(model, image), maps[predicted])


@pytest.mark.parametrize(
    "net",
    [
        sf.PCANet(**HASH, block_size=(4, 6)),
        sf.PCANet(**HASH, block_size=5, block_overlap=0),
        sf.PCANet((2, 9), 4, grid=(2, 3)),
        sf.PCANet(**HASH, block_size=4, norm="hellinger"),
        sf.PCANet(**HASH, block_size=4, pyramid=(16, 2, 1), norm="l2"),
        sf.CCANet(**HASH),
        sf.KMeansNet(5, **POOLED, stride=2, coding="soft_threshold", pooling="max"),
        sf.CosineCKN((4, 3), **POOLED, n_components=3, center_bias=0.3),
        sf.WhitenedPCA(5, sf.PCANet(**HASH)),
        [sf.DFSNet(**HASH), sf.KMeansNet(4, **POOLED)],
    ],
    ids=lambda net: type(net).__name__,
)
@pytest.mark.parametrize(("classes", "flip"), [(3, False), (2, True)])
def test_evidence_sums_to_the_score_less_the_intercept(net, classes, flip):
    model = sf.ShallowClassifier(net, flip=flip).fit(X[1:], y[1:] % classes)
    assert_sums_to_scores(model, X[0])


def test_evidence_of_ensembles_and_of_models_that_keep_their_sample(monkeypatch):
    assert_sums_to_scores(example("clustered")[0], GREY[-1])
    monkeypatch.setattr(_whitening, "_MAX_BYTES", 0)
    model = fit(sf.ShallowClassifier(sf.WhitenedPCA(3, sf.PCANet(**HASH))))[0]
    assert isinstance(model.nets_[0].model_.weights, DualWeights)
    assert_sums_to_scores(model, GREY[-1])


def test_a_pixel_gets_the_weights_that_its_codes_look_up():
    model = sf.ShallowClassifier(sf.PCANet(**HASH, block_size=4)).fit(X, np.arange(30) % 18)
    codes, weights = model.nets_[0].encode(X[:1])[0], model.coef_[17].reshape(2, 5, 7, 8)
    expected = np.zeros((13, 17))
    for m, i, j, down, across in np.ndindex(2, 5, 7, 4, 4):
        pixel = 2 * i + down, 2 * j + across
        expected[pixel] += weights[m, i, j, codes[m][pixel]]
    assert_allclose(plot.evidence_map(model, X[0], 17), expected, atol=1e-7)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(
    "net",
    [
        sf.PCANet(**HASH, grid=2),
        sf.PCANet(**HASH, grid=2, norm="l2"),
        sf.PCANet(**HASH, block_size=4, pyramid=(2,)),
        sf.KMeansNet((6, 6), 3, pyramid=(2,), n_patches=2000),
    ],
    ids=lambda net: type(net).__name__,
)
def test_evidence_lies_where_the_classes_differ(net, flip):
    stripes, labels = textures(60, (9, 9), classes=2)
    images = np.tile(textures(1, (28, 28))[0] // 8 + 112, (60, 1, 1))
    images[:, :9, 19:] = stripes
    model = sf.ShallowClassifier(net, flip=flip).fit(images, labels)
    change = plot.evidence_map(model, images[1], 1) - plot.evidence_map(model, images[0], 1)
    assert change[:14, 14:].sum() > 0.6 * change.sum() > 0


def test_an_image_pipeline_prepares_the_image(tmp_path):
    model, path = example("image-pipeline")[0], tmp_path / "image.png"
    Image.fromarray(X[0]).save(path)
    shares = plot.evidence_map(model, path, 1)
    score = model.decision_function([path])[0, 1] - model.estimator_.intercept_[1]
    assert (shares.shape, shares.sum()) == ((8, 9), pytest.approx(score, abs=1e-5))
    assert plot.codes(model, X[0]).axes[1].images[0].get_array().shape == (8, 9)
    assert plot.evidence(model, path).axes[0].images[0].get_array().shape == (8, 9)


def test_evidence_says_what_it_cannot_do():
    with pytest.raises(ValueError, match="7 is not a class: 0, 1, 2"):
        plot.evidence_map(example("classifier")[0], GREY[0], 7)
    with pytest.raises(TypeError, match="SRC has no evidence"):
        plot.evidence_map(example("src")[0], GREY[0])
    with pytest.raises(TypeError, match="ShallowClassifier has no evidence"):
        plot.evidence_map(example("classifier-binary")[0], np.zeros(16))
    with pytest.raises(NotFittedError):
        plot.evidence_map(sf.ShallowClassifier(sf.PCANet()), GREY[0])


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("ccanet", [f"CCANet ({x}), stage {i}" for x in ("coif1", "db2") for i in (1, 2)]),
        ("kmeansnet", ["KMeansNet, layer 1", "KMeansNet, layer 2"]),
        ("classifier-frozen", ["DCTNet, stage 1", "DCTNet, stage 2", "CosineCKN, layer 1"]),
        ("clustered", ["PLSNet, stage 1", "PLSNet, stage 2"]),
        ("linear-svc", ["PCANet, stage 1", "PCANet, stage 2"]),
    ],
)
def test_filters_has_a_panel_a_stage(name, titles):
    figure = plot.filters(example(name)[0])
    assert [axes.get_title().partition(":")[0] for axes in figure.axes] == titles


def test_filters_are_drawn_in_order():
    net = example("pcanet")[0]
    mosaic = drawn(plot.filters(net)).axes[0].images[0].get_array()
    second = net.filters_[0][1].transpose(1, 2, 0)
    assert np.corrcoef(mosaic[1:13:4, 15:27:4].ravel(), second.ravel())[0, 1] > 0.9999
    with pytest.raises(TypeError, match="no hash or pooled network"):
        plot.filters(example("src")[0])


def test_codes_and_saliency_show_the_arrays():
    net, images = example("dctnet")
    figure = drawn(plot.codes(net, images[0]))
    assert_array_equal([x.images[0].get_array() for x in figure.axes[1:3]], net.encode(images)[0])
    figure = drawn(plot.saliency([X[0], X[1, :10]]))
    assert_array_equal(figure.axes[3].images[0].get_array(), sf.ops.saliency(X[1:2, :10])[0])
    with pytest.raises(ValueError, match="holds 16 images"):
        plot.saliency(X)


def test_evidence_shows_the_map():
    model = sf.ShallowClassifier(sf.PCANet(**HASH)).fit(X, AWKWARD[y])
    figure = drawn(plot.evidence(model, X[0], smoothing=0))
    assert figure.axes[1].get_title() == f"Evidence for {AWKWARD[0]}"
    assert_array_equal(figure.axes[2].images[0].get_array(), plot.evidence_map(model, X[0]))


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_mds_keeps_the_distances_of_a_plane(rng, form):
    features = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 9)) + 5
    figure = drawn(plot.mds(form(features), AWKWARD[y]))
    points = np.vstack([dots.get_offsets() for dots in figure.axes[0].collections])
    assert_allclose(pdist(points), pdist(features[np.argsort(AWKWARD[y], kind="stable")]))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == sorted(AWKWARD)


def test_coefficients_are_sorted_by_class_and_none_is_lost():
    figure = drawn(plot.coefficients([[0, -2, 0], [1, 0, 3]], AWKWARD[[1, 0]], ["a", "b", "a"]))
    assert_array_equal(figure.axes[0].images[0].get_array(), [[1, 3, 0], [0, 0, 2]])
    cells = plot.coefficients(sparse.eye_array(100_000)).axes[0].images[0].get_array()
    assert_array_equal(cells, np.eye(500))
    with pytest.raises(ValueError, match="1 labels for a side of 2"):
        plot.coefficients(np.eye(2), [0])


def test_confusion_matrix_has_true_classes_as_rows():
    axes = drawn(plot.confusion_matrix(AWKWARD[[2, 2, 2, 0]], AWKWARD[[2, 2, 1, 0]])).axes[0]
    assert [text.get_text() for text in axes.get_yticklabels()] == sorted(AWKWARD)
    assert_allclose(axes.images[0].get_array(), [[2 / 3, 0, 1 / 3], [0, 1, 0], [0, 0, 0]])
    assert [text.get_text() for text in axes.texts] == ["2", "1", "1"]


def test_only_drawing_needs_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    model, images = example("classifier")
    assert plot.evidence_map(model, images[0]).any()
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot.evidence(model, images[0])


def test_extras_are_not_imported_unasked():
    script = """
import sys, numpy as np, shallowfast as sf, shallowfast.plot, shallowfast.saving
X = np.random.default_rng(0).random((6, 8, 8))
sf.ShallowClassifier(sf.PCANet((2, 2), 3)).fit(X, [0, 1] * 3).predict(X)
assert not {"matplotlib", "dask"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_name_that_is_not_utf8_is_drawn_with_escapes():
    names = ["caf\udce9", "tea"]
    figure = plot.confusion_matrix(names, names)
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_xticklabels()[0].get_text() == "caf\\udce9"
