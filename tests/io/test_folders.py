import os
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shallowfast as sf
from image_files import RAMP, class_folders, write


def test_class_folders_without_what_is_not_data(tmp_path):
    X, labels, paths = class_folders(tmp_path, 6)
    for junk in (".DS_Store", "ash/._0.png", "ash/Thumbs.db", "__MACOSX/a/0.png", ".git/0.png"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    (tmp_path / "ash/notes.txt").write_text("notes")
    (tmp_path / "ash/up").symlink_to(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "ash/pipe.png")
    found = sf.load_images(tmp_path)
    assert_array_equal(found.images, X, strict=True)
    assert (found.labels.tolist(), found.paths, found.groups) == (labels, paths, None)


def test_flat_folders_and_single_files_have_no_labels(tmp_path):
    X, _, paths = class_folders(tmp_path, 6)
    for source in (tmp_path / "ash", paths[:2], np.array(paths[:2]), iter(paths[:2])):
        found = sf.load_images(source)
        assert_array_equal(found.images, X[:2])
        assert found.labels is None


def test_names_outside_ascii(tmp_path):
    write(tmp_path / unicodedata.normalize("NFD", "érable") / "木 1.png", RAMP)
    write(tmp_path / "松" / "deep" / "ü.png", RAMP)
    assert sf.load_images(tmp_path).labels.tolist() == ["érable", "松"]


def test_nothing_to_read(tmp_path):
    with pytest.raises(FileNotFoundError):
        sf.load_images(tmp_path / "typo")
    (tmp_path / "a.dng").touch()
    with pytest.raises(ValueError, match=r"no images.*\.dng"):
        sf.load_images(tmp_path)


def fill(root, *names, pixels=RAMP):
    for name in names:
        write(root / name, pixels)
    return root


@pytest.mark.parametrize(
    "names",
    [
        "train test",
        "training_set test_set",
        "seg_train seg_test seg_pred",
        "trainA testA",
        "train2017 val2017",
        "trainset testset",
        "train eval",
        "train later",
        "Training_Data Testing_Images extra",
    ],
)
def test_splits_are_no_classes(tmp_path, names):
    found = sf.list_images(fill(tmp_path, *(f"{x}/ant/1.png" for x in names.split())))
    assert (len(found), found.labels) == (len(names.split()), None)
    with pytest.raises(ValueError, match="parts of a data set"):
        found.require_labels()


@pytest.mark.parametrize(
    "names", ["car train", "invalid valid", "bullet_train test_tube zebra", "A a"]
)
def test_classes_that_only_sound_like_splits_or_slips(tmp_path, names):
    sources = [fill(tmp_path / str(i), f"{x}/1.png") for i, x in enumerate(names.split())]
    for source in (sources, fill(tmp_path / "all", *(f"{x}/1.png" for x in names.lower().split()))):
        assert set(sf.list_images(source).require_labels()) <= {*names.split()}


def test_splits_inside_or_beside_the_classes_are_told(tmp_path):
    with pytest.warns(UserWarning, match="test, train in .*ant look like parts"):
        sf.list_images(fill(tmp_path / "a", "ant/train/1.png", "ant/test/1.png", "bee/1.png"))
    found = sf.list_images(fill(tmp_path / "b", "ant/1.png", "bee/1.png", "test/ant/1.png"))
    with pytest.raises(ValueError, match="parts of a data set"):
        found.require_labels()


@pytest.mark.parametrize(
    "mask",
    [
        *("ant/1_mask.png", "ant/mask_1.png", "ant/1_label.png"),
        *("ant/masks/1.png", "ant/annotations/1.png", "ground_truth/ant/1.png"),
    ],
)
def test_masks_are_left_out_but_photographs_of_masks_are_not(tmp_path, mask):
    fill(tmp_path, "ant/1.png", "bee/1.png", mask)
    assert len(sf.list_images(tmp_path)) == 3
    fill(tmp_path, mask, pixels=RAMP > 99)
    with pytest.warns(UserWarning, match="Skipped 1 mask|without images"):
        assert sf.list_images(tmp_path).labels.tolist() == ["ant", "bee"]


def test_drawings_that_are_named_like_masks_stay(tmp_path):
    found = sf.list_images(fill(tmp_path, "gt/1.png", "lt/1.png", "lt/seg_2.png", pixels=RAMP > 99))
    assert found.labels.tolist() == ["gt", "lt", "lt"]
    assert "Kept what may be 2 mask" in found.notes[0]


def test_a_wrapping_folder(tmp_path):
    found = sf.list_images(fill(tmp_path, "archive/data/ant/1.png", "archive/data/bee/x/1.png"))
    assert found.labels.tolist() == ["ant", "bee"]
    assert str(tmp_path / "archive" / "data") in found.notes[0]


def test_one_class_in_two_spellings(tmp_path):
    found = sf.list_images([fill(tmp_path / "a", "ant/1.png"), fill(tmp_path / "b", "Ant/1.png")])
    with pytest.raises(ValueError, match="label Ant, and an earlier image has ant"):
        found.require_labels()
    assert found.labelled([0, 1]).require_labels().tolist() == [0, 1]


@pytest.mark.parametrize("wrapper", ["", "archive"])
def test_skipped_classes_are_named(tmp_path, wrapper):
    root = fill(tmp_path / wrapper, "ant/1.png", "bee/1.png", ".5mm/1.png")
    (root / "cow").mkdir()
    (root / "cow" / "1.dng").touch()
    with pytest.warns(UserWarning, match="(?i)skipped") as caught:
        sf.list_images(tmp_path)
    text = " ".join(str(x.message) for x in caught)
    assert all(name in text for name in (".5mm", "cow", ".dng"))


def test_links_that_loop_or_lead_above(tmp_path):
    root = fill(tmp_path, "d/ant/1.png", "other/1.png", "store/2.png") / "d"
    for name, target in (("ant/self", "self"), ("ant/top", tmp_path), ("bee", tmp_path / "store")):
        (root / name).symlink_to(target)
    assert sf.list_images(root).labels.tolist() == ["ant", "bee"]
