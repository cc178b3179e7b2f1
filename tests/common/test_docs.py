import itertools
import re
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

import shallowfast as sf
from model_fixtures import HASH_NETWORKS
from oracles import textures
from shallowfast.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page):
    exec("\n".join(examples(page)), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_their_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_api_page_has_every_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    # A filter learner shares the page of its family, and describes itself in its docstring.
    learners = {net.__name__ for net in HASH_NETWORKS if net.__doc__}
    assert [name for name in set(sf.__all__) - learners if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/command-line.md"])
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = textures(12, (24, 24))
    for folder, row in itertools.product(
        ["photos", "test-photos", "new-photos", "all-photos", "faces"], range(len(X))
    ):
        Path(folder, str(y[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[row]).save(Path(folder, str(y[row]), f"{row}.png"))
    commands = re.findall(r"^shallowfast ([^>#\n]*)", page.read_text("utf-8"), re.MULTILINE)
    assert commands
    for command in commands:
        result = CliRunner().invoke(app, command.split())
        assert result.exit_code == 0, result.output
