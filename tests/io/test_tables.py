import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import shallowfast as sf
from image_files import RAMP, write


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
        (b"path,label\nin/a.png,1\nin/a.png,1.0", r"1\.0, and an earlier image has 1\."),
        (b"z,q\na,x", "z may be the name of a column"),
        (b"key,kind\nz,x", r"No column \(key, kind\).*--images"),
        (b"path,label\nin/c.png,x", r"c\.png \(No such file"),
    ],
)
def test_ambiguous_tables_name_the_cause(table, content, cause):
    table.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        sf.load_images(table)


def test_a_first_label_that_could_name_a_column(table):
    table.write_text("in/a.png,image\nin/b é.png,text\n", "utf-8")
    assert sf.load_images(table).labels.tolist() == ["image", "text"]


@pytest.fixture
def ids(tmp_path, monkeypatch):
    """Three images in train/, and two of the same names in test/."""
    for name in ("train/0.png", "train/1.png", "train/2.png", "test/0.png", "test/1.png"):
        write(tmp_path / "data" / name, RAMP)
    monkeypatch.chdir(tmp_path)

    def listed(text, name="train.csv", **options):
        Path("data", name).write_text(text, "utf-8")
        found = sf.list_images(Path("data", name), **options)
        paths = [Path(path).as_posix().removeprefix("data/") for path in found.paths]
        assert len(set(paths)) == len(paths)
        return dict(zip(paths, found.require_labels().tolist(), strict=True))

    return listed


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0,1\n1,0\n2,1",
        "image_id,target\n0,1\n1,0\n2,1",
        ",photo,species\n0,2,1\n1,1,0\n2,0,1",
        "image,label\n0.png,1\n1.png,0\n2.png,1",
        "path,label\ndata/train/0.png,1\ndata/train/1.png,0\ndata/train/2.png,1",
        "train/0.png 1\ntrain/1.png   0\ntrain/2.png 1",
        "0,1\n1,0\n2,1",
        "0,1\n0.png,1\n1.png,0\n2.png,1",
        "path,filename,label\n0,0.png,1\n0,1.png,0\n0,2.png,1",
        "img1,y\n0.png,1\n1.png,0\n2.png,1",
        '"","img.id","dx"\n"1","0","1"\n"2","1","0"\n"3","2","1"',
        "image,img_path,label\n7,0.png,1\n8,1.png,0\n9,2.png,1",
        "Photos of 2024\n\nwhat;kind\ntrain/0;1\ntrain/1;0\ntrain/2;1",
        "sep=;\n\ntrain/0.png;1;\ntrain/1.png;0;\ntrain/2.png;1;",
        'id,label,"notes\n(free text)"\n0,1,"one\ntwo"\n1,0,5" wide\n2,1,' + "x" * 200_000,
    ],
    ids=lambda text: text[:30],
)
def test_the_path_column_is_the_one_that_names_files(ids, text):
    assert ids(text) == {"train/0.png": "1", "train/1.png": "0", "train/2.png": "1"}


def test_a_table_takes_the_folder_of_its_name_despite_a_stray_copy(ids):
    write(Path("data/0.png"), RAMP)
    found = ids("image,label\n0.png,a\n1.png,b\n2.png,a", "trainLabels.csv")
    assert list(found) == ["train/0.png", "train/1.png", "train/2.png"]


def test_a_name_is_not_cut_at_its_space(ids):
    write(Path("data/train/my 0.png"), RAMP)
    with pytest.raises(ValueError, match="quotes around names"):
        ids("my 0.png 1")
    assert ids('"my 0.png" 1') == {"train/my 0.png": "1"}


def test_one_column_per_class(ids):
    assert list(ids("path,ant,bee\n0.png,False,True\n1.png,TRUE,0").values()) == ["bee", "ant"]
    tools = ids("filename,file,hammer,label\n0.png,1,0,0\n1.png,0,1,0\n2.png,0,0,1")
    assert list(tools.values()) == ["file", "hammer", "label"]
    assert list(ids("path,label,blurred,dark\n0.png,1,0,0\n1.png,0,1,0").values()) == ["1", "0"]
    assert list(ids("filename, ant, bee\n0.png, 0, 1\n1.png, 1, 0").values()) == ["bee", "ant"]
    with pytest.raises(ValueError, match="filename, ant, bee with --label-column"):
        ids("filename,ant,bee\n0.png,1,1\n1.png,1,0")


def test_options_settle_what_is_unclear(ids):
    text = "left,right,kind,size\n0,1,ant,3\n1,0,bee,4"
    options = {}
    for name, value in (("path_column", "Right"), ("images", "data/test"), ("label_column", 3)):
        with pytest.raises(ValueError, match=f"--{name.replace('_', '-')}"):
            ids(text, "list.csv", **options)
        options[name] = value
    assert ids(text, "list.csv", **options) == {"test/1.png": "ant", "test/0.png": "bee"}
    with pytest.raises(ValueError, match=r"no column breed.*left, right, kind, size"):
        ids(text, **options | {"label_column": "breed"})


def test_a_missing_file_is_not_taken_from_another_folder_or_for_the_header(ids):
    assert list(ids("id,label\n0,a\n2,b", "test.csv")) == ["test/0.png", "2"]
    for name in ("list.csv", "val.csv"):  # That train/ has every name does not make it the one.
        with pytest.raises(ValueError, match=r"test, train\. .*--images"):
            ids("id,label\n0,a\n2,b", name)
    assert list(ids("id,label\n0,a\n2,b", "testing.csv")) == ["test/0.png", "2"]
    with pytest.raises(ValueError, match=r"x9 may be the name of a column.*--path-column x9"):
        ids("x9,a\n1,b\n2,b")
    assert list(ids("x9,a\n1,b", path_column="x9")) == ["train/1.png"]
    assert list(ids("x8,a\nx9,target\n1,a\n2,target"))[:2] == ["x8", "x9"]
    assert list(ids("gone,b\n1,b\n2,b")) == ["gone", "train/1.png", "train/2.png"]


@pytest.mark.parametrize("end", ["", '6 inch"'])
def test_an_unclosed_quote_swallows_no_rows(ids, end):
    with pytest.raises(ValueError, match="Row 2 has an unclosed quote"):
        ids(f'id,label,note\n0,a,"5 inch\n1,b,\n2,b,{end}')


@pytest.mark.parametrize("gap", ["#N/A", "nan", "NULL", "N/A"])
def test_missing_values(table, gap):
    table.write_text(f"path,label,group\nin/a.png,{gap},NA\nin/b é.png,NA,7", "utf-8")
    found = sf.list_images(table)
    assert (found.labels.tolist(), found.groups.tolist()) == ([None, "NA"], [None, "7"])


@pytest.mark.parametrize(("stored", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_as_a_mac_spells_them(tmp_path, stored, listed):
    write(tmp_path / unicodedata.normalize(stored, "été/é.png"), RAMP)
    write(tmp_path / "a.png", RAMP)
    text = unicodedata.normalize(listed, "path,label\na.png,x\nété/é.png,é")
    (tmp_path / "list.csv").write_text(text, "utf-8")
    assert sf.load_images(tmp_path / "list.csv").labels.tolist() == ["x", "é"]


def test_a_folder_with_its_table(table):
    folder = table.parent / "in"
    (folder / "labels.csv").write_text("file_name,label\na.png,x", "utf-8")
    assert sf.load_images(folder).labels is None
    with pytest.raises(ValueError, match=r"labels\.csv"):
        sf.list_images(folder).require_labels()
    (folder / "labels.csv").rename(folder / "metadata.csv")
    assert sf.load_images(folder).labels.tolist() == ["x", None]


def random_table(rng, stems):
    """Return a table's text, the file and label of each row, and whether it was damaged."""

    def pick(*options):
        return options[rng.integers(len(options))]

    separator, form = pick(",", ";", "\t", "|"), pick("in/{}.png", "{}.png", "{}", "in\\{}")
    rows = [(stem, pick("ant", "big bee", "7", "a,b", 'c"d')) for stem in rng.permutation(stems)]
    rows = rows[: rng.integers(3, len(rows))]
    cells = [[form.format(stem), label] for stem, label in rows]
    header = pick(None, ["path", "label"], ["photo", "kind"], ["Image ID", "Class"])
    if header and header[1] != "kind" and pick(True, False):
        header = [*header, "note"]
        cells = [[*row, pick("", "ok", "two\nlines", "a; b, c")] for row in cells]
    order = rng.permutation(len(cells[0]))
    lines = []
    for row in [header] * bool(header) + cells:
        csv.writer(text := io.StringIO(), delimiter=separator).writerow([row[i] for i in order])
        lines.append(text.getvalue().rstrip("\r\n") + pick("", "", separator))
    for _ in range(rng.integers(3)):
        lines.insert(rng.integers(len(lines)), pick("", 2 * separator))
    lines = pick([], ["My photos"], ["Survey" + separator, ""]) + lines
    if is_damaged := pick(True, False):
        row = rng.integers(len(lines))
        lines[row] += separator + pick('"', '"5 inch', 'x"')
    return pick("", "\ufeff") + pick("\n", "\r\n", "\r").join(lines), rows, is_damaged


def test_any_table_gives_all_of_its_rows_or_a_clear_error(tmp_path):
    stems, path = ["a", "b c", "é", "10", "11", "x.y", "photo_1"], tmp_path / "list.csv"
    for stem in stems:
        write(tmp_path / "in" / f"{stem}.png", RAMP[:2, :2])
    for seed in range(400):
        text, rows, is_damaged = random_table(np.random.default_rng(seed), stems)
        path.write_bytes(text.encode())
        try:
            labels = sf.list_images(path).require_labels().tolist()
            found = zip(sf.load_images(path).paths, labels, strict=True)
            outcome = [(Path(name).stem, label) for name, label in found]
        except ValueError as error:
            outcome = str(error)
        is_clear = is_damaged and re.search(
            r"Row \d|-column|cannot be used|no label, such", str(outcome)
        )
        assert outcome == rows or is_clear, (seed, text)
