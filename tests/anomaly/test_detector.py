import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_outlier_detector
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import shallowfast as sf
from inspection_parts import SIDE, part, parts
from shallowfast.anomaly import _threshold
from shallowfast.anomaly._efforts import EFFORTS

ARRANGEMENTS = ["aligned", "shifted", "turned", "texture"]


@functools.cache
def fitted(arrangement):
    return sf.AnomalyDetector().fit(parts(50, arrangement))


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_it_finds_how_parts_lie_and_where_their_defects_are(arrangement, rng):
    detector = fitted(arrangement)
    assert detector.arrangement_ == arrangement
    assert np.mean(detector.predict(parts(40, arrangement, seed=1)) == -1) <= 0.1
    images, spots = zip(*(part(rng, arrangement, "spot") for _ in range(8)), strict=True)
    assert (detector.predict(images) == -1).all()
    found, maps = detector.inspect(images), detector.anomaly_map(images)
    for (y, x), inspection, scores in zip(spots, found, maps, strict=True):
        left, top, right, bottom = inspection.box
        assert left <= x < right <= left + 28
        assert top <= y < bottom <= top + 28
        assert (scores.shape, scores.dtype) == ((SIDE, SIDE), np.float32)
        assert (
            np.abs(np.subtract(np.unravel_index(scores.argmax(), scores.shape), (y, x))).max() < 7
        )


@pytest.mark.parametrize("arrangement", ARRANGEMENTS[:3])
def test_a_missing_feature_is_a_defect(arrangement):
    assert (fitted(arrangement).predict(parts(8, arrangement, "missing", seed=2)) == -1).all()


def test_it_follows_scikit_learn():
    detector, X = fitted("aligned"), np.concatenate([parts(2, seed=1), parts(2, defect="spot")])
    scores = detector.score_samples(X)
    assert is_outlier_detector(detector)
    assert scores[:2].min() > -1 > scores[2:].max()
    assert_array_equal(detector.decision_function(X), scores - detector.offset_)
    assert detector.predict(X).tolist() == [1, 1, -1, -1]
    assert detector.anomaly_map(X).shape == X.shape
    assert_array_equal(detector.score_samples(X[3]), scores[3:])
    assert_array_equal(pickle.loads(pickle.dumps(detector)).score_samples(X), scores)
    assert not hasattr(clone(detector), "offset_")
    with pytest.raises(NotFittedError):
        clone(detector).predict(X)


@pytest.mark.filterwarnings("ignore:y has several labels")
@parametrize_with_checks([sf.AnomalyDetector("fast", image_shape=(1, -1))])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_threads_and_dask_change_nothing():
    dask_array = pytest.importorskip("dask.array")
    X = parts(12, "turned")
    expected = sf.AnomalyDetector(n_jobs=1).fit(X).score_samples(X)
    lazy = dask_array.from_array(X, (5, -1, -1))
    detector = sf.AnomalyDetector(n_jobs=3).fit(lazy)
    assert_array_equal(detector.score_samples(X), expected)
    assert_array_equal(detector.score_samples(lazy).compute(), expected)
    assert_array_equal(detector.predict(lazy).compute(), np.where(expected < -1, -1, 1))


@pytest.mark.parametrize("arrangement", ["aligned", "texture"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_few_images(count, arrangement):
    detector = sf.AnomalyDetector().fit(parts(count, arrangement))
    good, bad = (detector.score_samples(parts(10, arrangement, x, seed=1)) for x in (None, "spot"))
    assert good.min() > bad.max()
    assert np.mean(good < -1) <= 0.2
    assert ("is unknown" if count == 1 else "train on 49 good parts") in detector.report()


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x * np.uint16(257),
        lambda x: (x - 128.0) / 50,
        lambda x: np.stack([x, x // 2, x, 255 - x // 3, x], axis=-1),
    ],
    ids=["16 bits", "signed", "5 channels"],
)
def test_kinds_of_pixel(convert, effort):
    detector = sf.AnomalyDetector(effort).fit(convert(parts(8)))
    X = convert(np.concatenate([parts(2, seed=1), parts(2, defect="spot")]))
    assert detector.predict(X).tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (5, 3), (17, 9)])
@pytest.mark.parametrize("count", [1, 3, 22])
def test_tiny_images(size, count, rng):
    X = rng.integers(100, 140, (count, *size), np.uint8)
    detector = sf.AnomalyDetector().fit(X)
    assert np.isfinite(detector.anomaly_map(X)).all()
    assert detector.predict(0 * X[:1]) == -1
    left, top, right, bottom = detector.inspect(X)[0].box
    assert 0 <= left < right <= size[1]
    assert 0 <= top < bottom <= size[0]


@pytest.mark.parametrize("value", [0, 200])
def test_flat_training_images(value):
    X = np.full((5, 40, 40), value, np.uint8)
    detector = sf.AnomalyDetector().fit(X)
    X[0, 20:23, 20:23] = 100
    assert detector.predict(X[:2]).tolist() == [-1, 1]


def test_a_texture_may_have_any_size(rng):
    def sample(size, defect=None):
        return part(rng, "texture", defect, size)[0]

    detector = sf.AnomalyDetector().fit([sample(rng.integers(60, 130, 2)) for _ in range(30)])
    X = [sample((70, 111)), sample((301, 203), "spot"), sample((9, 7))]
    assert detector.predict(X[:2]).tolist() == [1, -1]
    maps = detector.anomaly_map(X)
    assert [x.shape for x in maps] == [x.shape for x in X]
    assert_allclose(np.unravel_index(maps[1].argmax(), (301, 203)), (50, 30), atol=6)


def test_a_part_is_brought_to_the_size_of_those_at_fit():
    X = np.concatenate([parts(1, seed=1), parts(1, defect="spot")]).repeat(3, 1).repeat(3, 2)
    good, bad = fitted("aligned").inspect(X)
    assert good.score < 1 < bad.score
    assert_allclose(np.unravel_index(bad.anomaly_map().argmax(), (240, 240)), (123, 138), atol=15)


@pytest.mark.parametrize("arrangement", ["aligned", "texture"])
def test_exposure_may_vary_as_in_training_but_a_blank_frame_fails(arrangement, rng):
    def exposed(X):
        return (X * rng.uniform(80, 250, (len(X), 1, 1))).astype(np.uint16)

    detector = sf.AnomalyDetector().fit(exposed(parts(50, arrangement)))
    assert np.mean(detector.predict(exposed(parts(30, arrangement, seed=1))) == -1) <= 0.1
    assert (detector.predict(exposed(parts(5, arrangement, "spot"))) == -1).all()
    noise = rng.integers(0, 9, (SIDE, SIDE))
    dim = parts(1, arrangement)[0].astype(int) * 10
    blanks = np.array([0 * noise, noise, noise + 20_000, 0 * noise + 65_535, dim], np.uint16)
    assert (detector.predict(blanks) == -1).all()


@pytest.mark.parametrize("arrangement", ["aligned", "texture"])
def test_bad_parts_among_the_good_are_set_aside(arrangement):
    X = parts(100, arrangement)
    X[[17, 60]], X[80] = parts(2, arrangement, "spot", seed=3), 0
    detector = sf.AnomalyDetector().fit(X)
    assert detector.suspects_.tolist() == [17, 60, 80]
    assert (detector.predict(parts(8, arrangement, "spot", seed=4)) == -1).all()
    assert detector.predict(X[80]) == -1
    assert "3 training image(s) looked defective" in detector.report()


def test_copies_and_groups_are_held_out_together():
    X = parts(6, "texture")
    detector = sf.AnomalyDetector().fit(np.tile(X, (5, 1, 1)))
    assert detector.n_held_out_ == 6
    assert np.mean(detector.predict(parts(20, "texture", seed=1)) == -1) <= 0.1
    assert sf.AnomalyDetector().fit(X, groups=list("aabbcc")).n_held_out_ == 3
    assert sf.AnomalyDetector().fit(X[[0, 0, 0]]).n_held_out_ == 0


def test_known_bad_parts_set_the_threshold_and_are_not_learned():
    X = np.concatenate([parts(50), parts(9, defect="spot", seed=1)])
    y = np.repeat([1, -1], [50, 9])
    assert_array_equal(
        sf.AnomalyDetector().fit(X, y).score_samples(X[-3:]),
        fitted("aligned").score_samples(X[-3:]),
    )
    detector = sf.AnomalyDetector(miss_rate=0.3).fit(X, y)
    assert np.sum(detector.predict(X[50:]) == 1) == 2
    assert "2 of 9 known bad parts pass" in detector.report()


@pytest.mark.parametrize(("count", "rate"), [(4, 0.02), (30, 0.02), (99, 0.02), (300, 0.1)])
def test_the_threshold_keeps_the_false_alarm_rate(count, rate, rng):
    draws = np.exp(rng.normal(0, 0.2, (1500, count + 20)))
    alarms = [x[count:] > _threshold.threshold_for_false_alarms(x[:count], rate) for x in draws]
    assert np.mean(alarms) == pytest.approx(rate, rel=0.35)


def test_more_images_make_the_model_no_larger(rng, tmp_path, monkeypatch):
    monkeypatch.setitem(EFFORTS, "fast", EFFORTS["fast"]._replace(max_images=20))
    X, sizes = rng.integers(100, 140, (3000, 16, 16), np.uint8), []
    for count in 200, 3000:
        detector = sf.AnomalyDetector("fast", 0.1).fit(X[:count])
        sf.save(detector, tmp_path / "m")
        sizes.append((tmp_path / "m").stat().st_size)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.02)
    assert np.mean(detector.predict(X[:400]) == -1) == pytest.approx(0.1, abs=0.07)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"effort": "most"}, None, "effort must be one of"),
        ({"false_alarm_rate": 2}, None, "is a share"),
        ({"false_alarm_rate": 0}, None, "positive"),
        ({"miss_rate": 0.1}, None, "needs bad parts"),
        ({}, [-1] * 3, "every image as bad"),
        ({}, [1, 1], "there are 3 images"),
    ],
)
def test_bad_settings(settings, y, message):
    with pytest.raises(ValueError, match=message):
        sf.AnomalyDetector(**settings).fit(parts(3), y)


def test_bad_images_and_labels():
    with pytest.warns(UserWarning, match="Mark bad parts with -1"):
        sf.AnomalyDetector().fit(parts(3), [0, 0, 1])
    X = parts(3).astype(float)
    X[1, 5, 5] = np.nan
    for images, index, message in (X, 1, "NaN"), (parts(1) / 255, 0, "one scale"):
        with pytest.raises(sf.ImageError, match=message) as caught:
            fitted("aligned").predict(images)
        assert list(caught.value.causes) == [index]
