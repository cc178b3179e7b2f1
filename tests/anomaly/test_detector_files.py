import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import shallowfast as sf
from image_files import read_csv, write
from inspection_parts import SIDE, parts
from shallowfast.cli import app
from shallowfast.pipeline import _parts

MASK = np.zeros((SIDE, SIDE), np.uint8)
MASK[39:43, 44:48] = 255


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The data set `set`, and the model `m`."""
    monkeypatch.chdir(tmp_path)
    folders = {
        "train/good": parts(10),
        "test/good": parts(3, seed=1),
        "test/spot": parts(3, defect="spot", seed=2),
    }
    for folder, images in folders.items():
        for i, image in enumerate(images):
            write(Path("set", folder, f"{i}.png"), image)
    for i in range(3):
        write(Path(f"set/ground_truth/spot/{i}_mask.png"), MASK)
    sf.save(sf.AnomalyDetector().fit(folders["train/good"]), "m")


@pytest.mark.parametrize("data", ["set", "set/train", "set/train/good"])
def test_good_parts_alone_give_a_detector(data):
    assert "Trained on 10 good parts" in (text := run("train", data, "-o", "new").stdout)
    assert "same place" in text
    assert_allclose(sf.load("new").score_samples("set/test"), score_files("m"))


def score_files(model):
    return [-x.inspection.score for x in sf.inspect_files(sf.load(model), "set/test")]


def test_other_folders_beside_good_are_bad_parts():
    Path("set/test/spot").rename("set/train/spot")
    options = "--set", "miss_rate=0.1", "--effort", "fast", "--json"
    report = json.loads(run("train", "set", "-o", "new", *options).stdout)
    assert (report["n_images"], report["arrangement"]) == (13, "aligned")
    assert any("0 of 3 known bad parts pass" in line for line in report["report"])
    Path("set/train/good").rename("set/train/fine")
    result = run("train", "set/train", "-o", "new", "--model", "AnomalyDetector", code=1)
    assert "which of the labels fine, spot" in result.stderr


def test_large_images_are_not_shrunk_but_fewer_are_read(monkeypatch):
    monkeypatch.setattr(_parts, "_MAX_TRAINING_BYTES", 9 * 320**2)
    loaded = sf.ImagePipeline(sf.AnomalyDetector()).read(parts(12).repeat(4, 1).repeat(4, 2))
    assert np.shape(loaded.images) == (9, 320, 320, 1)
    assert "crop cuts off" in run("train", "set", "-o", "x", "--size=40", "--crop", code=1).stderr


@pytest.mark.parametrize("size", ["auto", "60"])
def test_predict_gives_verdicts_boxes_and_maps(size):
    run("train", "set", "-o", "new", "--size", size)
    Path("set/test/spot/broken.png").write_text("no image")
    rows = read_csv(run("predict", "new", "set/test", "--maps", "maps", code=3).stdout)
    assert [x["label"] for x in rows] == ["pass"] * 3 + ["fail"] * 3 + [""]
    assert rows[-1]["status"] == "error"
    for row in rows[3:6]:
        assert int(row["left"]) <= 46 < int(row["right"]) < 62
        assert int(row["top"]) <= 41 < int(row["bottom"]) < 58
    scores = [x.score for x in sf.predict_files(sf.load("new"), "set/test")]
    assert_allclose([float(x["score"]) for x in rows[:6]], scores[:6], atol=1e-5)
    assert len(list(Path("maps").rglob("*.png"))) == 6
    picture = np.asarray(Image.open("maps/spot/0.png")).astype(int)
    assert picture[41, 46, 0] > picture[41, 46, 2] + 80
    assert np.ptp(picture[3, 3]) < 40


def test_maps_never_replace_images_or_each_other():
    assert "holds some" in run("predict", "m", "set/test", "--maps", "set/test", code=1).stderr
    write(Path("set/test/good/0.bmp"), parts(1)[0])
    run("predict", "m", "set/test/good", "--maps", "maps")
    assert len(list(Path("maps").iterdir())) == 4


def test_evaluate():
    report = json.loads(run("evaluate", "m", "set", "--json", "--plot", "scores.png").stdout)
    maps = sf.load("m").anomaly_map(sf.load_images("set/test").images)
    truth = np.array([0 * MASK] * 3 + [MASK] * 3) > 0
    assert report["pixel_auroc"] == pytest.approx(roc_auc_score(truth.flat, maps.flat), abs=1e-4)
    assert [report[x] for x in ("image_auroc", "n_misses", "n_false_alarms")] == [1, 0, 0]
    assert Path("scores.png").exists()
    text = run("evaluate", "m", "set/test", "--good", "spot").stdout
    assert "Image AUROC: 0.0%" in text
    assert "Misses: 3 of 3" in text
    assert "Pixel" not in text
    write(Path("set/ground_truth/spot/0_mask.png"), MASK[1:])
    assert "0_mask.png is 79×80" in run("evaluate", "m", "set", code=1).stderr


def test_inspect_draws_scores_and_a_map():
    assert "pass, fail" in run("inspect", "m", "set/test/spot", "--plot", "pictures").stdout
    assert sorted(x.name for x in Path("pictures").iterdir()) == ["anomalies.png", "scores.png"]
    figure = sf.plot.anomalies(sf.load("m"), parts(1, defect="spot")[0])
    assert figure.axes[1].get_title().endswith("fail")


def test_a_cluster_gives_the_same_verdicts():
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", **settings
    ) as cluster:
        there = run("predict", "m", "set/test", "--scheduler", cluster.scheduler_address)
    assert there.stdout == run("predict", "m", "set/test").stdout
