"""Use an installed copy as a newcomer would: the demo, then train and predict on image files."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits


def shallowfast(*arguments: str | Path) -> str:
    command = ["shallowfast", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


print(sys.version)
print(shallowfast("demo"))
with tempfile.TemporaryDirectory() as name:
    folder, digits = Path(name), load_digits(n_class=3)
    for index in range(120):
        path = (
            folder / ("old" if index < 90 else "new") / str(digits.target[index]) / f"{index}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.kron(digits.images[index], np.full((2, 2), 15)).astype("u1")).save(path)
    shallowfast("train", folder / "old", "-o", folder / "model.safetensors")
    table = shallowfast("predict", folder / "model.safetensors", folder / "new")

rows = csv.DictReader(table.splitlines())
right = sum(Path(row["path"]).parent.name == row["label"] for row in rows)
print(f"{right} of 30 new images are labelled right.")
sys.exit(right < 27)
