"""Splitting a class's score among the pixels of an image, with nothing left over."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from shallowfast._support.threads import thread_count
from shallowfast.models import Classifier, best_classes
from shallowfast.plot._parts import OneImage, as_seen


def has_evidence(model: BaseEstimator) -> bool:
    """Whether `evidence_map` can explain a fitted estimator."""
    fitted = getattr(model, "model_", None)
    return isinstance(fitted, Classifier) and fitted.has_evidence


def evidence_map(model: BaseEstimator, image: OneImage, label: object = None) -> np.ndarray:
    """Return each pixel's share of a class's score. This needs no matplotlib.

    With block counts, a pixel's share is the sum of the weights that its codes look up. A pooled
    feature's contribution goes to the patches that make it up, each in proportion to its part.

    Parameters
    ----------
    model : AutoClassifier, ShallowClassifier or ClusteredPLSNetClassifier, fitted
    image : array of shape (H, W) or (H, W, channels)
        For a model in an `ImagePipeline`, also a path. The map is then of the prepared image.
    label : optional
        One of ``model.classes_``. The default is the predicted class.

    Returns
    -------
    float64 array of shape (H, W)
        It sums to the class's score less its intercept. Of two classes, the first has the
        negative of the second's map.
    """
    model, X = as_seen(model, image)
    index, classifier = class_index(model, X, label), model.model_
    if classifier.n_scores == 1:  # The one score favours the second class.
        mix = np.array([1.0 if index else -1.0])
    else:
        mix = (np.arange(classifier.n_scores) == index).astype(float)
    return classifier.evidence(mix, X, thread_count(model.n_jobs))


def class_index(model: BaseEstimator, X: ArrayLike, label: object) -> int:
    """Return the place of a label among the classes, or that of the predicted class."""
    check_is_fitted(model)
    if not has_evidence(model):
        raise TypeError(
            f"This {type(model).__name__} has no evidence to show. That takes scores which are a "
            "weighted sum of a hash or pooled network's features, as in AutoClassifier, "
            'ShallowClassifier, or an ensemble with voting="scores".'
        )
    if label is None:
        return int(best_classes(model.model_.scores(X, thread_count(model.n_jobs)))[0])
    classes = model.classes_.tolist()
    if label not in classes:
        more = ", …" * (len(classes) > 10)
        raise ValueError(f"{label!r} is not a class: {', '.join(map(repr, classes[:10]))}{more}.")
    return classes.index(label)
