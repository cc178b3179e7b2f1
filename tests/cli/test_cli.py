import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics
from typer.testing import CliRunner

import oracles
import shallowfast as sf
from image_files import NAMES, class_folders, png_that_claims, read_csv, small_net, write
from shallowfast.cli import app
from shallowfast.cli._models import estimator_names, make_classifier

COMMAND = [sys.executable, "-m", "shallowfast.cli"]
PCANET = ("--model", "pcanet", "--set", "n_filters=3,4", "--set", "filter_size=3")


def run(*arguments, code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    assert "\x1b" not in result.output
    return result


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working folder with `train/`, `test/` and the model `m`."""
    monkeypatch.chdir(tmp_path)
    X, y, _ = class_folders(Path("train"))
    class_folders(Path("test"), 12, seed=1)
    sf.save(sf.ImagePipeline(sf.ShallowClassifier(small_net())).fit(X, y), "m")
    return X, y


def test_train_needs_only_a_folder_and_agrees_with_python():
    write(Path("test/ash/large.jpg"), oracles.textures(1, (40, 60, 3))[0][0])
    report = run("train", "train", "-o", "new").stdout
    assert "30 images of 3 classes" in report
    assert "accuracy: " in report
    assert "16×16 pixels" in report
    result = run("predict", "new", "test")
    assert result.stdout.startswith("path,label,score,")
    assert (
        result.stderr == "Resized 1 image to 16×16 pixels, cropping other shapes at the centre.\n"
    )
    rows = read_csv(result.stdout)
    assert [x["label"] for x in rows] == sf.load("new").predict([x["path"] for x in rows]).tolist()


def test_train_with_options():
    options = ("--size", "12x10", "--crop", "--color", "rgb", "--unlabeled", "test", "--set", "C=2")
    report = json.loads(run("train", "train", "-o", "new", *PCANET, *options, "--json").stdout)
    assert report["input"].items() >= {"size": [12, 10], "crop": True, "color": "rgb"}.items()
    assert report["input"]["white"] == 255
    assert (report["classes"], report["validation"]["n_images"]) == (NAMES, 6)
    expected = sf.ImagePipeline(
        sf.ShallowClassifier(small_net(grid=None), C=2), (12, 10), True, "rgb"
    )
    expected.fit("train", X_unlabeled="test")
    assert_allclose(sf.load("new").decision_function("test"), expected.decision_function("test"))


def test_held_out_accuracy_does_not_leak_through_groups_or_copies():
    # Each picture is there three times with a random label, so only a leak can do well.
    X, _ = oracles.textures(60, classes=1, seed=2)
    y, groups = np.random.default_rng(0).integers(0, 4, 60).repeat(3), np.arange(60).repeat(3)
    nearly = X[groups] + np.random.default_rng(1).random((180, 16, 16))
    np.savez("copies.npz", X=X[groups], y=y)
    np.savez("grouped.npz", X=nearly, y=y, groups=groups)
    np.savez("ungrouped.npz", X=nearly, y=y)
    copies, grouped, ungrouped = (
        json.loads(run("train", x, "-o", "new", "-m", "CRC", "--json").stdout)["validation"]
        for x in ("copies.npz", "grouped.npz", "ungrouped.npz")
    )
    assert max(copies["accuracy"], grouped["accuracy"]) < 0.6 < 0.8 < ungrouped["accuracy"]


@pytest.mark.parametrize("name", [*estimator_names(), *sf.PRESETS])
def test_every_name_is_a_classifier(name):
    assert hasattr(make_classifier(name.upper(), []), "predict")


@pytest.mark.parametrize(
    "model",
    [
        ("WhitenedPCA", "--set", "n_components=5"),
        ("KMeansNet", "--set", "n_features=8", "--set", "n_patches=500"),
        ("FuzzySparseGraphEmbedding",),
        ("WeightedLowRankSRC",),
        ("NearestNeighborClassifier", "--set", "block_size=8", "--set", "metric=chi2"),
        ("clustered-plsnet-5x5", "--set", "n_clusters=2", "--set", "n_filters=3,4"),
    ],
    ids=lambda model: model[0],
)
def test_each_family_trains_and_predicts(model):
    run("train", "train", "-o", "new", "--holdout", 0, "--model", *model)
    labels = [row["label"] for row in read_csv(run("predict", "new", "test").stdout)]
    assert labels == sf.load("new").predict("test").tolist()
    assert json.loads(run("evaluate", "new", "train", "--json").stdout)["accuracy"] > 0.8


def test_train_names_a_damaged_file_and_keeps_the_old_model():
    Path("train/ash/huge.png").write_bytes(png_that_claims(10_000, 10_000))
    before = Path("m").read_bytes()
    assert "huge.png: it has more than the limit" in run("train", "train", "-o", "m", code=1).stderr
    assert Path("m").read_bytes() == before


def test_train_names_an_image_that_is_too_small(project):
    write(Path("train/ash/speck.png"), project[0][0, :1, :2])
    assert (
        "speck.png: An image of 1×2"
        in run("train", "train", "-o", "new", "-m", "ShallowClassifier", code=1).stderr
    )


def test_predict_marks_doubtful_and_damaged_rows():
    Path("test/birch/bad.png").write_text("text")
    good = [x for x in sf.predict_files(sf.load("m"), "test") if not x.error]
    threshold = np.median([x.score for x in good])
    result = run("predict", "m", "test", "--reject-below", threshold, code=3)
    rows = read_csv(result.stdout)
    bad = rows.pop(8)
    assert (bad["path"], bad["label"], bad["status"]) == ("test/birch/bad.png", "", "error")
    assert "bad.png" in result.stderr
    assert [x["status"] == "review" for x in rows] == [x.score < threshold for x in good]
    run("predict", "m", "test", "--json", "-o", "rows.json", code=3)
    lines = list(map(json.loads, Path("rows.json").read_text().splitlines()))
    assert [x["label"] for x in lines if not x["error"]] == [x.label for x in good]


def test_hostile_names_stay_text_and_the_output_reads_back(project):
    X, _ = project
    labels = ["=1+1", "[red]\x1b[2J", "@A1"]
    sf.save(sf.ShallowClassifier(small_net()).fit(X, np.repeat(labels, 10)), "bare")
    write(Path("=cmd.png"), X[0])
    run("predict", "bare", "=cmd.png", "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines()[1].startswith("'=cmd.png,'=1+1,")
    assert "Accuracy: 100.0%" in run("evaluate", "bare", "out.csv").stdout
    assert "[red]\\x1b[2J" in run("inspect", "bare").stdout


def test_a_bare_estimator_takes_files_and_arrays(project):
    X, y = project
    numbers = np.unique(y, return_inverse=True)[1]
    sf.save(model := sf.ShallowClassifier(small_net(grid=None)).fit(X, numbers), "bare")
    write(Path("numbered/0/wide.png"), np.dstack([np.pad(X[0], [(0, 0), (3, 3)])] * 3))
    assert "Accuracy: 100.0% on 1 image" in run("evaluate", "bare", "numbered").stdout
    np.save("X.npy", X)
    np.save("y.npy", numbers)
    rows = read_csv(run("predict", "bare", "X.npy").stdout)
    assert [int(row["label"]) for row in rows] == model.predict(X).tolist()
    assert rows[2]["path"] == "X.npy[2]"
    report = json.loads(run("evaluate", "bare", "X.npy", "--labels", "y.npy", "--json").stdout)
    assert report["accuracy"] == model.score(X, numbers)


def test_evaluate_agrees_with_scikit_learn():
    Path("test/ash/0000.png").rename("test/birch/moved.png")
    truth, predicted = sf.load_images("test").labels, sf.load("m").predict("test")
    Path("test/ash/bad.png").touch()
    report = json.loads(run("evaluate", "m", "test", "--json", code=3).stdout)
    matrix = metrics.confusion_matrix(truth, predicted).tolist()
    assert (report["confusion_matrix"], list(report["failures"])) == (matrix, ["test/ash/bad.png"])
    figures = [
        [x[key] for x in report["classes"]] for key in ("precision", "recall", "f1", "n_images")
    ]
    assert_allclose(figures, metrics.precision_recall_fscore_support(truth, predicted))
    lines = run("evaluate", "m", "test", code=3).stdout.splitlines()
    assert [list(map(int, line.split()[1:])) for line in lines[-3:]] == matrix


def test_extract_says_how_much_and_resumes():
    assert "Would write about" in run("extract", "m", "test", "-o", "out", "--dry-run").stderr
    assert not Path("out").exists()
    assert "Writing about" in run("extract", "m", "test", "-o", "out", "--shard-size", 5).stderr
    Path("out/part-000001.npz").unlink()
    assert "7 of 12 images are done" in run("extract", "m", "test", "-o", "out").stderr
    features = sparse.vstack([sparse.load_npz(x) for x in sorted(Path("out").glob("*.npz"))])
    assert (features != sf.load("m").transform("test")).nnz == 0
    report = json.loads(
        run(
            "extract", "m", "test", "x.png", "Thumbs.db", "-o", "c", "--codes", "--json", code=3
        ).stdout
    )
    assert (report["row_shape"], list(report["failures"])) == ([3, 16, 16], ["x.png"])


def test_inspect_and_info():
    assert json.loads(run("inspect", "m", "--json").stdout)["classes"] == NAMES
    assert json.loads(run("info", "--json").stdout)["instruction_set"] == sf.instruction_set()
    assert "pcanet-mnist" in run("info").stdout


def test_pictures():
    pytest.importorskip("matplotlib")
    run("inspect", "m", "test", "--plot", "pictures")
    run("evaluate", "m", "test", "--plot", "pictures/confusion.png")
    names = [Path(path).stem for path in sf.load_images("pictures").paths]
    assert names == ["codes", "confusion", "evidence", "filters", "mds", "saliency"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train nowhere -o new", "nowhere: No such file"),
        ("train train/ash -o new", "no labels"),
        ("train train -o nowhere/new", "not a folder"),
        ("train train -o test", "is a folder"),
        ("train train -o new -m pcanett", "Did you mean PCANet"),
        ("train train -o new --set colour=1", "no setting colour"),
        ("train train -o new -m SRC --unlabeled test", "unlabelled"),
        ("train train -o new --crop", "needs a size"),
        ("predict nowhere test", "nowhere: No such file"),
        ("predict test/ash/0000.png test", "Cannot open"),
        ("predict test m", "comes before"),
        ("predict m test -o m", "also an input"),
        ("extract m test -o train", "not an extraction"),
    ],
)
def test_an_error_is_one_line(command, cause):
    result = run(*command.split(), code=1)
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert not result.stdout


def test_ctrl_c_leaves_earlier_output(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(sf.ShallowClassifier, "decision_function", interrupt)
    assert run("predict", "m", "test", "-o", "out.csv", code=130).stderr == "Interrupted.\n"
    assert Path("out.csv").read_text() == "earlier"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "PIL", "sklearn", "rich"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs Linux")
def test_a_closed_pipe_a_full_disk_and_a_terminal():
    def predict(**streams):
        return subprocess.run([*COMMAND, "predict", "m", "test"], timeout=60, **streams)

    reading, writing = os.pipe()
    os.close(reading)
    closed = predict(stdout=writing, stderr=subprocess.PIPE)
    assert (closed.returncode, closed.stderr) == (141, b"")
    with open("/dev/full", "wb") as disk:
        full = predict(stdout=disk, stderr=subprocess.PIPE)
    assert (full.returncode, full.stderr) == (1, b"Error: No space left on device.\n")
    screen, terminal = os.openpty()
    with open("out.csv", "wb") as file:
        predict(stdout=file, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert b"images/s" in os.read(screen, 2**16)
    assert len(read_csv(Path("out.csv").read_text())) == 12
    for descriptor in (writing, screen, terminal):
        os.close(descriptor)


def test_an_array_file_is_not_overwritten_through_the_name_of_a_part(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X_train=np.zeros((4, 8, 8)), y_train=[0, 1, 0, 1])
    assert "also an input" in run("train", f"{path}:train", "-o", str(path), code=1).stderr
