"""Small folders of images, for the tests of files and of the command line."""

import csv
import io
import struct
import zlib

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin

import oracles
import shallowfast as sf

NAMES = ["ash", "birch", "cedar"]
RAMP = (np.add.outer(5 * np.arange(24), 3 * np.arange(40))).astype(np.uint8)
COLOURS = np.dstack([RAMP, RAMP[::-1], 255 - RAMP])


def one(path, **options):
    return sf.load_images(path, **options).images[0]


def write(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def class_folders(root, n=30, shape=(16, 16), seed=0):
    """Write one folder a class. Return the images, labels and paths in the order of a listing."""
    X, y = oracles.textures(n, shape, seed=seed)
    order = y.argsort(kind="stable")
    paths = [str(write(root / NAMES[y[i]] / f"{i:04}.png", X[i])) for i in order]
    return X[order], [NAMES[label] for label in y[order]], paths


def small_net(**changes):
    return sf.PCANet((3, 4), 3, **({"grid": 2} | changes))


def small_pipeline(**settings):
    return sf.ImagePipeline(sf.ShallowClassifier(small_net()), **settings)


class Picky(ClassifierMixin, BaseEstimator):
    """Gives the first class, knows no black image, and refuses one whose corner is white."""

    def fit(self, X, y):
        self.classes_, self.calls = np.unique(y), []
        return self

    def is_unknown(self, X):
        return ~X.any(axis=(1, 2))

    def predict_proba(self, X):
        self.calls.append(len(X))
        if len(glaring := np.flatnonzero(X[:, 0, 0] == 255)):
            raise sf.ImageError(dict.fromkeys(glaring.tolist(), "it glares"))
        count = len(self.classes_)
        return np.where(self.is_unknown(X)[:, None], 1 / count, np.eye(count)[0])


def png_that_claims(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"\0"))


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))
