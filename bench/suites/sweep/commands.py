"""Files and commands. The commands run in this process, so Python's start is left out."""

import contextlib
import functools
import io
import json
import math
import os
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split

import shallowfast as sf
from harness import Peers, peer_module
from peers import numpy_peer
from shallowfast.cli import app
from shallowfast.models import best_classes
from suites.sweep.classifiers import linear_svc, torch_scorers
from suites.sweep.draws import Draw
from suites.sweep.networks import hash_problem
from suites.sweep.trials import Trial, as_accurate, mostly_equal, subject


def command(*arguments: Any) -> str:
    out, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        failed = app(list(map(str, arguments)), standalone_mode=False)
    assert not failed, errors.buffer.getvalue().decode()
    return out.buffer.getvalue().decode()


def _near(ours: float, theirs: float) -> None:
    assert abs(ours - theirs) < 0.05, f"{ours} is not {theirs}"


class Folder:
    """Image files in one folder per class, and a model that was trained on some of them."""

    def __init__(self, draw: Draw, root: Path, pixels: float) -> None:
        size, channels = draw.size(16, 256**2), draw.pick((3, 1))
        n = draw.count(8, min(3000, pixels / math.prod(size)))
        classes = draw.between(2, 4, min(20, n // 4), "classes")
        suffix = draw.pick(("jpg", "png"), "format")
        draw.notes.insert(0, f"{n}×{size[0]}×{size[1]}×{channels}")
        self.y, self.threads = np.sort(np.arange(n) % classes), draw.threads
        self.root, self.images, self.saved = root, root / "images", root / "model"
        self.paths = [
            self.images / f"{label:02}" / f"{i:06}.{suffix}" for i, label in enumerate(self.y)
        ]
        for path, image in zip(self.paths, draw.pixels(self.y, size, channels), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.squeeze().astype(np.uint8)).save(path, compress_level=1)
        some = slice(None, None, max(1, n // (4 * classes)))
        self.model = sf.ImagePipeline(sf.ShallowClassifier(sf.PCANet(grid=4)))
        self.model.fit(self.paths[some], [path.parent.name for path in self.paths[some]])
        sf.save(self.model, self.saved)

    def decoded(self) -> np.ndarray:
        return peer_module("opencv_peer").read_images(sorted(self.images.glob("*/*")), self.threads)

    def predictions(self) -> Peers:
        scorers = torch_scorers(self.model.estimator_, len(self.y))
        return {
            f"OpenCV, {name}": lambda x=x: best_classes(x(self.decoded()))
            for name, x in scorers.items()
        }


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _trained_by_peers(net: sf.PCANet, X: np.ndarray, y: np.ndarray, threads: int) -> Any:
    """Return a function from images to labels: NumPy's filters, PyTorch and LinearSVC."""
    filters = numpy_peer.pcanet_filters(X, net.n_filters, net.filter_size, threads)
    net = SimpleNamespace(
        **vars(net), filters_=filters, image_size_=X.shape[1:3], get_params=net.get_params
    )
    *_, transform = peer_module("hash_peers").transformers(net, len(X)).values()
    features = sparse.csr_matrix(transform(X))
    scale = np.sqrt(np.square(features.data).sum() / len(X))
    svc = linear_svc(features / scale, y, 10)
    return lambda images: svc.predict(transform(images) / scale)


@subject("load_images")
def load_images(draw: Draw) -> Iterator[Trial]:
    with _scratch() as root:
        folder = Folder(draw, root, 5e6)
        yield Trial(
            "",
            lambda: sf.load_images(folder.images).images,
            lambda: {"OpenCV": folder.decoded},
            lambda ours, theirs: mostly_equal(ours.ravel(), theirs.ravel()),
        )


@subject(
    "predict",
    "predict_files",
    "predict_batches",
    "ImagePipeline",
    "evaluate",
    "evaluate_files",
    draws=1,
)
def predict(draw: Draw) -> Iterator[Trial]:
    with _scratch() as root:
        folder = Folder(draw, root, 1e6)
        data = folder.saved, folder.images
        if draw.name.startswith("evaluate"):

            def report(peer: Any) -> float:
                return classification_report(folder.y, peer(), output_dict=True)["accuracy"]

            yield Trial(
                "",
                (lambda: json.loads(command("evaluate", *data, "--json"))["accuracy"])
                if draw.name == "evaluate"
                else lambda: sf.evaluate_files(folder.model, folder.images).accuracy,
                lambda: {x: functools.partial(report, y) for x, y in folder.predictions().items()},
                _near,
            )
            return
        ours = {
            "predict": lambda: [x.split(",")[1] for x in command("predict", *data).split()[1:]],
            "predict_files": lambda: [x.label for x in sf.predict_files(folder.model, data[1])],
            "predict_batches": lambda: [
                x.label for rows, _ in sf.predict_batches(folder.model, data[1]) for x in rows
            ],
            "ImagePipeline": lambda: folder.model.predict(folder.images),
        }
        check = lambda ours, theirs: mostly_equal(np.array(ours, int), theirs)  # noqa: E731
        yield Trial("", ours[draw.name], folder.predictions, check)


@subject("extract", "Extraction", draws=1)
def extract(draw: Draw) -> Iterator[Trial]:
    with _scratch() as root:
        folder = Folder(draw, root, 5e5)

        def ours() -> Path:
            out = Path(tempfile.mkdtemp(dir=root))
            if draw.name == "extract":
                command("extract", folder.saved, folder.images, "-o", out)
            else:
                sf.Extraction(folder.model, folder.images, out).run()
            return out

        def peer(transform: Any) -> np.ndarray:
            features = transform(folder.decoded())
            with open(root / "features.npy", "wb") as file:
                np.save(file, features)
                os.fsync(file.fileno())
            return features

        def peers() -> Peers:
            net = folder.model.estimator_.nets_[0]
            forms = peer_module("hash_peers").transformers(net, len(folder.y))
            return {f"OpenCV, {name}": functools.partial(peer, x) for name, x in forms.items()}

        def check(out: Path, theirs: np.ndarray) -> None:
            ours = sparse.vstack([sparse.load_npz(x) for x in sorted(out.glob("*.npz"))])
            assert abs(ours - theirs).sum() < 0.1 * theirs.sum()

        yield Trial("", ours, peers, check)


@subject("train", draws=1)
def train(draw: Draw) -> Iterator[Trial]:
    with _scratch() as root:
        folder = Folder(draw, root, 3e5)
        options = "--model", "PCANet", "--set", "grid=4", "--holdout", 0, "-o", folder.saved

        def peer() -> Any:
            return _trained_by_peers(sf.PCANet(grid=4), folder.decoded(), folder.y, draw.threads)

        def check(_: str, theirs: Any) -> None:
            model = sf.load(folder.saved)
            as_accurate(draw, lambda X: model.predict(X.astype(np.uint8)).astype(int), theirs)

        peers = {"OpenCV, NumPy, PyTorch and LinearSVC": peer}
        yield Trial("", lambda: command("train", folder.images, *options), lambda: peers, check)


@subject("demo", draws=1)
def demo(draw: Draw) -> Iterator[Trial]:
    def peer() -> float:
        X, y = load_digits(return_X_y=True)
        X, X_test, y, y_test = train_test_split(
            X.reshape(-1, 8, 8, 1), y, test_size=0.5, stratify=y, random_state=0
        )
        predict = _trained_by_peers(sf.PCANet((8, 6), 3, 4), X, y, draw.threads)
        return np.mean(predict(X_test) == y_test)

    yield Trial(
        "",
        lambda: float(command("demo").split("Accuracy: ")[1].split("%")[0]) / 100,
        lambda: {"NumPy, PyTorch and LinearSVC": peer},
        _near,
    )


@subject("info", draws=1)
def info(draw: Draw) -> Iterator[Trial]:
    """No other program does this job, so it has a time alone."""
    yield Trial("", lambda: command("info"), dict, mostly_equal)


@subject("save", "load", "inspect")
def saved_model(draw: Draw) -> Iterator[Trial]:
    net, X, y = hash_problem(draw, sf.RandNet, 3e8, max_bits=10)
    model = sf.ShallowClassifier(net).fit(X, y)
    with _scratch() as root:
        ours, theirs = root / "model", root / "pickle"

        def dump() -> None:
            with open(theirs, "wb") as file:
                pickle.dump(model, file, protocol=5)
                os.fsync(file.fileno())

        def unpickle() -> Any:
            with open(theirs, "rb") as file:
                return pickle.load(file)

        def same_model(*_: Any) -> None:
            np.testing.assert_array_equal(sf.load(ours).coef_, unpickle().coef_)

        sf.save(model, ours)
        dump()
        draw.notes.append(f"{ours.stat().st_size / 1e6:.1f} MB")
        step, peer = {
            "save": (lambda: sf.save(model, ours), dump),
            "load": (lambda: sf.load(ours), unpickle),
            "inspect": (lambda: command("inspect", ours), lambda: repr(unpickle())),
        }[draw.name]
        yield Trial("", step, lambda: {"pickle": peer}, same_model)
