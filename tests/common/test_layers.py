"""The table of layers in the manual is the rule for imports."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "shallowfast"
SOURCES = sorted(x for x in PACKAGE.glob("*/**/*.py*") if x.suffix in (".py", ".pyx", ".pyi"))
TABLE = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
ROWS = re.findall(r"^\|(.*?)\|", TABLE, re.MULTILINE)
DEPTHS = {name: depth for depth, row in enumerate(ROWS) for name in re.findall(r"`(\w+)`", row)}
IMPORT = re.compile(r"^ *((?:from \S+ )?c?import (?:\([^)]*\)|.*))", re.MULTILINE)


def imported(text):
    """Yield each imported name of the package as its dotted parts. This reads Cython too."""
    for statement in IMPORT.findall(text):
        if "shallowfast" in statement or statement.startswith("from ."):
            (node,) = ast.parse(statement.replace("cimport", "import")).body
            assert not getattr(node, "level", 0), "Imports are absolute."
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}".split(".")[1:] for alias in node.names)


def violations(own, text):
    """Return what the module with the dotted parts ``own`` may not import."""
    found = []
    for name in filter(None, imported(text)):
        part = name[0] if name[0] in DEPTHS else "__init__"  # a public name
        points_up = part != own[0] and DEPTHS[part] <= DEPTHS[own[0]]
        private = [i for i, x in enumerate(name) if i and x.startswith("_")]
        reaches_in = any(name[:i] != own[:i] for i in private)
        if points_up or reaches_in:
            found.append(".".join(name))
    return found


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_imports_point_down_and_stop_at_exports(source):
    own = list(source.relative_to(PACKAGE).with_suffix("").parts)
    assert violations(own, source.read_text("utf-8")) == []


@pytest.mark.parametrize(
    "statement",
    [
        "import shallowfast.cli",
        "from shallowfast import PCANet",
        "from shallowfast.classify cimport x",
        "from shallowfast.ops._lasso import (\n    lasso,\n)",
        "    from shallowfast.features.hashing._stage import Stage",
        "from shallowfast._data.images import _reshape",
    ],
)
def test_the_rule_catches(statement):
    assert violations(["features", "pooled", "_network"], statement)
