import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

from shallowfast._data.folds import assign_folds, hold_out
from shallowfast._data.groups import find_groups
from shallowfast._data.images import check_images
from shallowfast._data.validation import summarize_validation


def scenes(rng, count, side):
    """Random images with the falling spectrum of photographs, of unit deviation."""
    radii = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 1 / side
    images = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((count, side, side))) / radii)
    return images / images.std()


def as_bytes(images):
    return (128 + 30 * images).clip(0, 255).astype(np.uint8)


def versions(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=70)
    return [
        image,
        (0.8 * image).astype(np.uint8),
        np.roll(image, (3, -3), (0, 1)),
        image[3:, 3:],
        ndimage.gaussian_filter(image, 1),
        np.asarray(Image.open(file)),
    ]


@pytest.mark.parametrize("side", [32, 150])
@pytest.mark.parametrize("shared", [0, 2], ids=["unrelated", "alike"])
def test_versions_are_joined_and_different_parts_are_not(rng, side, shared):
    parts = as_bytes((scenes(rng, 20, side) + shared * scenes(rng, 1, side)) / np.hypot(1, shared))
    found = find_groups(check_images([x for part in parts for x in versions(part)]))
    assert_array_equal(found.groups, np.arange(20).repeat(6))
    assert found.n_near_copies == 100


def test_copies_are_found_among_thousands(rng):
    originals = scenes(rng, 3000, 24)
    copies = 0.8 * originals[:1000] + rng.normal(0, 0.05, (1000, 24, 24))
    groups = find_groups(check_images(np.concatenate([originals, copies])), threads=2).groups
    assert_array_equal(groups[:3000], np.arange(3000))
    assert np.mean(groups[3000:] == np.arange(1000)) > 0.98


def test_a_class_whose_images_all_look_the_same_is_not_one_group(rng):
    labels = np.arange(60) % 2
    images = scenes(rng, 2, 32)[labels] + rng.normal(0, 0.02, (60, 32, 32))
    assert find_groups(check_images(images), labels=labels).n_near_copies == 0


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, ""])
def test_a_missing_group_is_a_group_of_its_own(rng, missing):
    images = check_images(scenes(rng, 5, 32)[[0, 1, 2, 3, 4, 0]])
    found = find_groups(images, ["a", missing, missing, "a", 7, 7])
    assert_array_equal(found.groups, [0, 1, 2, 0, 0, 0])
    assert found.n_near_copies == 0


def test_folds_keep_groups_whole_and_lone_groups_in_training(rng):
    labels, groups = np.r_[np.arange(60) % 2, 2, 2], np.r_[np.arange(60) % 20, 20, 20]
    folds = assign_folds(labels, groups, 5, rng)
    assert_array_equal(folds[:60], folds[groups[:60]])
    assert_array_equal(folds[60:], -1)
    assert_array_equal(np.bincount(2 * folds[:60] + labels[:60]), 6)


def test_hold_out_takes_a_share_of_each_class_in_whole_groups(rng):
    labels, groups = np.repeat(["a", "b", "c"], [40, 4, 2]), np.arange(46) // 2 * 10
    held = hold_out(labels, groups, 0.2, rng)
    assert_array_equal(held[::2], held[1::2])
    assert [held[labels == name].sum() for name in "abc"] == [8, 2, 0]


def test_the_summary_counts_classes_equally():
    classes, labels = np.array(["bad", "good", "odd"]), np.repeat([0, 1, 2], [10, 190, 1])
    found = summarize_validation(classes, labels, np.arange(200), np.ones(200, int))
    assert (found.accuracy, found.balanced_accuracy) == (0.95, 0.5)
    assert found.as_dict()["recall"] == [0, 1, None]
    assert not found.beats_guessing
    assert summarize_validation(classes, labels, np.arange(200), labels[:200]).beats_guessing
