import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import shallowfast as sf
from image_files import COLOURS, RAMP, class_folders, one, write
from shallowfast._support import memory
from shallowfast.io import Preparation, decode_batches, list_images, read_all


def test_sizes(tmp_path):
    write(tmp_path / "a.png", RAMP)
    write(tmp_path / "b.jpg", Image.fromarray(RAMP).resize((600, 1200)))
    write(tmp_path / "c.png", np.zeros((8, 900), np.uint8))

    def sizes(**options):
        return [image.shape for image in sf.load_images(tmp_path, **options).images]

    assert sizes() == [(24, 40), (256, 128), (8, 900)]
    assert sizes(size=None) == [(24, 40), (1200, 600), (8, 900)]
    assert sizes(size=20)[:2] == [(12, 20), (20, 10)]
    assert sizes(size=(30, 10)) == [(30, 10)] * 3
    assert_array_equal(one(tmp_path / "a.png", size=24, crop=True), RAMP[:, 8:32])
    assert_array_equal(
        one(COLOURS[None], size=13), one(write(tmp_path / "d.png", COLOURS), size=13)
    )


@pytest.mark.parametrize(
    "options", [{"crop": True}, {"size": 0}, {"size": "big"}, {"color": "red"}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sf.load_images(RAMP[None], **options)


def test_too_much_for_memory_is_refused_early(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**20)
    with pytest.raises(MemoryError, match="smaller size"):
        sf.load_images(np.broadcast_to(RAMP, (10**6, 24, 40)), size=20)


def test_numpy_files(tmp_path):
    X, y = np.stack([RAMP, RAMP + 1]), np.array([4, 9])
    np.save(tmp_path / "a.npy", X)
    mapped = sf.load_images(tmp_path / "a.npy")
    assert not mapped.images.flags.writeable  # as it is the file itself
    assert_array_equal(mapped.images, X)
    assert mapped.paths[1].endswith("a.npy[1]")
    np.savez(tmp_path / "b.npz", X=X, y=y, groups=y + 1)
    found = sf.load_images([tmp_path / "b.npz"] * 2)
    assert (found.labels.tolist(), found.groups.tolist()) == ([4, 9] * 2, [5, 10] * 2)
    np.savez(tmp_path / "c.npz", X_train=X, y_train=y, X_test=X[:1], y_test=y[:1])
    assert sf.load_images(f"{tmp_path}/c.npz:test").labels.tolist() == [4]
    np.savez(tmp_path / "pickled.npz", X=np.array([None]))
    np.save(tmp_path / "flat.npy", RAMP)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:200])
    (tmp_path / "text.npz").write_text("text")
    for name in ("c.npz", "pickled.npz", "flat.npy", "cut.npy", "text.npz"):
        with pytest.raises(ValueError, match=name):
            sf.load_images(tmp_path / name)


def photograph(height, width):
    from sklearn.datasets import load_sample_image

    return Image.fromarray(load_sample_image("china.jpg")).resize((width, height))


@pytest.mark.parametrize("options", [{"size": 64}, {"size": (50, 90)}, {"size": 64, "crop": True}])
@pytest.mark.parametrize(("shape", "tolerance"), [((427, 640), 0), ((1101, 1403), 1)])
def test_a_jpeg_and_its_pixels_shrink_alike(tmp_path, shape, tolerance, options):
    path = write(tmp_path / "a.jpg", photograph(*shape).convert("L"))
    with Image.open(path) as image:
        wanted = one([np.asarray(image)], **options)
    errors = abs(one(path, **options) - wanted.astype(int))
    assert errors[:-1, :-1].max() <= tolerance
    assert errors.max() <= 4 * tolerance  # The encoder pads the last blocks.


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_coarse_jpegs_are_pillows_drafts(tmp_path, mode):
    path = write(tmp_path / "a.jpg", photograph(427, 641).convert(mode))
    with Image.open(path) as image:
        image.draft(None, (75, 50))
        wanted = image.convert("RGB").resize((60, 50), Image.Resampling.BILINEAR, reducing_gap=3)
    found = read_all(list_images(path), Preparation((50, 60), coarse_jpeg=True))
    assert_array_equal(found.images[0], wanted)


def test_one_image_is_one_image():
    for source in (COLOURS, Image.fromarray(COLOURS)):
        assert_array_equal(sf.load_images(source).images, COLOURS[None])
    for unclear in (RAMP, RAMP[..., None], np.dstack([COLOURS, RAMP])):
        with pytest.raises(ValueError, match=r"X\[None\]"):
            sf.load_images(unclear)


@pytest.mark.parametrize("size", ["auto", (16, 16)])
def test_channels_first_is_refused(size):
    first = np.moveaxis(COLOURS, 2, 0)
    for source in (first[None], [first], first[None, :1]):
        with pytest.raises(ValueError, match="channels-first"):
            sf.load_images(source, size=size)


@pytest.mark.parametrize("options", [{}, {"size": 12, "color": "gray"}])
def test_bgr_concerns_only_arrays(tmp_path, options):
    path, flipped = write(tmp_path / "a.png", COLOURS), COLOURS[..., ::-1]
    for source in (flipped, [flipped], path, Image.fromarray(COLOURS), sf.load_images(path)):
        assert_array_equal(one(source, channel_order="bgr", **options), one(path, **options))


def test_parts_named_in_front(tmp_path):
    np.savez(
        tmp_path / "a.npz", train_images=RAMP[None], train_labels=[[3]], test_images=RAMP[None]
    )
    assert sf.load_images(f"{tmp_path}/a.npz:train").labels.tolist() == [3]
    with pytest.raises(ValueError, match=r"a\.npz:train or .*a\.npz:test"):
        sf.load_images(tmp_path / "a.npz")


def test_skipping_bad_files(tmp_path):
    X, labels, paths = class_folders(tmp_path, 6)
    Path(paths[2]).write_text("text")
    with pytest.warns(UserWarning, match=Path(paths[2]).name):
        found = sf.load_images(tmp_path, skip_bad=True)
    assert_array_equal(found.images, np.delete(X, 2, axis=0))
    assert (found.labels.tolist(), found.paths) == (labels[:2] + labels[3:], paths[:2] + paths[3:])


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_batches_keep_their_order_whatever_fails_or_differs(tmp_path, rng, n_jobs):
    images = [rng.integers(0, 255, (300, 300 + (i == 17)), np.uint8) for i in range(24)]
    paths = [write(tmp_path / f"{i:02}.bmp", image) for i, image in enumerate(images)]
    for row in (0, 1, 2, 13):
        paths[row].write_text("text")
    batches = [range(10), range(12, 24)]
    decoded = decode_batches(list_images(tmp_path), batches, Preparation(), n_jobs)
    for batch, found, bad in zip(batches, decoded, ([0, 1, 2], [1]), strict=True):
        assert list(found.errors) == bad
        good = (row for i, row in enumerate(batch) if i not in bad)
        for row, image in zip(good, found.images, strict=True):
            assert_array_equal(image[..., 0], images[row])


def test_a_catalog_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    write(tmp_path / "in" / "a.png", RAMP)
    monkeypatch.chdir(tmp_path)
    catalog = pickle.loads(pickle.dumps(sf.list_images("in")))
    monkeypatch.chdir("in")
    assert_array_equal(one(catalog), RAMP)


def test_a_name_that_the_locale_cannot_spell(tmp_path, monkeypatch):
    path = write(tmp_path / "é.png", RAMP)
    monkeypatch.setattr("shallowfast.io._decoding._read_file", lambda x: x.encode("ascii"))
    with pytest.raises(sf.ImageFileError, match="PYTHONUTF8=1"):
        one(path)
