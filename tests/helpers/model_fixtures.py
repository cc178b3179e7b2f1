"""Small models that between them use every stored field, and the command that saves them.

`python tests/helpers/model_fixtures.py` adds to tests/saved_models/RELEASE the files that it lacks.
"""

import functools
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import oracles
import shallowfast as sf
from shallowfast.anomaly import _detector, _references
from shallowfast.classify.auto import _efforts
from shallowfast.classify.svm import _plan
from shallowfast.features import _whitening
from shallowfast.features.hashing import HashNetwork
from shallowfast.models import DualWeights

FOLDER = Path(__file__).parents[1] / "saved_models"
GREY, y = oracles.textures(30, (10, 10))
COLOUR = oracles.textures(30, (10, 10, 3))[0]
# On whole numbers, DCT filters give exact zeros, whose sign depends on the CPU's rounding.
DITHERED = (GREY + np.random.default_rng(0).random(GREY.shape)).astype(np.float32)
VECTORS = GREY[:, :4, :4].reshape(30, 16) / 255
NAMES = np.array(["across", "Ünter", "=down"])[y]
HASH = {"n_filters": (2, 3), "filter_size": 3}
POOLED = {"filter_size": 3, "pyramid": (2, 1), "n_patches": 300}
PUBLIC_CLASSES = [x for name in sf.__all__ if isinstance(x := getattr(sf, name), type)]
HASH_NETWORKS = [x for x in PUBLIC_CLASSES if issubclass(x, HashNetwork)]


def fit(model, X=GREY, labels=y):
    """Return the model fitted on most of X, and the rest."""
    return model.fit(X[:24], labels[:24]), X[24:]


def frozen_networks():
    frozen = FrozenEstimator(sf.DCTNet(**HASH, grid=2).fit(GREY))
    model = sf.ShallowClassifier(
        [frozen, sf.CosineCKN(3, **POOLED)],
        C=np.float32(2),
        flip=True,
        class_weight={"across": 2.0},
        random_state=np.random.RandomState(0),
    )
    return fit(model, DITHERED, NAMES)


def components_as_codes():
    net = sf.RandNet(**HASH, block_size=2, block_overlap=0)
    with mock.patch.object(_whitening, "_MAX_BYTES", 0):
        model, X = fit(sf.WhitenedPCA(3, net))
    # Fit keeps the sample in this form only if it is large.
    weights = DualWeights.of(
        model.net_.model_.matrix(model.model_.read(GREY[:24]), 1), model.model_.weights.duals
    )
    model.model_ = replace(model.model_, weights=weights)
    return model, X


def features_as_the_model():
    with mock.patch.object(_plan, "_SMALL_WEIGHT_BYTES", 0):
        return fit(sf.ShallowClassifier(sf.PCANet((1, 12), 4, grid=1)), DITHERED[:, :6, :6])


def small_automatic_model():
    with mock.patch.object(_efforts.Effort, "order_for", return_value=4):
        return fit(sf.AutoClassifier("fast"), DITHERED, NAMES)


def extended_automatic_model():
    net = sf.KMeansNet(4, **POOLED, second_order=4, matrix_log=True)
    extra = sf.PCANet(**HASH, grid=1)
    model = sf.AutoClassifier(nets=[net], extra_nets=[extra], target_recall=("across", 0.8))
    return fit(model, DITHERED, NAMES)


def small_detector():
    """It aligns a blob that shifts, with few enough prototypes and regions for a small file."""
    rng, blob = np.random.default_rng(0), np.zeros((12, 12))
    blob[4:8, 4:7], blob[4, 7:9] = 90, 50
    X = np.array([np.roll(blob, rng.integers(-2, 3, 2), (0, 1)) for _ in range(30)])
    X = X + rng.normal(40, 3, X.shape)
    effort = {"fast": _detector.EFFORTS["fast"]._replace(n_prototypes=2)}
    with (
        mock.patch.dict(_detector.EFFORTS, effort),
        mock.patch.object(_references, "_REGIONS_PER_SIDE", 1),
    ):
        return fit(sf.AnomalyDetector("fast"), X.astype(np.float32), np.where(np.arange(30), 1, -1))


RECIPES = {
    "detector": small_detector,
    "pcanet": lambda: fit(sf.PCANet(**HASH, block_size=4), COLOUR),
    "randnet": lambda: fit(sf.RandNet((2, 9), 4, grid=1)),
    "dctnet": lambda: fit(sf.DCTNet(**HASH, image_shape=(10, -1)), DITHERED.reshape(30, -1)),
    "ldanet": lambda: fit(sf.LDANet(**HASH, block_size=4, pyramid=(2, 1))),
    "osnet": lambda: fit(sf.OSNet(**HASH, grid=(2, 3), norm="tied_rank")),
    "dccnet": lambda: fit(sf.DCCNet(**HASH, norm="l2")),
    "plsnet": lambda: fit(sf.PLSNet((2, 2, 2), ((3, 3), (2, 3), (3, 2)))),
    "cfrelm": lambda: fit(sf.CFRELM(**HASH, n_patches=300)),
    "dfsnet": lambda: fit(sf.DFSNet(**HASH)),
    "ccanet": lambda: fit(sf.CCANet(**HASH), COLOUR),
    "kmeansnet": lambda: fit(sf.KMeansNet((4, 4), **POOLED | {"filter_size": 2}, n_components=2)),
    "kmeansnet-llc": lambda: fit(sf.KMeansNet(6, **POOLED, coding="llc", pooling="max")),
    "kmeansnet-second-order": lambda: fit(
        sf.KMeansNet(
            4, **POOLED, second_order=4, resolution=14, symmetry="square", precision="int8"
        )
    ),
    "auto": small_automatic_model,
    "auto-extended": extended_automatic_model,
    "cosineckn": lambda: fit(sf.CosineCKN(4, **POOLED)),
    "cdsae": lambda: fit(sf.CDSAE(4, **POOLED, sampling="random", lcn_window=3, tol=0.1)),
    "classifier": lambda: fit(sf.ShallowClassifier(sf.PCANet(**HASH, block_size=6))),
    "classifier-frozen": frozen_networks,
    "classifier-binary": lambda: fit(sf.ShallowClassifier(), VECTORS, y == 1),
    "classifier-whitened": lambda: fit(
        sf.ShallowClassifier(sf.WhitenedPCA(4, sf.PCANet(**HASH, grid=2)))
    ),
    "classifier-embedded": lambda: fit(sf.ShallowClassifier(sf.MMC(3))),
    "clustered": lambda: fit(
        sf.ClusteredPLSNetClassifier(**HASH, grid=2, n_clusters=2, n_patches=300)
    ),
    "whitened-codes": components_as_codes,
    "classifier-gram": features_as_the_model,
    "nearest-chi2": lambda: fit(
        sf.NearestNeighborClassifier(sf.PCANet(**HASH, grid=1), "chi2"), GREY, NAMES.astype(object)
    ),
    "nearest-cosine": lambda: fit(sf.NearestNeighborClassifier(), VECTORS),
    "src": lambda: fit(sf.SRC(), VECTORS),
    "crc": lambda: fit(sf.CRC(), VECTORS.astype(np.float32)),
    "crc-pipeline": lambda: fit(make_pipeline(sf.PCANet(**HASH, grid=2), "passthrough", sf.CRC())),
    "low-rank-src": lambda: fit(sf.LowRankSRC(), VECTORS),
    "weighted-low-rank-src": lambda: fit(sf.WeightedLowRankSRC(), VECTORS),
    "mmc": lambda: fit(sf.MMC(3), VECTORS),
    "lpp": lambda: fit(sf.LPP(3), VECTORS),
    "npe": lambda: fit(sf.NPE(3), VECTORS),
    "sde": lambda: fit(sf.SDE(3), VECTORS),
    "ussl": lambda: fit(sf.USSL(2), VECTORS),
    "fuzzy": lambda: fit(sf.FuzzyGraphEmbedding(3), VECTORS),
    "fuzzy-sparse-neighbors": lambda: fit(
        make_pipeline(sf.FuzzySparseGraphEmbedding(3), KNeighborsClassifier(3)), VECTORS, NAMES
    ),
    "image-pipeline": lambda: fit(
        sf.ImagePipeline(sf.ShallowClassifier(sf.PCANet(**HASH, grid=2)), (8, 9), color="gray"),
        COLOUR,
    ),
    "linear-svc": lambda: fit(make_pipeline(sf.PCANet(**HASH, grid=1), LinearSVC())),
}


@functools.cache
def example(name):
    """Return a fitted model, which must not be changed, and new input for it."""
    return RECIPES[name]()


def outputs(model, X):
    methods = ["predict", "decision_function", "predict_proba"] if is_classifier(model) else []
    methods += ["score_samples", "anomaly_map"] * is_outlier_detector(model)
    results = {
        method: getattr(model, method)(X)
        for method in methods or ["transform"]
        if hasattr(model, method)
    }
    return {method: x.toarray() if sparse.issparse(x) else x for method, x in results.items()}


def write(folder):
    folder.mkdir(exist_ok=True)
    for name in RECIPES:
        path = folder / f"{name}.safetensors"
        if not path.exists():
            model, X = example(name)
            expected = {
                method: x.astype(str) if x.dtype == object else x
                for method, x in outputs(model, X).items()
            }
            np.savez_compressed(path.with_suffix(".npz"), X=X, **expected)
            sf.save(model, path)
            print("Wrote", path.name)


if __name__ == "__main__":
    warnings.simplefilter("error")
    write(FOLDER / sf.__version__)
