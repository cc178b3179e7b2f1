import base64
import html
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.dummy import DummyClassifier

import oracles
import shallowfast as sf
from image_files import class_folders, small_pipeline

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "\"'></div><script>{{ 7 * 7 }}&amp;",
    "\u202e" + "W" * 5000,
]
# A report runs no script, so a page around it measures it.
PROBE = """<iframe src="report.html" width="400"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = [...page.querySelectorAll("*")];
  document.querySelector("pre").textContent = JSON.stringify({
    tags: all.map(x => x.localName),
    attributes: all.flatMap(x => x.getAttributeNames()),
    images: [...page.images].map(x => x.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
  });
};
</script>"""


def page_of(review, folder):
    sf.write_report(review, folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]*)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(x)))).astype(int) for x in found]


@pytest.fixture(scope="module")
def hostile():
    """A review of 12 mistakes and one bad file, in which every name is an attack."""
    X, y = oracles.textures(30)
    names = np.array(HOSTILE)
    model, images = small_pipeline().fit(X, names[y]), [*X[:12], np.full((16, 16), np.nan)]
    paths = [f"\udcff\x1b{HOSTILE[row % 3]}{row}.png" for row in range(13)]
    catalog = replace(sf.list_images(images), paths=paths)
    return sf.review_evaluation(model, sf.evaluate_files(model, catalog, names[y[1:14]]))


def test_names_stay_text(hostile, tmp_path):
    page = page_of(hostile, tmp_path)
    assert not re.search("<script|<img src=x|[\u202e\x1b]|W{301}|https?:", page)
    assert all(name in html.unescape(page) for name in HOSTILE[:2])
    sf.write_report(hostile, tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == hostile.as_dict()


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_a_browser_shows_hostile_names_on_a_narrow_screen(hostile, tmp_path):
    page_of(hostile, tmp_path)
    (probe := tmp_path / "probe.html").write_text(PROBE)
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    options += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    done = subprocess.run(
        [CHROMIUM, *options, probe.as_uri()], capture_output=True, check=True, timeout=120
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout.decode())[1]))
    assert seen["images"] == [192] * 24
    assert "script" not in seen["tags"]
    assert not [x for x in seen["attributes"] if x.startswith("on")]
    assert seen["overflow"] == 0
    assert all(name in seen["text"] for name in HOSTILE[:2])


def test_the_page_is_bounded_for_50000_images_of_73_classes(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 256, (50_000, 8, 8), np.uint8), rng.integers(0, 73, 50_000)
    model = sf.ImagePipeline(DummyClassifier(strategy="stratified", random_state=0)).fit(X, y)
    review = sf.review_evaluation(model, sf.evaluate_files(model, X, y))
    page, n_mistakes = page_of(review, tmp_path), len(review.lists["misclassified"].entries)
    assert n_mistakes > 49_000
    assert f"the first 100 of {n_mistakes:,}" in page
    assert (len(pictures_in(page)), page.count("<tr>")) == (100, 2 + 73 + 100)
    assert len(page) < 10**6


def test_a_large_set_of_copies_shows_its_conflict(tmp_path):
    X, y = oracles.textures(60)
    X[:40], y[:39], y[39] = X[0], 0, 1
    page = page_of(sf.review_training(small_pipeline().fit(X, y), X, y), tmp_path)
    section = re.search('<section id="conflicts">.*?</section>', page, re.DOTALL)[0]
    assert re.findall(r"<b>(\d)</b>", section) == ["0", "1", "0", "0"]
    assert "and 36 more" in section


def test_evidence_is_red_for_the_prediction_and_blue_for_the_label(tmp_path):
    X, y = oracles.textures(40, (32, 32), classes=2)
    model, mixed = small_pipeline().fit(X, y), np.hstack([X[0][:, :22], X[1][:, 22:]])[None]
    review = sf.review_evaluation(model, sf.evaluate_files(model, mixed, [1]))
    image, overlay = pictures_in(page_of(review, tmp_path))
    assert np.abs(image[3::6, 3::6, 0] - mixed[0]).mean() < 3
    redness = overlay[..., 0] - overlay[..., 2]
    assert redness[:, :100].mean() > 20 > -20 > redness[:, 150:].mean()


@pytest.mark.parametrize(
    "image", [np.full((1, 900), 7.0), np.eye(40, dtype=np.uint16), np.ones((9, 9, 5), np.uint8)]
)
def test_any_kind_of_image_has_a_thumbnail(image, tmp_path):
    model = sf.ImagePipeline(DummyClassifier(), None, color=None).fit([image] * 2, [0, 1])
    (picture,) = pictures_in(page_of(sf.review_predictions(model, [image]), tmp_path))
    assert max(picture.shape) == 192


def test_a_page_needs_neither_matplotlib_nor_every_file(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    X, y, _ = class_folders(tmp_path / "images", 6)
    review = sf.review_predictions(small_pipeline().fit(X, y), tmp_path / "images")
    shutil.rmtree(tmp_path / "images" / y[0])
    page = page_of(review, tmp_path)
    assert (len(pictures_in(page)), page.count("Cannot be read")) == (4, 2)
