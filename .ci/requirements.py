"""Print the requirements that pyproject.toml declares, one a line."""

import argparse
import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
groups = {
    "build": config["build-system"]["requires"],
    "run": config["project"]["dependencies"],
    **config["project"]["optional-dependencies"],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="+", choices=groups)
parser.add_argument("--oldest", action="store_true", help="pin each to its lower bound")
arguments = parser.parse_args()

for group in arguments.groups:
    for requirement in groups[group]:
        print(requirement.replace(">=", "==") if arguments.oldest else requirement)
