import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from image_files import class_folders, read_csv, write
from inspection_parts import parts
from shallowfast.cli import app

PCANET = "--model pcanet --set n_filters=3,4 --set filter_size=3"


def run(command, code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def paths_in(review, name):
    return [x["path"] for x in review["lists"][name]["entries"]]


def n_pictures():
    return Path("r.html").read_text("utf-8").count("<img")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", ["--effort fast", PCANET])
def test_train_reports_copies_and_what_to_label(model):
    X, _, paths = class_folders(Path("train"))
    copy, new = write(Path("train/cedar/copy.png"), X[0]), class_folders(Path("new"), 5, seed=1)[2]
    printed = json.loads(
        run(f"train train -o m {model} --unlabeled new --json --report r.html").stdout
    )
    review = printed["review"]
    assert paths_in(review, "conflicts") == [paths[0], str(copy)]
    assert sorted(paths_in(review, "label_next")) == new
    assert [x["recall"] for x in review["tables"]["classes"]] == printed["validation"]["recall"]
    assert n_pictures() == sum(x["n_images"] for x in review["lists"].values())


def test_evaluate_and_predict_report_what_they_print():
    class_folders(Path("train"))
    paths = class_folders(Path("test"), 12, seed=1)[2]
    moved = Path(paths[0]).rename("test/cedar/moved.png")
    Path(paths[1]).write_bytes(b"")
    run(f"train train -o m {PCANET} --holdout 0")
    printed = json.loads(run("evaluate m test --json --report r.html", code=3).stdout)
    mistakes = paths_in(printed["review"], "misclassified")
    assert str(moved) in mistakes
    assert n_pictures() == 2 * len(mistakes) == 2 * round(11 * (1 - printed["accuracy"]))

    limit = sorted(float(x["score"] or 0) for x in read_csv(run("predict m test", 3).stdout))[5]
    text = run(f"predict m test --reject-below {limit} --report r.json", code=3).stdout
    assert text == run(f"predict m test --reject-below {limit}", code=3).stdout
    rows = sorted((float(x["score"]), x["path"]) for x in read_csv(text) if x["status"] == "review")
    review = json.loads(Path("r.json").read_text())
    assert paths_in(review, "doubtful") == [path for _, path in rows]
    assert (len(rows), paths_in(review, "errors")) == (4, [paths[1]])


def test_a_detector_reports_its_parts_with_heat_maps():
    good, bad = parts(22), parts(4, defect="spot", seed=2)
    folders = {
        "train/good": [*good[:20], bad[3]],
        "test/good": bad[:1],
        "test/spot": [bad[1], good[20]],
    }
    for folder, images in folders.items():
        for i, image in enumerate(images):
            write(Path("set", folder, f"{i}.png"), image)
    review = json.loads(run("train set -o m --json --report r.html").stdout)["review"]
    assert (paths_in(review, "set_aside"), n_pictures()) == (
        [str(Path("set/train/good/20.png"))],
        2,
    )
    review = json.loads(run("evaluate m set --json --report r.html").stdout)["review"]
    assert paths_in(review, "misses") == [str(Path("set/test/spot/1.png"))]
    assert paths_in(review, "false_alarms") == [str(Path("set/test/good/0.png"))]
    assert n_pictures() == 4
    rows = read_csv(run("predict m set --report r.json").stdout)
    failed = sorted((-float(x["score"]), x["path"]) for x in rows if x["label"] == "fail")
    assert paths_in(json.loads(Path("r.json").read_text()), "failed") == [x for _, x in failed]
    assert len(failed) == 2


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train train -o m --report photo.png", "ends in .html"),
        ("predict m.json test -o r.json --report ./r.json", "also the output"),
        ("evaluate m.json test --report m.json", "also an input"),
        ("train train -o m --report nowhere/r.html", "not a folder"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(command, cause):
    Path("m.json").write_text("kept")
    assert cause in run(command, code=1).stderr
    assert Path("m.json").read_text() == "kept"
