"""From the names and settings on a command line to a classifier of images."""

import ast
import difflib

from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector
from sklearn.utils import get_tags

import shallowfast as sf

_WORDS = {"true": True, "false": False, "none": None}


def estimator_names() -> list[str]:
    public = {name: getattr(sf, name) for name in dir(sf)}
    return sorted(
        name
        for name, x in public.items()
        if isinstance(x, type) and issubclass(x, BaseEstimator) and x is not sf.ImagePipeline
    )


def make_classifier(name: str, settings: list[str]) -> BaseEstimator:
    """Return the named estimator or preset, completed to a classifier, with ``NAME=VALUE`` set."""
    model = _as_classifier(_named(name))
    values = dict(_parse(model, setting) for setting in settings)
    # Blocks of a size replace the default network's grid.
    for key in [key for key in values if key.endswith("block_size")]:
        values.setdefault(key.removesuffix("block_size") + "grid", None)
    if "class_weight" in model.get_params():
        values.setdefault("class_weight", "balanced")
    return model.set_params(**values)


def _named(name: str) -> BaseEstimator:
    known = {x.lower(): x for x in (*estimator_names(), *sf.PRESETS)}
    if (found := known.get(name.lower())) is None:
        close = [known[x] for x in difflib.get_close_matches(name.lower(), known)]
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise ValueError(f"There is no model named {name}.{hint} `shallowfast info` lists them.")
    return sf.preset(found) if found in sf.PRESETS else getattr(sf, found)()


def _as_classifier(estimator: BaseEstimator) -> BaseEstimator:
    # A transformer of vectors gives short ones, made to be compared; a network gives wide features.
    is_projection = get_tags(estimator).input_tags.two_d_array
    if estimator.get_params().get("net", False) is None:
        estimator.set_params(net=sf.PCANet(grid=(4, 4)))
    if is_classifier(estimator) or is_outlier_detector(estimator):
        return estimator
    return (sf.NearestNeighborClassifier if is_projection else sf.ShallowClassifier)(estimator)


def _parse(model: BaseEstimator, setting: str) -> tuple[str, object]:
    """Return the full name of the outermost parameter that is called so, and its value."""
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise ValueError(f"A setting is NAME=VALUE, such as n_filters=16,8, not {setting}.")
    known = sorted(model.get_params(), key=lambda key: key.count("__"))
    name = name.replace("-", "_")
    if not (matches := [key for key in known if f"__{key}".endswith(f"__{name}")]):
        names = ", ".join(sorted({key.rpartition("__")[2] for key in known} - {"net"}))
        raise ValueError(f"This {type(model).__name__} has no setting {name}. It has {names}.")
    try:
        return matches[0], ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return matches[0], _WORDS.get(text.lower(), text)
