"""What the sparse classifiers and the embeddings all promise about their input and their state."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

import shallowfast as sf
from shallowfast._support.errors import ImageError

JOINT = [sf.LowRankSRC, sf.WeightedLowRankSRC]
SEPARATE = [sf.SRC, sf.CRC, sf.MMC, sf.LPP, sf.NPE, sf.SDE, sf.USSL]
SEPARATE += [sf.FuzzyGraphEmbedding, sf.FuzzySparseGraphEmbedding]
X, y = (x[:60] for x in load_digits(return_X_y=True))
IMAGES = (15 * X).astype(np.uint8).reshape(-1, 8, 8)


def make(cls):
    return cls() if hasattr(cls, "predict") else cls(5, normalize=True)


def run(model, samples):
    return (model.decision_function if hasattr(model, "predict") else model.transform)(samples)


@pytest.mark.parametrize("width", [64, 30])
@pytest.mark.parametrize("cls", SEPARATE + JOINT)
def test_any_type_and_scale_gives_the_float64_answer(rng, cls, width):
    def result(rows):
        return run(make(cls).fit(rows[:40], y[:40]), rows[40:])

    # Noise breaks the ties between neighbours, and the blank pixels stay constant.
    rows = (7 * X + rng.integers(1, 12, X.shape) * X.any(axis=0))[:, :width]
    expected = result(rows)
    forms = [rows.astype(dtype) for dtype in ("u1", "i1", ">i2", "u8", "f2", "g")]
    forms += [(rows * scale).astype("f4") for scale in (1e-30, 1e-6, 1e6, 1e30)]
    forms += [rows * 1e-100, rows * 1e100, sp.csr_array(rows * 1e-30, dtype="f4")]
    for form in forms:
        assert_allclose(result(form), expected, rtol=0.01, atol=0.02, err_msg=repr(form.max()))


@pytest.mark.parametrize("cls", SEPARATE)
def test_a_result_ignores_the_other_samples(cls):
    model = make(cls).fit(X[:40].astype("f4"), y[:40])
    samples = (X[40:] * np.geomspace(1e-30, 1e30, 20)[:, None]).astype("f4")
    alone = np.vstack([run(model, sample[None]) for sample in samples])
    assert_allclose(run(model, samples), alone, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sp.csr_array, np.ndarray.tolist])
@pytest.mark.parametrize("cls", [sf.SRC, sf.LowRankSRC, sf.MMC, sf.SDE])
def test_refused_samples_are_named(cls, form):
    model, rows = make(cls).fit(X, y), X.copy()
    rows[3, 0], rows[17, 20] = np.nan, -np.inf
    for call in (lambda x: run(model, x), lambda x: model.fit(x, y)):
        with pytest.raises(ImageError, match="NaN") as refusal:
            call(form(rows))
        assert list(refusal.value.causes) == [3, 17]


@pytest.mark.parametrize("cls", [sf.CRC, sf.MMC])
def test_lists_of_images(cls):
    model, pictures = make(cls).fit(IMAGES, y), [Image.fromarray(x) for x in IMAGES[:4]]
    assert_array_equal(run(model, pictures), run(model, IMAGES[:4]))
    with pytest.raises(ImageError, match=r"\(7, 8\)") as refusal:
        run(model, [IMAGES[0, 1:], pictures[1], pictures[2].convert("P")])
    assert list(refusal.value.causes) == [0, 2]
    assert "palette" in refusal.value.causes[2]


@pytest.mark.parametrize("cls", [sf.SRC, sf.MMC, sf.WhitenedPCA, sf.NearestNeighborClassifier])
def test_files_and_a_lone_picture_are_told_what_to_pass(cls):
    for paths in ("folder", Path("folder"), ["a.png", "b.png"], np.array(["a.png", "b.png"])):
        with pytest.raises(ValueError, match="ImagePipeline"):
            cls().fit(paths, [0, 1])
    with pytest.raises(ValueError, match="one Pillow image"):
        cls().fit(Image.fromarray(IMAGES[0]), y[:8])


@pytest.mark.parametrize("cls", SEPARATE + JOINT)
def test_a_failed_fit_changes_nothing(cls, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    fitted, unfitted = make(cls).fit(X, y), make(cls)
    expected = run(fitted, X)
    monkeypatch.setattr(cls, "_prepare" if hasattr(cls, "predict") else "_to_features", interrupt)
    for model in (fitted, unfitted):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[::-1, :30], y + 10)
    assert_array_equal(run(fitted, X), expected)
    with pytest.raises(NotFittedError):
        run(unfitted, X)


@pytest.mark.parametrize("cls", SEPARATE + JOINT)
def test_every_fitted_array_is_annotated_and_checked(cls):
    model = make(cls).fit(X, y)
    model._check_state()
    annotated = {name for base in cls.__mro__ for name in vars(base).get("__annotations__", ())}
    for name, value in list(vars(model).items()):
        assert name in annotated or not name.endswith("_")
        if isinstance(value, np.ndarray):
            setattr(model, name, value[1:])
            with pytest.raises(ValueError, match=r"has shape|must span"):
                model._check_state()
            setattr(model, name, value)
