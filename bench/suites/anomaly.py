"""AnomalyDetector beside PatchCore.

The --data folder holds inspection/NAME, each with train/good, test and ground_truth.
"""

import functools
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

import shallowfast as sf
from harness import Bench, MissingDataError, in_fresh_process, median_seconds, timed

SETS = ("bottle", "fryum", "commutator", "tile")
_PIXEL_STEP = 4  # between the pixels that the pixel AUROC counts
_MAX_PEAK_OFFSET = 16  # pixels from a defect, for it to count as located


class Parts(NamedTuple):
    train: list[np.ndarray]
    test: list[np.ndarray]
    masks: list[np.ndarray]
    is_bad: np.ndarray
    is_design: np.ndarray  # every second file of each folder; the method was designed on these

    def few(self, count: int) -> "Parts":
        rows = np.random.default_rng(0).permutation(len(self.train))[:count]
        return self._replace(train=[self.train[i] for i in rows])


@functools.lru_cache(maxsize=1)
def _read(root: Path) -> Parts:
    train = [np.asarray(Image.open(x)) for x in sorted(root.glob("train/good/*"))]
    rows = []
    for folder in sorted(root.glob("test/*")):
        for index, path in enumerate(sorted(folder.iterdir())):
            image, is_bad = np.asarray(Image.open(path)), folder.name != "good"
            mask = np.zeros(image.shape[:2], bool)
            if is_bad:
                drawn = Image.open(root / "ground_truth" / folder.name / f"{path.stem}_mask.png")
                mask = np.asarray(drawn.convert("L")) > 127
            rows.append((image, mask, is_bad, index % 2 == 0))
    test, masks, is_bad, is_design = map(list, zip(*rows, strict=True))
    return Parts(train, test, masks, np.array(is_bad), np.array(is_design))


def _parts(bench: Bench, name: str) -> Parts:
    if bench.folder is None or not (root := bench.folder / "inspection" / name).is_dir():
        raise MissingDataError(f"needs inspection/{name} in the --data folder")
    return _read(root)


def _aurocs(parts: Parts, scores: np.ndarray, maps: Iterable[np.ndarray]) -> dict[str, float]:
    truth, values, is_located = [], [], []
    for mask, own in zip(parts.masks, maps, strict=True):
        truth.append(mask[::_PIXEL_STEP, ::_PIXEL_STEP].flatten())
        values.append(own[::_PIXEL_STEP, ::_PIXEL_STEP].flatten())
        if mask.any():
            offsets = np.argwhere(mask) - np.unravel_index(own.argmax(), own.shape)
            is_located.append(np.abs(offsets).max(axis=1).min() <= _MAX_PEAK_OFFSET)
    halves = {"image": slice(None), "design": parts.is_design, "other": ~parts.is_design}
    figures = {key: roc_auc_score(parts.is_bad[x], scores[x]) for key, x in halves.items()}
    figures["pixel"] = roc_auc_score(np.concatenate(truth), np.concatenate(values))
    figures["located"] = np.mean(is_located)
    return {key: round(100 * float(x), 1) for key, x in figures.items()}


def _ours(bench: Bench, name: str, parts: Parts, effort: str = "balanced") -> None:
    detector = sf.AnomalyDetector(effort, n_jobs=bench.threads).fit(parts.train)
    found = detector.inspect(parts.test)
    scores = np.array([x.score for x in found])
    with tempfile.TemporaryDirectory() as folder:
        sf.save(detector, path := Path(folder, "detector.safetensors"))
        megabytes = path.stat().st_size / 1e6
    bench.record(
        name,
        **_aurocs(parts, scores, (x.anomaly_map() for x in found)),
        false_alarms=f"{np.sum(scores[~parts.is_bad] > 1)}/{np.sum(~parts.is_bad)}",
        misses=f"{np.sum(scores[parts.is_bad] <= 1)}/{np.sum(parts.is_bad)}",
        arrangement=detector.arrangement_,
        n_suspects=len(detector.suspects_),
        file_mb=megabytes,
    )


def _theirs(bench: Bench, name: str, parts: Parts, side: int = 256) -> None:
    from peers.patchcore import PatchCore, anomaly_map

    distances = list(map(PatchCore(side).fit(parts.train).distances, parts.test))
    maps = map(anomaly_map, distances, (x.shape for x in parts.masks))
    bench.record(name, **_aurocs(parts, np.array([x.max() for x in distances]), maps))


def accuracy(bench: Bench) -> None:
    for name in SETS:
        _ours(bench, name, _parts(bench, name))
        _ours(bench, f"{name}, 4 images", _parts(bench, name).few(4))


def efforts(bench: Bench) -> None:
    for name in SETS:
        for effort in ("fast", "best"):
            _ours(bench, f"{name}, {effort}", _parts(bench, name), effort)


def patchcore(bench: Bench) -> None:
    for name in SETS:
        _theirs(bench, f"{name}, PatchCore", _parts(bench, name))
        _theirs(bench, f"{name}, PatchCore, 4 images", _parts(bench, name).few(4))
        _theirs(bench, f"{name}, PatchCore at 448", _parts(bench, name), 448)


def _moved(parts: Parts, max_angle: float) -> Parts:
    """Shift each image by up to a tenth of its shorter side, and turn it."""
    rng = np.random.default_rng(0)

    def move(*planes: np.ndarray) -> list[np.ndarray]:
        angle = rng.uniform(-max_angle, max_angle)
        shift = (rng.uniform(-0.1, 0.1, 2) * min(planes[0].shape[:2])).tolist()
        margin, moved = max(planes[0].shape[:2]) // 2, []
        for x in planes:
            margins = [(margin, margin)] * 2 + [(0, 0)] * (x.ndim - 2)
            image = Image.fromarray(np.pad(x, margins, "edge"))
            image = image.rotate(angle, Image.Resampling.BILINEAR, translate=shift)
            moved.append(np.asarray(image)[margin:-margin, margin:-margin].copy())
        return moved

    test, masks = map(list, zip(*map(move, parts.test, parts.masks), strict=True))
    return parts._replace(train=[move(x)[0] for x in parts.train], test=test, masks=masks)


def _pasted(parts: Parts) -> Parts:
    """Keep the good test images, and add a copy of each with a small spot or a thin scratch."""
    rng, test, masks = np.random.default_rng(0), [], []
    for index, row in enumerate(np.flatnonzero(~parts.is_bad)):
        image, drawn = parts.test[row], Image.new("1", parts.masks[row].shape[::-1])
        start = rng.uniform(0.25, 0.75, 2) * drawn.size
        if index % 4 < 2:
            ImageDraw.Draw(drawn).circle(start.tolist(), 5, 1)
        else:
            angle = rng.uniform(0, np.pi)
            end = start + 50 * np.array([np.cos(angle), np.sin(angle)])
            ImageDraw.Draw(drawn).line([*start, *end], 1, 2)
        spoiled, mask = image.copy(), np.asarray(drawn)
        spoiled[mask] //= 2
        test, masks = [*test, image, spoiled], [*masks, parts.masks[row], mask]
    rows = np.arange(len(test))
    return Parts(parts.train, test, masks, rows % 2 == 1, rows % 4 < 2)


def _polluted(parts: Parts) -> Parts:
    """Hide bad test parts, 2% of the training images, among those."""
    bad = np.random.default_rng(0).permutation(np.flatnonzero(parts.is_bad))
    hidden = bad[: round(0.02 * len(parts.train))]
    rest = np.setdiff1d(np.arange(len(parts.test)), hidden)
    test, masks = ([column[i] for i in rest] for column in (parts.test, parts.masks))
    train = parts.train + [parts.test[i] for i in hidden]
    return Parts(train, test, masks, parts.is_bad[rest], parts.is_design[rest])


_CHANGES: list[tuple[str, str, Callable[[Parts], Parts]]] = [
    ("bottle", "shifted", functools.partial(_moved, max_angle=0)),
    ("bottle", "turned", functools.partial(_moved, max_angle=180)),
    ("bottle", "2% bad", _polluted),
    ("fryum", "shifted", functools.partial(_moved, max_angle=0)),
    ("fryum", "turned", functools.partial(_moved, max_angle=180)),
    ("fryum", "2% bad", _polluted),
    ("commutator", "pasted", _pasted),
    ("tile", "pasted", _pasted),
]


def changes(bench: Bench) -> None:
    for name, how, change in _CHANGES:
        _ours(bench, f"{name}, {how}", change(_parts(bench, name)))


def patchcore_changes(bench: Bench) -> None:
    for name, how, change in _CHANGES:
        _theirs(bench, f"{name}, {how}, PatchCore", change(_parts(bench, name)))


def speed(bench: Bench) -> None:
    """Time both on decoded images: one fit, and the median of three rounds of scoring."""
    from peers.patchcore import PatchCore

    totals = np.zeros(4)
    for name in SETS:
        parts = _parts(bench, name)
        ours, theirs = sf.AnomalyDetector(n_jobs=bench.threads), PatchCore()
        sample = parts.test[:: len(parts.test) // 16][:16]
        for model in (ours, theirs):  # The first call loads libraries.
            model.fit(parts.train[:2])
        fits = [timed(functools.partial(x.fit, parts.train))[0] for x in (ours, theirs)]
        scoring = median_seconds(
            functools.partial(ours.score_samples, sample),
            lambda: [theirs.distances(x).max() for x in sample],  # noqa: B023
            repeats=3,
        )
        seconds = np.array([*fits, *np.divide(scoring, len(sample))])
        totals += seconds
        _record_speed(bench, name, *seconds)
    _record_speed(bench, "mean", *totals / len(SETS))


def _record_speed(
    bench: Bench, name: str, fit: float, peer_fit: float, score: float, peer_score: float
) -> None:
    fits = {"fit_s": fit, "peer_fit_s": peer_fit, "fit_ratio": peer_fit / fit}
    times = {"score_ms": 1e3 * score, "peer_score_ms": 1e3 * peer_score}
    bench.record(name, **fits, **times, score_ratio=peer_score / score)


def _photograph(height: int, width: int, threads: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    images = [rng.integers(100, 156, (height, width, 3), np.uint8) for _ in range(5)]
    images[4][height // 3 :, width // 3 :][:6, :6] = 40
    fit_seconds, detector = timed(lambda: sf.AnomalyDetector(n_jobs=threads).fit(images[:4]))
    start = time.process_time()
    seconds, (scores,) = timed(lambda: detector.anomaly_map(images[4:]))
    core_seconds = time.process_time() - start
    peak = np.unravel_index(scores.argmax(), scores.shape)
    assert scores.max() > 1
    assert np.abs(np.subtract(peak, (height // 3, width // 3))).max() < 16
    return {
        "fit_s": fit_seconds,
        "map_s": seconds,
        "core_ns_per_pixel": 1e9 * core_seconds / scores.size,
    }


def large(bench: Bench) -> None:
    """Fit on four photographs of noise, and find a spot of 6×6 pixels in a fifth."""
    for height, width in (750, 1000), (1500, 2000), (3000, 4000):
        figures, gigabytes = in_fresh_process(_photograph, height, width, bench.threads)
        bench.record(f"{width}×{height}", **figures, peak_gb=gigabytes)


CASES = [accuracy, efforts, changes, large, speed, patchcore, patchcore_changes]
