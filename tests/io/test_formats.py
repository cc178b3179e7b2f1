import pickle
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import shallowfast as sf
from image_files import COLOURS, RAMP, class_folders, one, png_that_claims, write
from shallowfast.io import Preparation, read_all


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
    rows = sf.predict_files(model, np.stack([grey * 257, grey * 16, grey * 257]))
    assert [row.status for row in rows] == ["ok", "error", "ok"]


def tiff(folder, pixels, **options):
    tifffile.imwrite(folder / "a.tif", pixels, **options)
    return folder / "a.tif"


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(
    ("n_bands", "photometric"), [(3, "rgb"), (4, "rgb"), (2, "minisblack"), (13, "minisblack")]
)
@pytest.mark.parametrize("dtype", ["u1", ">u2", "i1", "i2", "u4", "f2", "f4", "f8"])
def test_tiff_keeps_every_band_and_bit(
    tmp_path, rng, dtype, n_bands, photometric, layout, compression
):
    shape, kind = (20, 24, n_bands), np.dtype(dtype)
    if kind.kind == "f":
        pixels = rng.normal(size=shape).astype(kind)
    else:
        pixels = rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape).astype(kind)
    stored = pixels if layout == "contig" else np.moveaxis(pixels, 2, 0)
    options = {"photometric": photometric, "planarconfig": layout, "compression": compression}
    assert_array_equal(one(tiff(tmp_path, stored, **options)), pixels)


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True, "photometric": "minisblack"}])
def test_tiff_pages_are_channels_only_if_marked_so(tmp_path, kind):
    pages = np.moveaxis(COLOURS, 2, 0)
    assert_array_equal(one(tiff(tmp_path, pages, metadata={"axes": "CYX"}, **kind)), COLOURS)
    for axes, name in (("ZYX", "depth"), ("TYX", "time")):
        with pytest.raises(sf.ImageFileError, match=f"stack of 3 frames over {name}"):
            one(tiff(tmp_path, pages, metadata={"axes": axes}, **kind))


def test_tiff_of_unmarked_pages(tmp_path, rng):
    bands = rng.integers(0, 255, (20, 24, 6), np.uint8)
    assert_array_equal(one(tiff(tmp_path, bands)), bands)
    write(tmp_path / "a.tif", RAMP, save_all=True, append_images=[Image.fromarray(RAMP + 1)])
    with pytest.raises(sf.ImageFileError, match="stack of 2 frames"):
        one(tmp_path)
    write(tmp_path / "a.tif", RAMP, save_all=True, append_images=[Image.fromarray(RAMP[1:])])
    with pytest.raises(sf.ImageFileError, match="stack of 2 frames"):
        one(tmp_path)
    with pytest.raises(sf.ImageFileError, match="stack of 40 frames"):
        one(tiff(tmp_path, np.zeros((40, 64, 30), np.uint8)))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RAMP[::4, ::4], subfiletype=1, metadata=None)
        file.write(RAMP, metadata=None)
    assert_array_equal(one(tmp_path), RAMP)


def test_tiff_levels(tmp_path):
    deep = RAMP.astype(np.uint16) * 257
    for pixels in (RAMP, deep):
        assert_array_equal(one(tiff(tmp_path, ~pixels, photometric="miniswhite")), pixels)
    packed = tiff(tmp_path, np.array([[0xFF, 0xF0, 0x00]], np.uint8), metadata=None)
    with tifffile.TiffFile(packed, mode="r+") as file:
        for tag, value in (("BitsPerSample", 12), ("ImageWidth", 2)):
            file.pages[0].tags[tag].overwrite(value)
    assert one(packed).tolist() == [[65535, 0]]
    assert_array_equal(
        one(write(tmp_path / "a.tif", RAMP > 99, compression="group4")), 255 * (RAMP > 99)
    )
    assert_allclose(one(tiff(tmp_path, COLOURS, compression="jpeg")), COLOURS.astype(int), atol=12)


def test_the_fourth_band_of_a_tiff(tmp_path):
    cut_out = np.dstack([COLOURS, 255 * (RAMP > 99).astype(np.uint8)])
    assert_array_equal(one(tiff(tmp_path, cut_out)), one(write(tmp_path / "a.png", cut_out)))
    infrared = tiff(tmp_path, np.dstack([COLOURS, RAMP]), extrasamples=["unspecified"])
    assert_array_equal(one(infrared)[..., 3], RAMP)
    assert_array_equal(one(infrared, color="rgb"), COLOURS)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("n_empty_rows", [0, 16, 24])
def test_infrared_that_is_marked_as_alpha_stays_a_band(tmp_path, dtype, n_empty_rows):
    bands = np.dstack([COLOURS, RAMP + 23]).astype(dtype)  # At 8 bits, one pixel saturates.
    bands[:n_empty_rows, :, 3] = 0
    assert_array_equal(one(tiff(tmp_path, bands)), bands)
    assert_array_equal(one(tmp_path, color="rgb"), bands[..., :3])


def test_models_of_format_1_blend_any_band_that_is_marked_as_alpha(tmp_path):
    bands = np.dstack([COLOURS, RAMP])
    found = read_all(sf.list_images(tiff(tmp_path, bands)), Preparation(coarse_jpeg=True))
    assert_array_equal(found.images[0], one(write(tmp_path / "a.png", bands)))


def test_rare_kinds_of_tiff(tmp_path):
    deep, levels = RAMP.astype(np.uint16), np.tile(np.arange(2**16, dtype=np.uint16), (3, 1))
    assert_array_equal(one(tiff(tmp_path, deep, photometric="cfa")), deep)
    with pytest.raises(sf.ImageFileError, match="16-bit PALETTE"):
        one(tiff(tmp_path, deep, photometric="palette", colormap=levels))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    for name, mode in (("a.png", "RGB"), ("a.jpg", "L"), ("a.tif", "L"), ("b.tif", "P")):
        path = write(tmp_path / name, Image.fromarray(RAMP).convert(mode), exif=exif)
        with open(path, "rb") as file:
            upright = ImageOps.exif_transpose(Image.open(file))
        assert_array_equal(one(path), upright.convert(mode.replace("P", "L")))


def test_bad_metadata_costs_no_pixels(tmp_path):
    entries = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    mistyped = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    for name in ("a.jpg", "a.png", "a.webp"):
        options = {"quality": 100, "dpi": (72, 72), "lossless": True}
        for exif, wanted in ((mistyped, np.rot90(RAMP, -1)), (b"Exif\0\0" + bytes(20), RAMP)):
            found = one(write(tmp_path / name, RAMP, exif=exif, **options), color="gray")
            assert_allclose(found, wanted.astype(int), atol=3)
    assert_array_equal(one(write(tmp_path / "a.png", RAMP, icc_profile=bytes(2**21))), RAMP)
    path = write(tmp_path / "a.jpg", COLOURS)
    wanted, data = one(path), path.read_bytes()
    for padded in (data[:20] + b"\0\0" + data[20:], data[:-2] + bytes(range(20)) + data[-2:]):
        path.write_bytes(padded)
        assert_array_equal(one(path), wanted)


@pytest.mark.parametrize("name", ["jpg", "png", "tif", "bmp", "gif", "webp", "avif", "ppm"])
def test_truncated_files_are_refused(tmp_path, rng, name):
    path = write(tmp_path / f"a.{name}", rng.integers(0, 255, (40, 40, 3), np.uint8))
    data = path.read_bytes()
    for length in np.linspace(0, len(data) - 40, 12, dtype=int):
        path.write_bytes(data[:length])
        with pytest.raises(sf.ImageFileError):
            one(path)


def test_oversized_files_are_refused_from_the_header(tmp_path):
    data = write(tmp_path / "a.jpg", RAMP).read_bytes()
    size = data.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(data[:size] + b"\xf0\0\xf0\0" + data[size + 4 :])
    with tifffile.TiffFile(
        tiff(tmp_path, RAMP, metadata=None, compression="lzw"), mode="r+"
    ) as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(60_000)
    with pytest.raises(sf.ImageFileError, match=r"a\.jpg .*limit.*a\.tif .*limit"):
        one(tmp_path)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_in_the_alpha_channel_survives(tmp_path, ink):
    drawing = np.dstack([np.full_like(COLOURS, ink), RAMP])
    for name in ("a.png", "a.tif"):
        found = one(write(tmp_path / name, drawing), color="gray")
        assert_array_equal(found, RAMP if ink else 255 - RAMP)
    drawing[-1, -1] = 0, 0, 0, 255
    found = one(write(tmp_path / "a.png", drawing), color="gray")
    assert_array_equal(found[:-1], (RAMP if ink else 255 - RAMP)[:-1])


def test_a_converted_photograph_that_kept_its_name_is_read(tmp_path):
    Image.fromarray(COLOURS).save(tmp_path / "a.HEIC", "PNG")
    with pytest.warns(UserWarning, match="not HEIC, despite its name"):
        assert_array_equal(sf.load_images(tmp_path).images[0], COLOURS)


def test_avif_and_heic(tmp_path, monkeypatch):
    avif = write(tmp_path / "a.avif", COLOURS, quality=100, subsampling="4:4:4")
    assert_allclose(one(avif), COLOURS.astype(int), atol=3)
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.fromarray(COLOURS)).save(tmp_path / "a.HEIC", quality=100, chroma=444)
    assert_allclose(one(tmp_path / "a.HEIC"), COLOURS.astype(int), atol=4)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(sf.ImageFileError, match=r"shallowfast\[heic\]"):
        one(tmp_path / "a.HEIC")
