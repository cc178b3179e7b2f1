"""Draw accuracy against CPU time: python bench/frontier.py RESULTS.json ... PICTURE.png

The results are those of `python bench auto`.
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

EFFORTS = ("fast", "balanced", "best")
OURS, RIVAL = "#0b62a4", "#c2571a"


def _curve(axes: Any, points: dict[str, tuple[float, float]], label: str, colour: str) -> None:
    axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, label=label)
    for name, point in points.items():
        offset, side = ((0, 7), "center") if colour == OURS else ((6, -10), "left")
        axes.annotate(name, point, offset, textcoords="offset points", ha=side, color=colour)


def _points(rows: list[dict[str, Any]], prefix: str) -> dict[str, tuple[float, float]]:
    """Return the mean time and accuracy of each contender, over the sets that start so."""
    own: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        data_set, _, contender = row["name"].partition(": ")
        if data_set.startswith(tuple(prefix.split())) and "fit_core_s" in row:
            own.setdefault(contender, []).append(row)
    return {
        name: (
            sum(x["fit_core_s"] for x in some) / len(some),
            100 * sum(x["accuracy"] for x in some) / len(some),
        )
        for name, some in own.items()
    }


def main(*paths: str) -> None:
    rows = [row for path in paths[:-1] for row in json.loads(Path(path).read_text())["results"]]
    figure = Figure((10, 4), layout="constrained")
    panels = [
        ("CIFAR-10, 50,000 labels", "cifar10", "Small CNN, trained here", (5, 10, 30, 100, 300)),
        (
            "ORL, NEU and ETH-80, 60–80 labels (mean)",
            "orl neu eth80",
            "Pretrained ResNet-18",
            (0.2, 0.3, 0.4, 0.5, 0.7, 1, 2),
        ),
    ]
    for axes, (title, sets, rival, ticks) in zip(figure.subplots(1, 2), panels, strict=True):
        points = _points(rows, sets)
        _curve(axes, {x: points[x] for x in EFFORTS if x in points}, "AutoClassifier", OURS)
        theirs = {x.removeprefix("CNN, "): point for x, point in points.items() if x not in EFFORTS}
        _curve(axes, theirs, rival, RIVAL)
        axes.set(
            title=title, xscale="log", xlabel="Core-seconds to train", ylabel="Test accuracy, %"
        )
        axes.margins(0.3, 0.12)
        axes.set_xticks([x for x in ticks if axes.get_xlim()[0] <= x <= axes.get_xlim()[1]])
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    figure.savefig(paths[-1], dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
