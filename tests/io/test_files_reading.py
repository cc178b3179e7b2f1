import os
import pickle
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shallowfast as sf
from image_files import class_folders, png_that_claims, write
from shallowfast._support import memory as _memory
from shallowfast._support.text import csv_text, from_cell, to_cell

RAMP = (np.add.outer(5 * np.arange(24), 3 * np.arange(40))).astype(np.uint8)
COLOURS = np.dstack([RAMP, RAMP[::-1], 255 - RAMP])


def one(path, **options):
    return sf.load_images(path, **options).images[0]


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


@pytest.mark.parametrize("name", ["PNG", "Jpg", "jpeg", "TIF", "tiff", "bmp", "pgm", "GIF", "WebP"])
def test_formats(tmp_path, name):
    write(tmp_path / f"a.{name}", RAMP, **({} if "tif" in name.lower() else {"quality": 100}))
    lossy = name in ("Jpg", "jpeg", "WebP")
    assert_allclose(one(tmp_path, color="gray"), RAMP.astype(int), atol=3 * lossy)


@pytest.mark.parametrize("name", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize("size", [None, 10])
def test_exif_rotation(tmp_path, name, orientation, size):
    exif = Image.Exif()
    exif[274] = orientation
    stored = np.rot90(COLOURS, {3: 2, 6: 1, 8: 3}[orientation])
    options = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}.get(name, {})
    path = write(tmp_path / f"a.{name}", stored, exif=exif, **options)
    upright = one(write(tmp_path / "upright.png", COLOURS), size=size)
    assert_allclose(one(path, size=size), upright.astype(int), atol=6 * (name == "jpg"))


@pytest.mark.parametrize("name", ["png", "tif", "pgm"])
def test_16_bits_are_kept(tmp_path, name):
    deep = RAMP.astype(np.uint16) * 250 + 7
    path = write(tmp_path / f"a.{name}", deep)
    assert_array_equal(one(path), deep, strict=True)
    halved = deep.reshape(12, 2, 20, 2).mean(axis=(1, 3))
    assert_allclose(one(path, size=20)[1:-1, 1:-1], halved[1:-1, 1:-1], atol=1)


def test_8_bits_and_grey_join_16_bits_and_colour(tmp_path):
    write(tmp_path / "a.png", COLOURS)
    write(tmp_path / "b.tif", Image.frombytes("I;16B", (40, 24), RAMP.astype(">u2").tobytes()))
    images = sf.load_images(tmp_path).images
    assert images.dtype == np.uint16
    assert_array_equal(images, [COLOURS.astype(int) * 257, np.dstack([RAMP] * 3)])


def test_palette_alpha_and_cmyk(tmp_path):
    colours = Image.fromarray(COLOURS)
    palette = colours.quantize(64)
    assert_array_equal(one(write(tmp_path / "p.png", palette)), palette.convert("RGB"))
    assert_array_equal(one(write(tmp_path / "grey.gif", RAMP)), RAMP)
    assert_array_equal(one(write(tmp_path / "c.tif", colours.convert("CMYK"))), COLOURS)
    jpeg = write(tmp_path / "c.jpg", colours.convert("CMYK"), quality=100)
    assert_allclose(one(jpeg), COLOURS.astype(int), atol=3)
    ink = np.dstack([np.zeros_like(COLOURS), RAMP])  # a drawing that is all in the alpha channel
    assert_array_equal(one(write(tmp_path / "a.png", ink), color="gray"), 255 - RAMP)
    assert_array_equal(one(write(tmp_path / "la.png", ink[..., 2:])), 255 - RAMP)
    assert_array_equal(one(write(tmp_path / "bits.png", RAMP > 99)), 255 * (RAMP > 99))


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


def test_every_damaged_file_is_named(tmp_path):
    whole = write(tmp_path / "good.jpg", COLOURS).read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[:-60])
    (tmp_path / "empty.png").touch()
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    write(tmp_path / "nan.tif", np.full((4, 4), np.nan, np.float32))
    for side in (9000, 10_000, 60_000):  # past our limit, Pillow's warning and Pillow's limit
        (tmp_path / f"huge{side}.png").write_bytes(png_that_claims(side, side))
    with pytest.raises(sf.ImageFileError, match=r"7 image.*cut\.jpg.*truncated") as caught:
        sf.load_images(tmp_path)
    causes = pickle.loads(pickle.dumps(caught.value)).causes
    assert set(causes) == {str(x) for x in tmp_path.iterdir() if x.name != "good.jpg"}
    assert sum("limit of 80,000,000 pixels" in cause for cause in causes.values()) == 3


def test_nothing_to_read(tmp_path):
    with pytest.raises(FileNotFoundError):
        sf.load_images(tmp_path / "typo")
    (tmp_path / "a.dng").touch()
    with pytest.raises(ValueError, match=r"no images.*\.dng"):
        sf.load_images(tmp_path)


def test_too_much_for_memory_is_refused_early(monkeypatch):
    monkeypatch.setattr(_memory, "available_memory", lambda: 2**20)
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


@pytest.fixture
def table(tmp_path):
    for name in ("a.png", "b é.png"):
        write(tmp_path / "in" / name, RAMP)
    return tmp_path / "list.csv"


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nin/a.png,007\nin/b é.png,NA",
        "\ufeffsep=;\r\nLabel;Weight;File name\r\n007;1,5;in\\a.png\r\n;;\r\nNA;2;in\\b é.png\r\n",
        'My images,,\nImage,,\n\n path , "class",\n"in/a.png", 007 ,\n\nin/b é.png,NA,\n',
        "path\tlabel\rin/a.png\t007\rpath\tlabel\rin/b é.png\tNA\r",
        "in/a.png,007\nin/b é.png,NA\n",
    ],
)
def test_tables_as_spreadsheets_save_them(table, text):
    table.write_bytes(text.encode())
    found = sf.load_images(table)
    assert found.paths == [f"{table.parent}/in/a.png", f"{table.parent}/in/b é.png"]
    assert found.labels.tolist() == ["007", "NA"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,label\nin/b é.png,x".encode("cp1252"), "UTF-8"),
        ("path,label\nin/a.png,x".encode("utf-16"), "UTF-8"),
        (b"path,label,Label\nin/a.png,x,y", "two columns"),
        (b"path,label\nin/a.png,oak, red", "Row 2"),
        (b'path,label\nin/a.png,"oak\nin/a.png,ash', "unclosed quote"),
        (b"path,label\nin/a.png,x\n,y", "Row 3 .* no path"),
        (b"path,label\nin/a.png,oak\nin/a.png,Oak.", r"Oak\., and an earlier image has oak"),
        (b"path,label\nin/c.png,x", r"c\.png \(No such file"),
    ],
)
def test_ambiguous_tables_name_the_cause(table, content, cause):
    table.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        sf.load_images(table)


def test_text_stays_text():
    for formula in ("=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "'=1"):
        assert to_cell(formula) == "'" + formula
        assert from_cell(to_cell(formula)) == formula
    assert from_cell(to_cell("a;=1;'@")) == "a;=1;'@"
    row = ["\t=1", "\x1b[2J\n", "a;=1", "-1", -0.5, None, "\udce9"]
    assert csv_text([row]) == "\\t=1,\\x1b[2J\\n,a;'=1,-1,-0.5,,\\udce9\n"


@pytest.mark.parametrize("channels", [3, 4])
def test_16_bit_colour_keeps_its_low_bits(tmp_path, rng, channels):
    pixels = rng.integers(0, 4096, (5, 7, channels), np.uint16)
    pixels[..., 3:] = 65535
    header = struct.pack(">IIBBBBB", 7, 5, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    ]
    (tmp_path / "deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    assert (sf.load_images(tmp_path).images[0] == pixels[..., :3]).all()


def test_a_first_label_that_could_name_a_column(table):
    table.write_text("in/a.png,image\nin/b é.png,text\n", "utf-8")
    assert sf.load_images(table).labels.tolist() == ["image", "text"]


def test_the_transparent_level_of_16_bit_grey_is_white(tmp_path):
    deep = RAMP.astype(np.uint16) * 250
    path = write(tmp_path / "a.png", deep, transparency=int(deep[3, 3]))
    assert_array_equal(one(path), np.where(deep == deep[3, 3], 65535, deep))


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "L", "I;16"])
def test_pillows_images_read_as_their_files(tmp_path, mode):
    image = Image.fromarray(RAMP if mode == "I;16" else COLOURS).convert(mode)
    exif = image.getexif()
    exif[0x0112] = 6
    path = write(tmp_path / ("a.jpg" if mode == "CMYK" else "a.png"), image, exif=exif)
    with Image.open(path) as opened:
        assert_array_equal(sf.load_images([opened]).images[0], one(path), strict=True)
    with pytest.raises(ValueError, match="palette"):
        sf.PCANet().fit([Image.fromarray(COLOURS).quantize()])


def test_12_bits_in_16_are_not_taken_for_a_dark_picture(tmp_path):
    X, y, _ = class_folders(tmp_path / "in", 12)
    model = sf.ImagePipeline(sf.SRC()).fit(X, y)
    grey = X[0].reshape(*X.shape[1:3], -1)[..., 0].astype(np.uint16)
    assert model.predict([write(tmp_path / "full.png", grey * 257)]).shape == (1,)
    with pytest.raises(ValueError, match="at most 12 of its bits"):
        model.predict([write(tmp_path / "twelve.png", grey * 16)])
