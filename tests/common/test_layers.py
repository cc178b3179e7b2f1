"""The table of layers in the manual is the rule for imports."""

import ast
import re
from pathlib import Path

import pytest

import shallowfast

ROOT = Path(__file__).parents[2]
PACKAGE = Path(shallowfast.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
DEPTHS = {
    name: depth
    for depth, row in enumerate(re.findall(r"^\|(.*?)\|", TABLE, re.MULTILINE))
    for name in re.findall(r"`(\w+)`", row)
}


def imported_parts(source):
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "shallowfast":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_imports_point_down(source):
    own = source.relative_to(PACKAGE).parts[0].removesuffix(".py")
    assert [x for x in imported_parts(source) if x != own and DEPTHS[x] <= DEPTHS[own]] == []
