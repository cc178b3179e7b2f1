"""What train, predict and evaluate do for an anomaly detector."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import shallowfast as sf
from shallowfast._support.atomic import atomic_write
from shallowfast.cli import _output as out


def is_detector(pipeline: "sf.ImagePipeline") -> bool:
    return hasattr(pipeline.estimator, "anomaly_map")


def has_good_parts(data: list[str]) -> bool:
    """Whether DATA is a data set that has the folder train/good."""
    return len(data) == 1 and Path(data[0], "train", "good").is_dir()


def part_of(data: list[str], name: str) -> list[str]:
    """Return the folder train or test of such a data set, and other DATA as it is."""
    return [os.path.join(data[0], name)] if has_good_parts(data) else data


def suits(data: list[str], catalog: "sf.Catalog") -> bool:
    """Whether DATA asks for a detector: it has train/good, or there is one class at most."""
    if catalog.labels is None:  # Arrays without labels are more likely a slip.
        return not catalog.label_problem and os.path.isfile(catalog.paths[0])
    return has_good_parts(data) or len(set(catalog.require_labels().tolist())) == 1


def training_facts(detector: "sf.AnomalyDetector", loaded: "sf.TrainingSet") -> dict[str, Any]:
    return {
        "arrangement": detector.arrangement_,
        "n_held_out": detector.n_held_out_,
        "report": detector.report().splitlines(),
        "suspects": [loaded.catalog.paths[row] for row in detector.suspects_],
    }


def verdict_batches(
    pipeline: "sf.ImagePipeline", catalog: "sf.Catalog", scheduler: str | None, maps: Path | None
) -> Generator[tuple[list[tuple], int], None, None]:
    """Yield each image's row of output, as a batch with none resized, and write its map."""
    files = _map_files(catalog.paths, maps) if maps else []
    for row, verdict in enumerate(sf.inspect_files(pipeline, catalog, scheduler=scheduler)):
        if (found := verdict.inspection) is None:
            yield [(verdict.path, None, None, "error", verdict.error, None, None, None, None)], 0
            continue
        if files:
            image = sf.load_images(catalog[row : row + 1], size=None, color=None).images[0]
            files[row].parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(files[row]) as file:
                sf.plot.heat_map(image, found).save(file, "png", compress_level=1)
        yield [(verdict.path, verdict.label, round(found.score, 6), "ok", None, *found.box)], 0


def _map_files(paths: list[str], folder: Path) -> list[Path]:
    """Return where each image's heat map goes. Images of one name keep their folders."""
    images = [Path(os.path.abspath(path)) for path in paths]
    if any(x.is_relative_to(os.path.abspath(folder)) and x.is_file() for x in images):
        raise ValueError(f"{folder} holds some of the images. Write the maps to another folder.")
    root = os.path.commonpath([x.parent for x in images])
    names = [x.relative_to(root) for x in images]
    if len({str(x.with_suffix("")).lower() for x in names}) == len(names):
        return [folder / x.with_suffix(".png") for x in names]
    return [folder / f"{x}.png" for x in names]


def evaluation_facts(result: "sf.DetectorEvaluation") -> dict[str, Any]:
    facts = vars(result).copy()
    del facts["good_scores"], facts["bad_scores"], facts["good_parts"], facts["bad_parts"]
    classes = [
        {"label": name, "n_images": n, "n_failing": n_failing}
        for name, (n, n_failing) in result.classes.items()
    ]
    return facts | {"classes": classes}


def say_evaluation(result: "sf.DetectorEvaluation") -> None:
    if result.image_auroc is not None:
        out.say(f"Image AUROC: {result.image_auroc:.1%}")
    if result.pixel_auroc is not None:
        out.say(f"Pixel AUROC: {result.pixel_auroc:.1%}, with {out.count(result.n_masks, 'mask')}")
    for name, n, total, kind in (
        ("Misses", result.n_misses, result.n_bad, "bad part"),
        ("False alarms", result.n_false_alarms, result.n_good, "good part"),
    ):
        if total:
            out.say(f"{name}: {n:,} of {out.count(total, kind)} ({n / total:.1%})")
    out.say("")
    rows = ([name, f"{n:,}", f"{n - x:,}", f"{x:,}"] for name, (n, x) in result.classes.items())
    out.say_table([["Class", "Images", "Pass", "Fail"], *rows])
