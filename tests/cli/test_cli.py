import ast
import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics
from typer.testing import CliRunner

import oracles
import shallowfast as sf
from image_files import NAMES, Picky, class_folders, png_that_claims, read_csv, small_net, write
from shallowfast.cli import _output, app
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
    assert result.stderr.startswith("Resized 1 image to 16×16 pixels, stretching other shapes.\n")
    rows = {Path(x["path"]).name: x for x in read_csv(result.stdout)}
    # Shrinking has made its stripes far finer than any in training.
    assert (rows["large.jpg"]["label"], rows.pop("large.jpg")["status"]) == ("", "unknown")
    paths, labels = ([x[column] for x in rows.values()] for column in ("path", "label"))
    assert labels == sf.load("new").predict(paths).tolist()


def test_train_with_options():
    options = ("--size", "12x10", "--crop", "--color", "rgb", "--unlabeled", "test", "--set", "C=2")
    report = json.loads(run("train", "train", "-o", "new", *PCANET, *options, "--json").stdout)
    assert report["input"] == {"size": [12, 10], "crop": True, "color": "rgb", "white": 255}
    assert (report["classes"], report["validation"]["n_images"]) == (NAMES, 6)
    expected = sf.ImagePipeline(
        sf.ShallowClassifier(small_net(grid=None), C=2, class_weight="balanced"),
        (12, 10),
        True,
        "rgb",
    )
    expected.fit("train", X_unlabeled="test")
    assert_allclose(sf.load("new").decision_function("test"), expected.decision_function("test"))


def test_held_out_accuracy_does_not_leak_through_groups_or_copies():
    # Each picture is there three times with a random label, so only a leak can do well.
    X, _ = oracles.textures(60, classes=1, seed=2)
    y, groups = np.random.default_rng(0).integers(0, 4, 60).repeat(3), np.arange(60).repeat(3)
    nearly = X[groups] + np.random.default_rng(1).random((180, 16, 16))
    # These share only their upper halves, so they are no near copies.
    halves = np.concatenate([X[groups, :8], oracles.textures(180, seed=3)[0][:, :8]], axis=1)
    np.savez("copies.npz", X=X[groups], y=y)
    np.savez("nearly.npz", X=nearly, y=y)
    np.savez("grouped.npz", X=halves, y=y, groups=groups)
    np.savez("ungrouped.npz", X=halves, y=y)
    *safe, leaky = (
        json.loads(run("train", f"{x}.npz", "-o", "new", "-m", "CRC", "--json").stdout)[
            "validation"
        ]
        for x in ("copies", "nearly", "grouped", "ungrouped")
    )
    assert max(x["accuracy"] for x in safe) < 0.6 < 0.8 < leaky["accuracy"]
    assert [x["n_near_copies"] for x in safe] == [0, 120, 0]
    assert [x["beats_guessing"] for x in (*safe, leaky)] == [False, False, False, True]


def test_train_and_evaluate_expose_a_model_that_only_guesses():
    noise = np.random.default_rng(0).integers(0, 256, (200, 12, 12), np.uint8)
    labels = np.where(np.arange(200) % 10, "good", "scrap")
    np.savez("a.npz", X=noise[:100], y=labels[:100])
    np.savez("b.npz", X=noise[100:], y=labels[100:])
    trained = run("train", "a.npz", "-o", "new", *PCANET)
    assert "100 images of 2 classes: good (90), scrap (10)" in trained.stderr
    assert sf.load("new").estimator_.class_weight == "balanced"
    for text in trained.stdout, run("evaluate", "new", "b.npz").stdout:
        assert "no better than guessing" in text
        assert re.search(r"accuracy: (4[5-9]|50)\.\d%\)", text)
        assert re.search(r"scrap +10 .*\b0\.0%", text)


def test_options_settle_a_table():
    paths = sorted(Path("train").glob("*/*.png"))
    rows = [f"{x.parent.name}/{x.name},ash/{paths[0].name},x,{x.parent.name}" for x in paths]
    Path("tables").mkdir()
    Path("tables/t.csv").write_text("\n".join(["a,b,c,d", *rows]))
    table = ("tables/t.csv", "--images", "train", "--path-column", "a", "--label-column", "d")
    assert (
        json.loads(run("train", *table, "-o", "new", *PCANET, "--json").stdout)["classes"] == NAMES
    )
    assert "100.0% on 30 images" in run("evaluate", "new", *table).stdout
    assert [x["path"] for x in read_csv(run("predict", "new", *table).stdout)] == list(
        map(str, paths)
    )
    assert "30 rows" in run("extract", "new", *table, "-o", "out").stdout


def test_skip_bad_lists_the_files_and_remarks_are_shown():
    Path("train/ash/bad.png").write_text("text")
    Path("train/ash/notes.xyz").write_text("text")
    assert "--skip-bad" in run("train", "train", "-o", "new", *PCANET, code=1).stderr
    result = run("train", "train", "-o", "new", *PCANET, "--skip-bad", "--json")
    report = json.loads(result.stdout)
    assert (report["n_images"], list(report["failures"])) == (30, [str(Path("train/ash/bad.png"))])
    assert "bad.png" in result.stderr
    assert ".xyz" in result.stderr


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


def test_unknown_images_get_no_label_and_are_counted(project, monkeypatch):
    monkeypatch.setattr(sf, "load", lambda _: Picky().fit(*project))
    for name, level in ("ash/a", 9), ("ash/b", 0), ("birch/c", 9):
        write(Path(f"new/{name}.png"), np.full((16, 16), level, np.uint8))
    result = run("predict", "m", "new", "--reject-below", 0.9)
    rows = [(x["label"], x["status"]) for x in read_csv(result.stdout)]
    assert rows == [("ash", "ok"), ("", "unknown"), ("ash", "ok")]
    assert "1 unknown" in result.stderr
    report = json.loads(run("evaluate", "m", "new", "--json").stdout)
    assert (report["n_unknown"], report["accuracy"], report["balanced_accuracy"]) == (
        1,
        1 / 3,
        0.25,
    )
    assert "counted as wrong: 1 image" in run("evaluate", "m", "new", "--plot", "a.png").stdout


def test_predict_keeps_good_output_when_nothing_can_be_read():
    run("predict", "m", "test", "-o", "out.csv")
    before = Path("out.csv").read_bytes()
    assert "as it was" in run("predict", "m", "a.png", "b.png", "-o", "out.csv", code=1).stderr
    assert Path("out.csv").read_bytes() == before
    run("predict", "m", "test", "-o", "out.csv", "--bom")
    assert Path("out.csv").read_bytes() == b"\xef\xbb\xbf" + before


def test_a_file_held_by_another_program_is_refused_before_the_work(monkeypatch):
    def held(path, *_):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    Path("out.csv").touch()
    monkeypatch.setattr(Path, "open", held)
    monkeypatch.setattr(sf, "load", pytest.fail)
    error = run("predict", "m", "test", "-o", "out.csv", code=1).stderr
    assert error == "Error: out.csv: Permission denied.\n"


def test_windows_error_for_a_closed_pipe_is_one(monkeypatch):
    class Closed:
        def write(self, data):
            raise OSError(errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):  # noqa: PT012
        patch.setattr(sys, "stdout", SimpleNamespace(buffer=Closed()))
        _output.write_output(b"text")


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
    run("train", "train", "-o", "src", "-m", "SRC", "--holdout", 0)
    assert "no filters" in run("inspect", "src", "--plot", "none", code=1).stderr
    run("inspect", "src", "test", "--plot", "sparse")
    assert sorted(x.stem for x in Path("sparse").iterdir()) == ["coefficients", "saliency"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train nowhere -o new", "nowhere: No such file"),
        ("train train/ash -o new -m pcanet", "no labels"),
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


@pytest.mark.parametrize(
    "source", sorted(Path(_output.__file__).parent.glob("*.py")), ids=lambda x: x.name
)
def test_commands_are_written_on_public_names(source):
    helpers = [f"shallowfast._support.{name}" for name in ("atomic", "progress", "text")]
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        match node:
            case ast.Import(names):
                assert not [x.name for x in names if x.name.startswith("shallowfast.")]
            case ast.ImportFrom(module) if module.startswith("shallowfast"):
                assert module.startswith("shallowfast.cli") or module in helpers
            case ast.Attribute(ast.Name("sf"), name):
                assert name in sf.__all__
            case ast.Attribute(_, name) | ast.Constant(str(name)):  # A string may be for getattr.
                assert not re.fullmatch(r"_[a-z]\w*", name)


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
