"""Print the requirements that pyproject.toml declares, one per line."""

import argparse
import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
build = config["build-system"]["requires"]
# Only its files are used, so it is installed with --no-deps: what it needs to run conflicts with
# PyTorch on Python 3.11.
headers = [requirement for requirement in build if requirement.startswith("pythran")]
groups = {
    "build": [requirement for requirement in build if requirement not in headers],
    "headers": headers,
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
