"""What holds for every fitted model: it is a value, and it judges each image alone."""

import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import shallowfast as sf
from model_fixtures import HASH, POOLED, RECIPES, example, outputs
from oracles import textures
from shallowfast import _core

GREY, y = textures(60, (12, 12))
COLOUR = textures(60, (12, 14, 3))[0]
CLASSIFIERS = [
    sf.ShallowClassifier(sf.PCANet(**HASH, grid=2), flip=True),
    sf.ShallowClassifier(sf.KMeansNet(6, **POOLED)),
    sf.NearestNeighborClassifier(sf.WhitenedPCA(5, sf.PCANet(**HASH, grid=2))),
    sf.ClusteredPLSNetClassifier(**HASH, grid=2, n_clusters=2, n_patches=300),
    sf.AutoClassifier("fast"),
]


@pytest.fixture(scope="module", params=CLASSIFIERS, ids=lambda x: type(x).__name__)
def classifier(request):
    return clone(request.param).fit(COLOUR, y)


def refused(method, X):
    with pytest.raises(sf.ImageError) as caught:
        method(X)
    return list(caught.value.causes)


@pytest.mark.parametrize("name", [x for x in RECIPES if "pipeline" not in x and "svc" not in x])
def test_a_failed_fit_leaves_the_model_whole(name):
    fitted, X = example(name)
    if hasattr(fitted, "steps"):
        fitted = fitted[0]
    model, spoiled = copy.deepcopy(fitted), X.astype(float)
    spoiled[-1] = np.nan
    with pytest.raises(ValueError, match=r"NaN|A recall of"):
        model.fit(spoiled, np.resize(getattr(fitted, "classes_", [7, 8])[1::-1], len(X)))
    assert vars(model).keys() == vars(fitted).keys()
    for method, expected in outputs(fitted, X).items():
        assert_array_equal(outputs(model, X)[method], expected)


@pytest.mark.parametrize(
    ("net", "changes"),
    [
        (sf.KMeansNet(6, **POOLED), {"coding": "vq", "pyramid": (1,), "symmetry": "flips"}),
        (sf.CFRELM(**HASH), {"pool_size": 3, "separable": True, "grid": 1}),
    ],
)
def test_parameters_count_only_at_fit(net, changes):
    expected = outputs(net.fit(GREY), GREY)
    assert_array_equal(outputs(net.set_params(**changes), GREY)["transform"], expected["transform"])


def test_a_model_cannot_be_edited():
    model = example("classifier")[0]
    for array in model.coef_, model.intercept_, model.nets_[0].filters_[0]:
        with pytest.raises(ValueError, match="read-only"):
            array[:] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.model_.flip = True


def test_filters_of_ones_own_make_a_new_model():
    net, other = sf.PCANet(**HASH).fit(GREY), sf.RandNet(**HASH).fit(GREY)
    for stage, bank in enumerate(other.filters_):
        net.filters_[stage] = bank
    assert_array_equal(net.encode(GREY), other.encode(GREY))
    with pytest.raises(ValueError, match="whole banks of 2"):
        net.filters_ = other.filters_[::-1]


def test_a_layer_is_compiled_once_for_each_instruction_set(isa, monkeypatch):
    net = sf.KMeansNet(6, **POOLED, norm=None).fit(GREY)
    saved, made, make = pickle.dumps(net), [], _core.PooledLayer
    monkeypatch.setattr(_core, "PooledLayer", lambda **x: made.append(0) or make(**x))
    assert_array_equal(net.transform(GREY), net.transform(GREY))
    assert (len(made), pickle.dumps(net)) == (1, saved)


def test_models_run_without_scipy_and_scikit_learn(tmp_path):
    path = tmp_path / "models"
    models = [example(name) for name in ("auto", "classifier")]
    path.write_bytes(pickle.dumps([(model.model_, X) for model, X in models]))
    code = (
        "import pickle, sys\n"
        "for model, X in pickle.load(open(sys.argv[1], 'rb')): model.scores(X, 1)\n"
        "print(*{'scipy', 'sklearn', 'joblib'} & sys.modules.keys(), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path]) == b""


def test_one_frame_takes_few_python_calls():
    model, calls = sf.AutoClassifier().fit(COLOUR, y), []
    model.predict(COLOUR[:1])
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        model.predict(COLOUR[:1])
    finally:
        sys.setprofile(None)
    assert len(calls) < 100, calls


def test_one_frame_is_one_image(classifier):
    expected = classifier.decision_function(COLOUR[:1])
    for frame in COLOUR[0], Image.fromarray(COLOUR[0]):
        assert_array_equal(classifier.decision_function(frame), expected)
    with pytest.raises(ValueError, match="channels-first"):
        classifier.predict(COLOUR.transpose(0, 3, 1, 2))


def test_a_grey_model_takes_one_frame_unless_it_is_ambiguous():
    net = sf.KMeansNet(6, **POOLED).fit(GREY)
    for frame in GREY[0], GREY[0, :, :, None], Image.fromarray(GREY[0]):
        assert_array_equal(net.transform(frame), net.transform(GREY[:1]))
    with pytest.raises(ValueError, match="like one image in colour"):
        net.transform(COLOUR[0])
    with pytest.raises(ValueError, match=r"For one image pass X\[None\]"):
        net.transform(GREY.reshape(60, -1))


def test_refused_images_are_named_by_their_index(classifier):
    images = list(COLOUR.astype(np.float32))
    for index, bad in (3, COLOUR[0, :, :, 0]), (41, np.full((12, 14, 3), np.nan)), (0, GREY[0]):
        assert refused(classifier.predict, [*images[:index], bad, *images[index:]]) == [index]
    batch = np.array(images)
    batch[[20, 55], 3, 3] = np.inf
    assert refused(classifier.predict, batch)[0] == 20


def test_images_that_are_too_small_are_named_at_fit():
    images = [*GREY[:5], GREY[0, :2], *GREY[5:9]]
    for net in sf.PCANet(**HASH, grid=1), sf.KMeansNet(6, **POOLED):
        assert refused(net.fit, images) == [5]
        assert refused(lambda x, net=net: net.fit(GREY, X_unlabeled=x), images) == [65]


@pytest.mark.parametrize(
    ("train", "other", "is_refused"),
    [
        (GREY.astype("f4"), GREY / 255, True),
        (GREY / 255, GREY * 1.0, True),
        (GREY * np.uint16(257), GREY.astype("u2"), True),
        (GREY, GREY // 100, False),
        (GREY.astype("f4"), GREY // 50 * 1.0, False),
        (GREY / 255, GREY // 100 / 255, False),
    ],
)
def test_the_scale_of_each_image_is_judged_alone(train, other, is_refused):
    net, mixed = sf.KMeansNet(6, **POOLED).fit(train), [train[0], other[1], train[2]]
    if is_refused:
        assert refused(net.transform, mixed) == refused(net.transform, np.array(mixed)) == [1]
    else:
        assert_array_equal(net.transform(mixed)[1:2], net.transform(other[1:2]))


@pytest.mark.parametrize(
    ("train", "darkness", "other"),
    [
        (GREY, 130, GREY / 255),
        (GREY * 1.0, 130, GREY / 255),
        (GREY * np.uint16(257), 2000, GREY.astype("u2")),
    ],
)
def test_a_dark_training_image_passes_and_lets_no_other_scale_pass(train, darkness, other):
    X = train.copy()
    X[0] //= darkness
    model = sf.ShallowClassifier(sf.KMeansNet(6, **POOLED)).fit(X, y)
    assert len(model.predict(X)) == 60
    assert refused(model.predict, other) == list(range(60))


@pytest.mark.parametrize("model", [sf.CRC(), sf.MMC(2)], ids=repr)
def test_flattened_images_must_have_the_shape_of_those_at_fit(model):
    method = getattr(model.fit(COLOUR, y), "decision_function", None) or model.transform
    expected = method(COLOUR[:1])
    for same in COLOUR[0], list(COLOUR[:1]), COLOUR[:1].reshape(1, -1):
        assert_allclose(method(same), expected, atol=1e-5)
    for other in COLOUR[:2].transpose(0, 3, 1, 2), list(COLOUR[:2].swapaxes(1, 2)):
        assert refused(method, other) == [0, 1]


def test_weights_as_bytes_do_not_depend_on_the_sizes_in_the_call():
    model = sf.ShallowClassifier(sf.PCANet((4, 4), 5, grid=2, precision="int8")).fit(GREY, y)
    images = [GREY[0], GREY[1, :10], GREY[2]]
    alone = np.vstack([model.decision_function([image]) for image in images])
    assert_allclose(model.decision_function(images), alone, atol=1e-6)


@pytest.mark.parametrize("offset", [1000, -30000])
@pytest.mark.parametrize("kind", [sf.PLSNet, sf.DFSNet, sf.PCANet, sf.CCANet])
def test_an_offset_under_all_pixels_changes_nothing(kind, offset):
    X = GREY.astype(np.int16) - GREY.min()
    expected = kind(**HASH).fit(X, y).encode(X)
    assert_array_equal(kind(**HASH).fit(X + offset, y).encode(X + offset), expected)


@pytest.mark.parametrize("settings", [{}, {"second_order": 8}, {"pooling": "max"}])
@pytest.mark.parametrize("symmetry", ["mirror", "square"])
def test_evidence_under_a_symmetry_points_to_the_defect(symmetry, settings, rng):
    X, labels = rng.normal(120, 6, (41, 32, 32)), np.arange(41) % 2
    X[1::2, 3:8, 24:29] += 90 * (np.indices((5, 5)).sum(axis=0) % 2)
    net = sf.KMeansNet(12, 3, coding="soft_threshold", pyramid=(2,), symmetry=symmetry, **settings)
    model = sf.ShallowClassifier(net.set_params(normalize_patches=False)).fit(X[2:], labels[2:])
    shares = sf.plot.evidence_map(model, X[1], 1)
    row, column = np.unravel_index(shares.argmax(), shares.shape)
    assert abs(row - 5) <= 4 >= abs(column - 26)
    assert shares[:16, 16:].sum() > 3 * abs(shares[:16, :16].sum())
    score = model.decision_function(X[1:2])[0] - model.intercept_[0]
    assert shares.sum() == pytest.approx(score, abs=1e-4)


def test_features_have_names_and_flat_input_a_width():
    flat, net = GREY.reshape(60, -1), sf.KMeansNet(6, **POOLED, image_shape=(12, 12))
    frame = make_pipeline(net, sf.WhitenedPCA(2)).set_output(transform="pandas").fit_transform(flat)
    assert list(frame.columns) == ["whitenedpca0", "whitenedpca1"]
    assert len(net.get_feature_names_out()) == 30
    assert len(sf.PCANet(**HASH, block_size=6).fit(GREY).get_feature_names_out()) == 2 * 9 * 8
    assert sf.ShallowClassifier(net).fit(flat, y).n_features_in_ == 144


def test_paths_are_sent_to_the_pipeline(tmp_path):
    for paths in ["a.png", "b.png"], [tmp_path / "a.png", tmp_path / "b.png"]:
        with pytest.raises(ValueError, match="ImagePipeline"):
            sf.AutoClassifier().fit(paths, [0, 1])
