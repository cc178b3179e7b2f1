import errno
import json
import os
import stat
import subprocess
import sys
import tracemalloc
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import model_fixtures
import shallowfast as sf
from model_fixtures import FOLDER, GREY, HASH, NAMES, RECIPES, VECTORS, example, outputs, y
from shallowfast._support.atomic import atomic_write
from shallowfast._support.model import Model
from shallowfast.models import PanelWeights
from shallowfast.saving import describe
from shallowfast.saving._foreign import FOREIGN_KINDS
from shallowfast.saving._registry import INPUT_ATTRIBUTES, own_kind
from tampering import nodes, rewrite

FIXTURES = sorted(FOLDER.glob("*/*.safetensors"))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, limits or permissions")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mödel.safetensors"


def reloaded(model, path):
    sf.save(model, path)
    return sf.load(path)


def assert_same_outputs(first, second, X):
    expected = outputs(first, X)
    for method, result in outputs(second, X).items():
        assert_array_equal(result, expected[method], strict=True)


@pytest.mark.parametrize("name", RECIPES)
def test_outputs_and_a_second_file_are_identical(name, path):
    model, X = example(name)
    loaded = reloaded(model, path)
    assert_same_outputs(model, loaded, X)
    first = path.read_bytes()
    sf.save(loaded, path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("name", [*RECIPES, *sf.PRESETS])
def test_unfitted_models_keep_their_parameters(name, path):
    model = sf.preset(name) if name in sf.PRESETS else clone(example(name)[0])
    loaded = reloaded(model, path)
    assert repr(loaded).split(" at 0x")[0] == repr(model).split(" at 0x")[0]
    assert not [field for field in vars(loaded) if field.endswith("_")]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda x: f"{x.parent.name}-{x.stem}")
def test_files_of_every_release_give_their_outputs(fixture, isa):
    with np.load(fixture.with_suffix(".npz")) as expected:
        results = outputs(sf.load(fixture), expected["X"])
        for method in expected.keys() - {"X"}:
            if expected[method].dtype.kind == "f":
                assert_allclose(results[method], expected[method], rtol=1e-3, atol=1e-3)
            else:
                assert_array_equal(results[method], expected[method])


def test_every_stored_field_is_in_a_fixture():
    """If this fails, cover the field in model_fixtures.RECIPES, and run that file."""
    covered = {
        (node.get("class") or node["model"], field)
        for fixture in FIXTURES
        for _, _, node in nodes(describe(fixture)["model"])
        if isinstance(node, dict) and ("class" in node or "model" in node)
        for part in ("parameters", "state", "fields")
        for field in node.get(part, ())
    }
    kinds = FOREIGN_KINDS | {name: kind for name in sf.__all__ if (kind := own_kind(name))}
    stored = {
        (name, x) for name, kind in kinds.items() for x in (*kind.parameters, *kind.attributes)
    }
    models = {name: cls for name, cls in Model.kinds.items() if not cls.__subclasses__()}
    stored |= {(name, field.name) for name, cls in models.items() for field in fields(cls)}
    # These are stored by shared code, which some fixture covers for all.
    shared = {*INPUT_ATTRIBUTES, "image_shape_"}
    assert shared - {field for _, field in covered} <= {"feature_names_in_"}
    assert {(name, x) for name, x in stored - covered if x not in shared} == set()


@pytest.mark.parametrize(
    "fixture", sorted(FOLDER.glob("0.2.0/*.safetensors")), ids=lambda x: x.stem
)
def test_a_file_of_format_1_is_saved_again_whole(fixture, path):
    with np.load(fixture.with_suffix(".npz")) as arrays:
        assert_same_outputs(model := sf.load(fixture), reloaded(model, path), arrays["X"])
    assert describe(path)["format_version"] == 2


def test_format_1_keeps_the_behaviour_that_new_models_have_lost():
    auto = sf.load(FOLDER / "0.2.0/auto.safetensors")
    assert auto.class_weight is None
    assert f"{auto.estimated_accuracy_:.1%}" in auto.report()
    net = sf.load(FOLDER / "0.2.0/dctnet.safetensors")
    blocky = np.kron(GREY[:, :5, :5], np.ones((2, 2), np.uint8))
    settled = clone(net).fit(blocky).encode(blocky)
    # Rounding may set the bit of a tie, and the threshold only ever clears it.
    assert (net.encode(blocky) != settled).any()
    assert_array_equal(net.encode(blocky) & settled, settled)


def test_fixtures_of_a_release_are_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(model_fixtures, "RECIPES", {"pcanet": model_fixtures.RECIPES["pcanet"]})
    kept = tmp_path / "pcanet.safetensors"
    kept.write_bytes(b"released")
    model_fixtures.write(tmp_path)
    assert kept.read_bytes() == b"released"


def test_a_parameter_that_the_file_lacks_takes_its_default(path):
    sf.save(sf.PCANet(grid=3, norm="l2"), path)
    rewrite(path, lambda model, _: model["parameters"].pop("norm"))
    assert sf.load(path).get_params() == sf.PCANet(grid=3).get_params()


@pytest.mark.parametrize(
    "labels",
    [
        NAMES,
        NAMES.astype(object),
        np.array(["\udce9", "", "a\nb"])[y],
        y == 1,
        y.astype(np.uint8),
        y.astype(np.float32),
        y.astype(">i8") + 2**62,
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_and_class_weights(labels, path):
    model = sf.ShallowClassifier(class_weight={labels[0]: 2.0}).fit(VECTORS, labels)
    loaded = reloaded(model, path)
    assert loaded.class_weight == model.class_weight
    assert loaded.classes_.dtype.kind == labels.dtype.kind
    assert_array_equal(loaded.predict(VECTORS), model.predict(VECTORS))


@pytest.mark.parametrize("model", [sf.CRC(), sf.MMC(2), KNeighborsClassifier()], ids=repr)
@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_matrix, pd.DataFrame])
def test_forms_of_input(model, form, path):
    X = form(VECTORS)
    X = X.rename(columns=str) if form is pd.DataFrame else X
    assert_same_outputs(model := clone(model).fit(X, y), reloaded(model, path), X)


def test_a_random_state_goes_on_where_it_was(path):
    net = sf.RandNet(**HASH, random_state=np.random.RandomState(5))
    net.random_state.normal()
    assert_array_equal(
        reloaded(net, path).random_state.normal(size=3), net.random_state.normal(size=3)
    )


def test_nothing_of_the_machine_is_stored(path):
    model = make_pipeline(sf.NearestNeighborClassifier(n_jobs=77)).fit(VECTORS, y)
    loaded = reloaded(model.set_params(memory="/some/cache"), path)
    assert loaded.memory is loaded[0].n_jobs is None


def test_a_frozen_network_is_stored_once_and_stays_frozen(path):
    loaded = reloaded(example("classifier-frozen")[0], path)
    assert not [name for name in describe(path)["tensors"] if name.startswith("model.net")]
    assert isinstance(loaded.nets_[0], FrozenEstimator)
    assert loaded.fit(GREY, NAMES).nets_[0] is loaded.net[0]


def test_the_safetensors_library_reads_the_file(path):
    net = example("pcanet")[0]
    sf.save(net, path)
    assert_array_equal(
        safetensors.numpy.load_file(path)["model.model_.flows.0.filters_.1"], net.filters_[1]
    )
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["model"]) == describe(path)["model"]
    assert (describe(path)["class"], describe(path)["format_version"]) == ("PCANet", 2)


class Subclass(sf.PCANet):
    pass


def half_fitted():
    del (model := sf.SRC().fit(VECTORS, y)).atoms_
    return model


def annotated():
    (net := sf.PCANet()).note = "mine"
    return net


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: make_pipeline(StandardScaler(), sf.SRC()), TypeError, "steps.0.1 is a Standard"),
        (lambda: sf.ShallowClassifier(Subclass()), TypeError, "model.net is a Subclass"),
        (lambda: KNeighborsClassifier(weights=np.exp), TypeError, "model.weights is a ufunc"),
        (lambda: KNeighborsClassifier(metric_params={"w": 1}), TypeError, "has metric_params"),
        (lambda: sf.MMC().set_output(transform="pandas"), TypeError, "has set_output"),
        (lambda: "model.safetensors", TypeError, "an estimator and then a path"),
        (annotated, TypeError, "has note"),
        (half_fitted, ValueError, "only partly fitted"),
    ],
)
def test_what_would_not_load_whole_is_refused_at_save(make, error, message, path):
    path.write_bytes(b"earlier")
    with pytest.raises(error, match=message):
        sf.save(make(), path)
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"earlier"]


def test_an_unfitted_model_says_so_after_loading(path):
    with pytest.raises(NotFittedError):
        reloaded(sf.ShallowClassifier(sf.PCANet()), path).predict(GREY)


def large_model(megabytes, value=1):
    width = megabytes * 2**20 // 16
    model = sf.ShallowClassifier(C=1).fit(sparse.eye_array(2, width), [0, 1])
    weights = PanelWeights(np.full((1, width, 4), value, np.float32))
    model.model_ = replace(model.model_, weights=(weights,))
    return model


def test_a_large_model_is_never_copied(path):
    model = large_model(16)
    tracemalloc.start()
    sf.save(model, path)
    saving_peak = tracemalloc.get_traced_memory()[1]
    weights = sf.load(path).model_.weights[0].values
    loading_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert saving_peak < 2**21
    assert loading_peak < 2**24 + 2**21
    assert weights.ctypes.data % 64 == 0


KILLED_SAVER = """
import os, random, signal, sys, time
import shallowfast as sf

path, models = sys.argv[1], [sf.load(x) for x in sys.argv[2:]]
whole = [open(x, "rb").read() for x in sys.argv[2:]]
start = time.perf_counter()
sf.save(models[0], path)
duration, delays = time.perf_counter() - start, random.Random(0)
for _ in range(20):
    if (child := os.fork()) == 0:
        while True:
            for model in models[::-1]:
                sf.save(model, path)
    time.sleep(delays.uniform(0, 4 * duration))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert open(path, "rb").read() in whole
"""


@posix_only
def test_kills_leave_the_old_file_or_the_new(path, tmp_path):
    sources = [tmp_path / "first", tmp_path / "second"]
    for value, source in enumerate(sources):
        sf.save(large_model(2, value), source)
    subprocess.run([sys.executable, "-c", KILLED_SAVER, path, *sources], check=True)
    assert list(tmp_path.glob(".*.partial")), "no kill came in the middle of a write"
    assert sf.load(path).model_.weights[0].values.max() in (0, 1)


@posix_only
def test_a_full_disk_leaves_the_old_file(path):
    import resource

    sf.save(sf.SRC(0.5), path)
    model, limits = large_model(1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]))  # writes past it fail
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            sf.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    assert sf.load(path).alpha == 0.5


def test_a_disk_that_turns_out_full_on_sync_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        sf.save(sf.SRC(), path)
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"earlier"]


@posix_only
def test_atomic_writing_treats_permissions_and_links_as_open_does(path, tmp_path):
    before = os.umask(0o027)
    try:
        with atomic_write(path) as file:
            file.write(b"first")
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"second")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"second", 0o600)
    with pytest.raises(OSError, match="not a regular file"):
        sf.save(sf.SRC(), tmp_path)
    with pytest.raises(FileNotFoundError, match=r"missing.model"):
        sf.save(sf.SRC(), tmp_path / "missing" / "model")
