"""Finding what is to be drawn inside a model."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from shallowfast._base.composition import image_readers
from shallowfast._base.network import ImageNetwork
from shallowfast.io import converted, for_estimator, list_images, read_all
from shallowfast.pipeline import ImagePipeline

OneImage = ArrayLike | str | os.PathLike[str]


def networks_in(model: Any) -> list[ImageNetwork]:
    """Return a model's networks; of an ensemble, those of its first member."""
    check_is_fitted(model)
    inner = model.estimator_ if isinstance(model, ImagePipeline) else model
    readers = image_readers(getattr(inner, "members_", [inner])[0])
    networks = [reader for reader in readers if isinstance(reader, ImageNetwork)]
    if not networks:
        raise TypeError(f"This {type(inner).__name__} has no hash or pooled network to draw.")
    return networks


def as_seen(model: Any, image: Any) -> tuple[Any, np.ndarray]:
    """Return the estimator that reads pixels, and the image as it gets them, in a batch of one."""
    if not isinstance(model, ImagePipeline):
        return model, np.asarray(image)[None]
    preparation, catalog = model.preparation_, list_images([image])
    if len(catalog) != 1:
        raise ValueError(f"A picture is of one image, but {image} holds {len(catalog):,}.")
    images = converted(read_all(catalog, preparation, 1, False).images, preparation)
    return model.estimator_, np.asarray(for_estimator(images))
